"""`fedbeam run` gives a private run its twin without privacy, and repeats over fresh splits."""

import json
import logging
import random
import shutil

import pytest
import yaml

import federated.run
import training.run
from launch import report
from launch.cli import dispatch
from launch.experiment import run_experiment
from launch.inspection import read_rows
from pipeline.config import load_config
from pipeline.errors import InputError, Terminated
from tests.folders import contents
from training.runs.run_folder import RunFolder

CONFIG = {
    "seed": 3,
    "data": {
        "source": {"format": "csv", "files": ["rows.csv"]},
        "features": {"x": {"type": "numeric", "mean": 0, "std": 1, "missing_flag": False}},
        "label": {"column": "y", "type": "binary", "above": 0},
        "client": {"column": "user"},
        "split": {"by": "example", "test": 0.2},
    },
    "model": "linear",
    "central": {"steps": 2, "xla": False, "optimizer": {"name": "sgd", "learning_rate": 0.1}},
    "federated": {
        **{"rounds": 2, "clients_per_round": 4, "xla": False, "train_alone": False},
        "client_optimizer": {"name": "sgd", "learning_rate": 0.1},
        "server_optimizer": {"name": "sgd", "learning_rate": 1.0},
        "privacy": {"noise_multiplier": 0.1},
    },
}
RUNS = ["central", "federated", "federated-plain"]
NO_PRIVACY = "federated.privacy=null"


