"""No runner listens beyond this machine, unless its flags name a cluster."""

import subprocess
import sys

import pytest

from pipeline.errors import InputError
from pipeline.job import runner
from tests.conftest import ROOT

# In a process of its own, where no other job has been. It looks while Beam's workers are up.
JOB = """
import os, sys
import apache_beam as beam
from pipeline.job import runner
from tests.listeners import listening

chosen, driver = runner.choose(sys.argv[1:]), os.getpid()
pipeline = chosen.new_pipeline()
look = beam.Map(lambda _: print("hosts:", *listening(driver), file=sys.__stdout__, flush=True))
pipeline | beam.Create([0]) | look
chosen.run(pipeline)
"""


@pytest.mark.parametrize("mode", ["multi_threading", "multi_processing"])
@pytest.mark.exhaustive(but=["multi_processing"])
def test_beams_own_workers_are_served_on_loopback(mode):
    command = [sys.executable, "-c", JOB, f"--direct_running_mode={mode}"]
    out = subprocess.check_output(command, cwd=ROOT, text=True, timeout=120)
    assert set(out.split()) - {"::1"} == {"hosts:", "127.0.0.1"}


@pytest.mark.parametrize(
    "flags",
    [
        "--runner=PrismRunner",
        "--runner=apache_beam.runners.direct.direct_runner.DirectRunner",
        "--runner=PortableRunner --job_endpoint=embed",
        "--runner=FlinkRunner",
        "--runner=SparkRunner --spark_master_url=local[2]",
    ],
)
def test_a_runner_that_would_start_its_own_server_is_refused(flags):
    with pytest.raises(InputError, match="cannot keep to loopback"):
        runner.choose(flags.split())


@pytest.mark.parametrize(
    "flags",
    [
        "--runner=BundleBasedDirectRunner",
        "--runner=PortableRunner --job_endpoint=127.0.0.1:1",
        "--runner=PrismRunner --job_endpoint=127.0.0.1:1",
        "--runner=FlinkRunner --flink_master=127.0.0.1:1",
        "--runner=SparkRunner --spark_master_url=spark://127.0.0.1:1",
    ],
)
def test_a_runner_that_starts_none_or_is_given_a_cluster_is_taken(flags):
    runner.choose(flags.split())
