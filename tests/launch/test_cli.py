import importlib.metadata
import json
import random
import subprocess
import sys

import pytest
import yaml

from launch.cli import dispatch

CONFIG = {
    "data": {
        "source": {"format": "csv", "files": ["rows.csv"]},
        "features": {"x": "numeric"},
        "label": {"column": "y", "type": "number"},
        "client": {"column": "user"},
        "split": {"validation": 0, "test": 0.2},
    },
    "model": "linear",
    "central": {"epochs": 2, "batch_size": 32, "search": False},
    "federated": {"rounds": 2, "clients_per_round": 2, "search": False},
}


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Calls `fedbeam run` on a small regression, from a working folder that holds it."""
    rng = random.Random(0)
    rows = (f"{(x := rng.random())},{3 * x},u{row % 4}\n" for row in range(200))
    (tmp_path / "rows.csv").write_text("x,y,user\n" + "".join(rows))
    (tmp_path / "empty.csv").touch()
    monkeypatch.chdir(tmp_path)

    def call(*flags, without=()):
        config = {key: value for key, value in CONFIG.items() if key not in without}
        (tmp_path / "config.yaml").write_text(yaml.safe_dump(config))
        return dispatch(["run", "--config", "config.yaml", "--output", "out", *flags])

    return call


def result(path):
    return json.loads((path / "result.json").read_text())


def test_help_imports_neither_tensorflow_nor_beam():
    command = [sys.executable, "-X", "importtime", "-m", "launch", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "launch.cli" in imported
    assert not imported & {"tensorflow", "keras", "apache_beam", "matplotlib"}
    assert all(command in done.stdout for command in ("demo", "init", "inspect", "predict"))


def test_version(capsys):
    with pytest.raises(SystemExit, match="0"):
        dispatch(["--version"])
    assert capsys.readouterr().out == f"fedbeam {importlib.metadata.version('fedbeam')}\n"


def test_run_prints_its_scores_and_a_rerun_does_only_what_is_new(run, tmp_path, capsys):
    out = tmp_path / "out"
    assert run() == 0
    printed = capsys.readouterr().out.splitlines()
    shown = next(line for line in printed if line.startswith("RMSE")).split()[1:]
    scores = [result(out / mode)["test"]["rmse"] for mode in ("central", "federated")]
    assert list(map(float, shown)) == pytest.approx(scores, rel=1e-3)
    assert printed[-1] == "Report: out/report.html"

    central = result(out / "central")
    assert run("--set", "federated.rounds=3") == 0
    assert result(out / "central") == central
    assert "3 rounds of federated training" in (out / "report.html").read_text()

    assert run("--set", "central.batch_size=16", without=["federated"]) == 2
    assert "central.batch_size" in capsys.readouterr().err
    assert run("--set", "central.batch_size=16", "--overwrite", without=["federated"]) == 0
    assert result(out / "central")["steps"] > central["steps"]


def test_only_the_sections_present_are_run(run, tmp_path):
    def written():
        return {path.name for path in (tmp_path / "out").iterdir()}

    assert run(without=["model", "central", "federated"]) == 0
    assert written() == {"data"}
    assert run(without=["central"]) == 0
    assert written() == {"data", "federated", "report.html", "report.json"}


@pytest.mark.parametrize(
    ("override", "named"),
    [
        ("data.lable=y", "Did you mean 'label'?"),
        ("model=mpl", "mlp"),
        ("central.epoch=1", "Did you mean 'epochs'?"),
        ("federated.round=1", "Did you mean 'rounds'?"),
        ("data.source.files=[absent.csv]", "absent.csv"),
        ("data.source.files=[empty.csv]", "empty.csv"),
        ("data.features.height=numeric", "height"),
    ],
)
def test_a_fault_ends_with_one_message_before_any_work(run, tmp_path, capsys, override, named):
    assert run("--set", override) == 2
    printed, messages = capsys.readouterr()
    (error,) = (line for line in messages.splitlines() if line.startswith("error: "))
    assert named in error
    assert not printed and "Traceback" not in messages
    assert not (tmp_path / "out/data/manifest.json").exists()


@pytest.mark.parametrize(
    ("override", "named"),
    [
        ("clients_per_round=5", "clients_per_round"),
        ("freeze=nothing", "federated.freeze"),
        ("class_weights=balanced", "federated.class_weights"),
        ("keep_best=true", "federated.keep_best"),
        ("engine=tff", "FEDBEAM_TFF_PYTHON"),
    ],
)
def test_a_federated_fault_is_found_before_central_training(
    run, tmp_path, capsys, monkeypatch, override, named
):
    monkeypatch.setenv("FEDBEAM_TFF_PYTHON", str(tmp_path / "absent"))
    assert run("--set", f"federated.{override}") == 2
    assert named in capsys.readouterr().err
    assert not (tmp_path / "out/federated").exists()
    assert not (tmp_path / "out/central").exists()


def test_an_output_that_is_a_file_is_refused(run, tmp_path, capsys):
    (tmp_path / "out").write_text("mine")
    assert run() == 2
    assert "not a folder" in capsys.readouterr().err


@pytest.mark.exhaustive
def test_two_replicas_can_follow_the_checks_in_a_fresh_process(run, tmp_path):
    """TensorFlow splits the CPU only before its first operation, which a check must not run."""
    assert run(without=["central", "federated"]) == 0
    (tmp_path / "config.yaml").write_text(yaml.safe_dump(CONFIG))
    flags = ["--set=central.strategy=mirrored", "--set=central.replicas=2"]
    command = [sys.executable, "-m", "launch", "run", "--config=config.yaml", "--output=out"]
    done = subprocess.run([*command, *flags], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert done.stdout.endswith("Report: out/report.html\n")


def test_run_hands_other_flags_to_beam_and_the_other_commands_refuse_them(run, capsys):
    assert run("--direct_num_workers=-1") == 2
    assert "--direct_num_workers is negative" in capsys.readouterr().err
    with pytest.raises(SystemExit, match="2"):
        dispatch(["inspect", "out", "--direct_num_workers=1"])