@pytest.fixture(scope="module")
def config(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("experiment"), random.Random(0)
    rows = (f"{(x := rng.gauss())},{x + rng.gauss()},u{n % 8},{n}\n" for n in range(240))
    (folder / "rows.csv").write_text("x,y,user,when\n" + "".join(rows))
    (folder / "config.yaml").write_text(yaml.safe_dump(CONFIG))
    return folder / "config.yaml"


@pytest.fixture(scope="module")
def finished(config):
    """Two splits: the second was added by a later command."""
    out = config.with_name("out")
    run_experiment(config, out)
    first = weights(out)
    assert dispatch(["run", f"--config={config}", f"--output={out}", "--splits=2"]) == 0
    assert weights(out) == first  # A private run that began anew would have other noise.
    return out


@pytest.fixture
def out(finished, tmp_path):
    return shutil.copytree(finished, tmp_path / "out")


@pytest.fixture
def reported(monkeypatch):
    """Holds the runs that the report was last given, which is not written."""
    runs = []

    def write(given, page):
        runs[:] = [run.removeprefix(page.removesuffix(report.REPORT)) for run in given]

    monkeypatch.setattr(report, "write_report", write)
    return runs


@pytest.fixture
def warnings(caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("fedbeam"), "propagate", True)
    return caplog


def result(run):
    return json.loads((run / "result.json").read_text())


def weights(split):
    return [result(split / name)["weights_sha256"] for name in RUNS]


def test_the_twin_is_the_run_that_the_config_gives_without_privacy(config, finished, tmp_path):
    alone = federated.run.train(load_config(config, [NO_PRIVACY]), finished / "data", tmp_path)
    twin, private = result(finished / "federated-plain"), result(finished / "federated")
    assert twin["weights_sha256"] == alone["weights_sha256"] != private["weights_sha256"]
    assert "privacy" in private and "privacy" not in twin


def test_a_later_split_has_other_rows_seeds_and_noise(config, out, reported):
    second = out / "splits/2"
    first_rows, second_rows = (
        {row["x"] for row in read_rows(split / "data", 240, split="test")}
        for split in (out, second)
    )
    assert len(first_rows & second_rows) < len(first_rows) / 2
    for name in RUNS:
        stored = RunFolder(second / name).read_config()
        assert (stored["seed"], stored["data"]["seed"]) == (4, 4)
    assert len({RunFolder(split / "federated").read_key() for split in (out, second)}) == 2

    before = contents(out)
    outcome = run_experiment(config, out, splits=2)
    assert contents(out) == before
    assert reported == RUNS + [f"splits/2/{name}" for name in RUNS]
    assert outcome.splits == [{n: result(split / n) for n in RUNS} for split in (out, second)]


def test_an_output_without_a_twin_gains_one(config, out, reported, warnings):
    before = weights(out)
    shutil.rmtree(out / "federated-plain")
    run_experiment(config, out)
    assert weights(out) == before and reported == RUNS
    assert "For all, pass --splits 2" in warnings.text


@pytest.mark.parametrize("folder", ["federated-plain", "splits/2/federated-plain"])
def test_a_twin_of_other_settings_is_refused_before_anything_trains_on(config, out, folder):
    other = load_config(config, [NO_PRIVACY, "federated.batch_size=3"])
    other = load_config(other, ["seed=4"] if "splits" in folder else [])
    federated.run.train(other, (out / folder).parent / "data", out / folder, overwrite=True)
    before = contents(out)
    with pytest.raises(InputError, match=f"{folder} holds a run with other settings"):
        run_experiment(load_config(config, ["central.steps=3"]), out, splits=2)
    assert contents(out) == before


def test_privacy_is_removed_and_added_again(config, out, reported, warnings, monkeypatch):
    plain, before = load_config(config, [NO_PRIVACY]), contents(out)
    with pytest.raises(InputError, match=r"federated\.privacy"):
        run_experiment(plain, out)
    assert contents(out) == before

    shutil.rmtree(out / "federated")
    run_experiment(plain, out)
    assert reported == RUNS[:2] and "federated-plain is left out" in warnings.text

    (out / "splits/2/central/notes.txt").write_text("mine")
    run_experiment(plain, out, overwrite=True)
    assert not (out / "federated-plain").exists()
    assert [path.name for path in (out / "splits").rglob("*")] == ["2", "central", "notes.txt"]

    with pytest.raises(InputError, match=r"federated\.privacy"):
        run_experiment(config, out)

    def stopped(*_, **__):
        raise Terminated("at step 1")

    monkeypatch.setattr(training.run, "train", stopped)
    with pytest.raises(Terminated):
        run_experiment(config, out, overwrite=True)
    assert not (out / "federated").exists()


def test_a_refused_overwrite_removes_nothing(config, out):
    shutil.rmtree(out / "data")
    before = contents(out)
    with pytest.raises(InputError, match=r"central\.freeze"):
        run_experiment(load_config(config, ["central.freeze=nothing"]), out, overwrite=True)
    assert before.items() <= contents(out).items()


def test_a_link_cannot_put_the_twin_in_the_private_runs_place(config, out):
    shutil.rmtree(out / "federated-plain")
    (out / "federated-plain").symlink_to("federated")
    with pytest.raises(InputError, match="are one folder"):
        run_experiment(config, out, overwrite=True)


def test_a_twin_that_diverges_costs_the_private_run_nothing(config, tmp_path, reported, warnings):
    keys = ["data.label={column: y, type: number, mean: 0, std: 1}", "federated.rounds=12"]
    keys += ["federated.server_optimizer.learning_rate=1e6", "federated.privacy.clip=1e-7"]
    outcome = run_experiment(load_config(config, keys), tmp_path)
    assert list(outcome.results) == reported == RUNS[:2]
    assert "federated-plain: the report goes without this run" in warnings.text


def test_a_warm_start_follows_its_own_split(config, tmp_path, reported):
    keys = [NO_PRIVACY, f"federated.warm_start={tmp_path}/central", "data.seed=10"]
    run_experiment(load_config(config, keys), tmp_path, splits=2)
    second = tmp_path / "splits/2"
    start = json.loads((second / "federated/warm_start.json").read_text())
    assert start["weights_sha256"] == result(second / "central")["weights_sha256"]
    stored = RunFolder(second / "federated").read_config()
    assert (stored["seed"], stored["data"]["seed"]) == (4, 11)


def test_a_cluster_trains_no_twin_and_takes_no_splits(config, out, reported, monkeypatch):
    shutil.rmtree(out / "federated-plain")
    cluster = {"cluster": {"worker": ["127.0.0.1:1"]}, "task": {"type": "worker", "index": 0}}
    monkeypatch.setenv("TF_CONFIG", json.dumps(cluster))
    values = load_config(config)
    del values.values["central"]
    assert list(run_experiment(values, out).results) == ["federated"]
    with pytest.raises(InputError, match="TF_CONFIG is set"):
        run_experiment(values, out, splits=2)


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--splits=0", "from 1 up, got 0"),
        ("--set=data.split={by: time, column: when}", "data.split.by is time"),
        ("--set=data.split={by: leave_last_out, column: when}", "by is leave_last_out"),
        ("--set=data.split={validation: 0, test: 0}", "holds out no rows"),
        ("--set=data.source.files={train: a.csv, test: b.csv}", "its own test rows"),
        ("--set=federated.privacy.seed=1", "the same noise"),
    ],
)
def test_splits_that_would_not_be_fresh_are_refused(config, tmp_path, capsys, flag, message):
    out = tmp_path / "out"
    assert dispatch(["run", f"--config={config}", f"--output={out}", "--splits=3", flag]) == 2
    assert message in capsys.readouterr().err and not out.exists()


def test_a_file_in_the_way_of_the_splits_is_found_first(config, tmp_path):
    (tmp_path / "splits").write_text("mine")
    with pytest.raises(InputError, match="splits is not part of an experiment"):
        run_experiment(config, tmp_path, splits=2)
    assert [path.name for path in tmp_path.iterdir()] == ["splits"]
