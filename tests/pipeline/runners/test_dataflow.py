"""What Dataflow would be sent. Nothing here has credentials or may open a connection."""

import pickle
import subprocess
import sys

import apache_beam as beam
import pytest
from apache_beam.options.pipeline_options import TestOptions as DryRunOptions
from apache_beam.options.pipeline_options_validator import PipelineOptionsValidator
from apache_beam.portability import common_urns
from apache_beam.portability.api import beam_runner_api_pb2

from pipeline import run
from pipeline.config import load_config
from pipeline.errors import InputError
from pipeline.job import graph, runner
from pipeline.job.layout import DatasetLayout
from pipeline.job.messages import JobStage
from pipeline.job.opening import open_job
from pipeline.job.runner import dataflow
from pipeline.job.watch import ProgressWatcher
from pipeline.sections.data_config import data_config

pytestmark = pytest.mark.usefixtures("loopback_only")

FLAGS = [
    "--runner=DataflowRunner",
    "--project=some-project",
    "--region=europe-west1",
    "--temp_location=gs://bucket/temp",
    "--sdk_container_image=registry.example/fedbeam:1",
]


@pytest.fixture
def config(write_table, visits):
    source = {"format": "csv", "files": write_table(**visits)}
    features = {"amount": "numeric", "city": "categorical"}
    keys = {
        "label": {"column": "label"},
        "client": {"column": "user"},
        "history": {"earlier": "city"},
        "split": {"by": "time", "column": "row", "format": "seconds"},
    }
    return {"data": {"source": source, "features": features, **keys}}


@pytest.fixture
def build(config):
    """Adds to a pipeline all that the driver does."""

    def add(pipeline):
        job, inputs = open_job(data_config(load_config(config)), DatasetLayout("gs://bucket/data"))
        graph.build(pipeline, job, inputs)
        ProgressWatcher(pipeline, job, len(inputs))
        return pipeline

    return add


@pytest.fixture
def with_extra(monkeypatch):
    monkeypatch.setattr(dataflow, "_has_gcp_extra", lambda: True)
    monkeypatch.setattr(dataflow.Runner, "_beam_runner", lambda _: None)


def primitives(proto):
    """The leaves of the graph, but for composites that are empty and hand on their input."""
    leaves = [each for each in proto.components.transforms.values() if not each.subtransforms]
    return [each for each in leaves if set(each.inputs.values()) != set(each.outputs.values())]


def test_the_portable_graph_has_only_the_four_primitives(build):
    proto = build(runner.new_pipeline([])).to_runner_api()
    known = common_urns.primitives
    # Create is an Impulse and a ParDo.
    wanted = {known.IMPULSE.urn, known.PAR_DO.urn, known.GROUP_BY_KEY.urn, known.FLATTEN.urn}
    assert {each.spec.urn for each in primitives(proto)} == wanted
    names = {each.unique_name for each in primitives(proto)}
    assert {f"{stage.name.title()}/Run" for stage in JobStage} <= names
    assert not proto.requirements  # No state, timers or splittable DoFns.
    for each in primitives(proto):
        if each.spec.urn == known.PAR_DO.urn:
            assert not beam_runner_api_pb2.ParDoPayload.FromString(each.spec.payload).side_inputs


def test_a_fresh_worker_unpickles_every_step_without_tensorflow(build):
    payloads = [
        beam_runner_api_pb2.ParDoPayload.FromString(each.spec.payload).do_fn.payload
        for each in primitives(build(runner.new_pipeline([])).to_runner_api())
        if each.spec.urn == common_urns.primitives.PAR_DO.urn
    ]
    worker = (
        "import pickle, sys\n"
        "from apache_beam.internal import pickler\n"
        "steps = [pickler.loads(each)[0] for each in pickle.load(sys.stdin.buffer)]\n"
        "assert not {'tensorflow', 'keras'} & set(sys.modules)\n"
        "print(sum(type(step).__module__ == 'pipeline.job.graph' for step in steps))\n"
    )
    stages = subprocess.check_output([sys.executable, "-c", worker], input=pickle.dumps(payloads))
    assert 1 < int(stages) <= len(JobStage)


def test_the_graph_translates_to_a_dataflow_job(build, monkeypatch):
    if not dataflow._has_gcp_extra():
        pytest.skip("needs the `gcp` extra")
    from apache_beam.internal.gcp import auth
    from apache_beam.transforms import environments

    monkeypatch.setattr(auth, "get_service_credentials", lambda *_: None)
    monkeypatch.setattr(PipelineOptionsValidator, "validate", lambda _: [])
    monkeypatch.setattr(environments, "python_sdk_dependencies", lambda *_, **__: [])
    pipeline = build(runner.new_pipeline([*FLAGS, "--job_name=prepare"]))
    pipeline.options.view_as(DryRunOptions).dry_run = True

    job = pipeline.run().job
    assert (job.proto.name, job.proto.type_.name) == ("prepare", "JOB_TYPE_BATCH")
    stages = {f"{name}/Run" for name in ("Read", "Sort", "Walk", "Divide", "Finish")}
    assert stages < {each.unique_name for each in primitives(job.proto_pipeline)}
    (environment,) = job.proto_pipeline.components.environments.values()
    assert b"registry.example/fedbeam:1" in environment.payload


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "apache_beam.runners.dataflow.internal.apiclient", None)
    with pytest.raises(InputError, match=r"pip install 'fedbeam\[gcp\]'"):
        runner.choose(FLAGS)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (FLAGS[:2], "also needs --region, --temp_location"),
        (FLAGS[:4], "workers need fedbeam"),
        ([*FLAGS, "--template_location=gs://bucket/t"], "starts no job"),
        (FLAGS, "cannot reach .*out on this machine. Give a gs:// folder"),
    ],
)
def test_a_job_that_would_fail_there_is_refused_here(with_extra, config, tmp_path, flags, message):
    with pytest.raises(InputError, match=message):
        run.prepare(config, tmp_path / "out", beam_args=flags)
    assert not (tmp_path / "out").exists()


def test_a_local_source_is_refused(with_extra):
    workers = runner.choose(FLAGS).workers(["gs://bucket/a.csv", "/b.csv"], "gs://bucket/data")
    with pytest.raises(InputError, match=r"cannot reach /b\.csv.*Copy it"), workers:
        pass


def test_an_interrupt_cancels_a_remote_job():
    class Remote(beam.runners.PipelineRunner):
        cancelled = False

        def run_pipeline(self, *_):
            return self

        def wait_until_finish(self):
            raise KeyboardInterrupt

        def cancel(self):
            self.cancelled = True

    remote = Remote()
    with pytest.raises(KeyboardInterrupt):
        runner.Runner([]).run(beam.Pipeline(remote))
    assert remote.cancelled
