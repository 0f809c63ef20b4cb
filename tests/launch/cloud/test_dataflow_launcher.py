"""What the launcher hands to Beam. Nothing here has credentials or may open a connection."""

import os
import re
import shlex
import subprocess
import sys
import zipfile
from importlib.metadata import version

import pytest
import yaml
from packaging.metadata import Metadata

from launch.cloud import names, wheel
from launch.dataflow import cli, image, job
from pipeline.job.runner import flags as beam_flags

pytestmark = pytest.mark.usefixtures("loopback_only")

DATA = {"source": {"format": "csv", "files": ["gs://bucket/*.csv"]}, "features": {"a": "numeric"}}
ODD = """it's "a" $(touch made); é"""


@pytest.fixture
def launch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(*flags, **data):
        (tmp_path / f"{ODD}.yaml").write_text(yaml.safe_dump({"data": DATA | data}))
        place = ["--project=some-project", "--region=europe-west1"]
        return cli.main([f"--config={ODD}.yaml", "--output=gs://bucket/My Data", *place, *flags])

    return run


@pytest.fixture
def submitted(monkeypatch):
    """Beam's options for the job, and under `files` the names in the wheels that it would stage."""
    options = {}

    def prepare(_config, _output, *, beam_args, **_):
        options.update(beam_flags.parse(beam_args).get_all_options(), files=set())
        for path in options["extra_packages"] or ():
            with zipfile.ZipFile(path) as archive:
                options["files"].update(archive.namelist())

    monkeypatch.setattr(job, "prepare", prepare)
    monkeypatch.setattr(cli, "summary", str)
    return options


def test_it_fills_in_what_dataflow_needs(launch, submitted):
    assert launch("--max_num_workers=50") == 0
    assert re.fullmatch(r"fedbeam-my-data-[0-9a-f]{8}", submitted["job_name"])
    assert submitted["runner"] == "DataflowRunner"
    assert submitted["temp_location"] == "gs://bucket/fedbeam-temp"
    assert (submitted["machine_type"], submitted["max_num_workers"]) == ("e2-standard-4", 50)
    assert "pipeline/job/graph.py" in submitted["files"]


def test_an_image_replaces_the_wheel(launch, submitted):
    assert launch("--sdk_container_image=registry.example/fedbeam:1") == 0
    assert (submitted["files"], submitted["sdk_location"]) == (set(), "container")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--output=out/data"], "--output: the cloud's machines cannot reach"),
        (["--set=data.source.files=[a.csv]"], "data.source.files: Dataflow's workers cannot reach"),
        (["--region=europe-west1-b"], "is a zone. Give europe-west1."),
        (["--job_name=My_Job"], "is not a valid name"),
        (["--temp_location=/tmp"], "--temp_location: the cloud's machines"),
        (["--runner=DirectRunner"], "this command sets it"),
        (["--max_num_worker=3"], "max_num_worker"),
        (["--set=data.featurez={}"], "data.featurez"),
    ],
)
def test_a_mistake_is_refused_before_submission(launch, submitted, capsys, flags, message):
    assert launch(*flags) == 2
    assert message in capsys.readouterr().err
    assert not submitted


@pytest.mark.parametrize(
    "output", ["gs://b/" + "x" * 99, "gs://b/é/--", "gs://b/1", f"gs://b/{ODD}"]
)
def test_any_output_gives_a_valid_name_of_its_own(output):
    assert re.fullmatch(r"[a-z]([-a-z0-9]{0,61}[a-z0-9])?", names.name_for(output))
    assert names.name_for(output) == names.name_for(f"{output}/") != names.name_for(f"{output}x")


def test_a_dry_run_is_a_script_in_which_names_stay_text(launch, monkeypatch, capsys, tmp_path):
    # It builds the wheel for real, and only shows how it would start the job.
    (python := tmp_path / "python").write_text(
        f'#!/bin/bash\n[[ $3 == pipeline.run ]] || exec {shlex.quote(sys.executable)} "$@"\n'
        'printf "%s\\n" "$@"; last=${!#}; test -s "${last#*=}"\n'
    )
    python.chmod(0o755)
    monkeypatch.setattr(sys, "executable", str(python))
    assert launch("--dry_run", f"--output=gs://bucket/{ODD}") == 0
    words = subprocess.check_output(["bash"], input=capsys.readouterr().out, text=True).splitlines()
    assert {f"--config={ODD}.yaml", f"--output=gs://bucket/{ODD}"} < set(words)
    assert "--runner=DataflowRunner" in words
    assert not (tmp_path / "made").exists()


def test_the_images_folder_pins_this_python_and_beam(tmp_path):
    assert image.main([str(tmp_path)]) == 0
    text = (tmp_path / "Dockerfile").read_text()
    assert f"ARG BEAM_VERSION={version('apache-beam')}\n" in text
    assert f"ARG PYTHON_VERSION=3.{sys.version_info.minor}\n" in text
    assert len(list(tmp_path.glob("fedbeam-*.whl"))) == 1
    assert image.main([str(tmp_path)]) == 2


@pytest.mark.parametrize(
    ("target", "tensorflow"),
    [
        ("tpu-jax", {"tensorflow"}),
        ("tpu-tensorflow", {"tensorflow-tpu"}),
        ("dataflow", set()),
        ("dataflow-tfds", {"tensorflow"}),
    ],
)
def test_each_wheel_asks_for_one_tensorflow_at_most(tmp_path, target, tensorflow):
    with zipfile.ZipFile(wheel.build(target, tmp_path)) as archive:
        (name,) = (name for name in archive.namelist() if name.endswith("/METADATA"))
        needed = {each.name for each in Metadata.from_email(archive.read(name)).requires_dist}
    assert needed & {"tensorflow", "tensorflow-tpu"} == tensorflow


def test_the_wheel_alone_runs_a_job_in_a_clean_environment(tmp_path, table):
    """There it is an installed copy, from which the same wheel can be built again."""
    uv, venv = [sys.executable, "-m", "uv", "--quiet"], tmp_path / "venv"
    python, built = venv / "bin/python", wheel.build("dataflow", tmp_path)
    subprocess.check_call([*uv, "venv", "--python", sys.executable, venv])
    subprocess.check_call([*uv, "pip", "install", "--python", python, built])
    assert not list(venv.glob("lib/*/site-packages/tensorflow"))

    source = {"format": "csv", "files": [str(table.parent / "rows.csv")]}
    data = {
        "source": source,
        "features": dict.fromkeys("abc", "numeric"),
        "label": {"column": "kind", "type": "class"},
        "client": {"column": "user"},
    }
    (tmp_path / "config.yaml").write_text(yaml.safe_dump({"data": data}))
    clean = {"cwd": tmp_path, "env": {"PATH": os.defpath}}
    subprocess.check_call(
        [python, "-m", "pipeline.run", "--config=config.yaml", "--output=o"], **clean
    )
    shards = [path.relative_to(table) for path in table.rglob("*.tfrecord*")]
    assert shards
    assert all(
        (tmp_path / "o" / name).read_bytes() == (table / name).read_bytes() for name in shards
    )

    (again := tmp_path / "again").mkdir()
    subprocess.check_call([python, "-m", "launch.cloud.wheel", "dataflow", again], **clean)
    assert (again / built.name).read_bytes() == built.read_bytes()
