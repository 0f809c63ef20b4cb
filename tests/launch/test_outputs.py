"""Every command that has an output spares what it did not write, and a refusal changes nothing."""

import json
import random
import shutil
from pathlib import Path

import numpy as np
import pytest

import federated.run
import training.run
from launch.experiment import run_experiment
from launch.report import write_report
from launch.sweep.run import run_sweep
from pipeline.config import Config, load_config
from pipeline.errors import InputError
from pipeline.run import prepare
from tests.folders import contents
from training.serving import evaluate, export, predict
from training.table_files.dump import dump_tables

MODEL = """
import keras, numpy as np
from models.media import Findings, Image
from models.task import Task

class Drawing(Task):
    def findings(self, weights):
        entries = {"test": {"loss": -1}, "checkpoint": "mine"}
        return Findings(entries, {"own": Image(np.zeros((2, 2, 1)))})

def build(spec):
    outputs = keras.layers.Dense(spec.outputs)(spec.embed("item", 2))
    return Drawing(keras.Model(spec.inputs, outputs), spec.head)
"""
VALUES = {
    "data": {
        "source": {"format": "csv", "files": "rows.csv"},
        "features": {"item": "categorical"},
        "label": {"column": "y", "type": "binary"},
        "client": {"column": "user"},
    },
    "model": "own.py:build",
    "central": {
        "search": False,
        "steps": 2,
        "xla": False,
        "keep_best": True,
        "profile_steps": [2, 2],
    },
}
ROUNDS = {
    "search": False,
    "rounds": 1,
    "clients_per_round": 2,
    "xla": False,
    "algorithm": "scaffold",
}
#: What users keep in such folders, under names that the commands do not write.
THEIRS = [
    *("notes.txt", "figures/roc.png", "checkpoints/bert.pt", "checkpoints/2024/arrays.npz"),
    *("checkpoints/0000000002/notes.txt", "best/mine", "evaluations/test/mine.json"),
    *("tensorboard/events.out.tfevents.1.host", "assets/vocabulary.txt", "preprocess/mine.py"),
    *("variables/mine", "train/mine.tfrecord", "_scratch/mine", "runs/mine/seed-0.log"),
    *("data/mine.csv", "central/figures/roc.png", "config.yaml.partial"),
]


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("project"), np.random.default_rng(0)
    rows = (f"i{item},u{rng.integers(4)},{item % 2}\n" for item in rng.integers(6, size=120))
    (folder / "rows.csv").write_text("item,user,y\n" + "".join(rows))
    (folder / "own.py").write_text(MODEL)
    config = Config(VALUES, str(folder))
    prepare(config, folder / "data")
    training.run.train(config, folder / "data", folder / "run")
    return folder


def commands(project):
    """Each takes the folder for its output, and whether to overwrite."""
    config, data, run = Config(VALUES, str(project)), project / "data", project / "run"
    rounds = Config({**VALUES, "federated": ROUNDS}, str(project))
    return {
        "prepare": lambda out, again: prepare(config, out, overwrite=again),
        "central": lambda out, again: training.run.train(config, data, out, overwrite=again),
        "federated": lambda out, again: federated.run.train(rounds, data, out, overwrite=again),
        "evaluate": lambda out, _: evaluate(out, data, config=config),
        "export": lambda out, _: export(run, out),
        "tflite": lambda out, _: export(run, out, format="tflite"),
        "tables": lambda out, again: dump_tables(run, out, shards=1 + again),
        "predict": lambda out, _: predict(run, project / "rows.csv", out / "out.csv"),
        "report": lambda out, _: write_report([run], out / "out.html"),
        "run": lambda out, again: run_experiment(config, out, overwrite=again),
        "sweep": lambda out, again: run_sweep(config, out, overwrite=again),
    }


def plant(out, name, outside, rng, *, link):
    """Puts a user's file or link at `name`, in place of whatever is there."""
    path = out / name
    if any(parent.is_symlink() or parent.is_file() for parent in path.parents):
        return
    shutil.rmtree(path) if path.is_dir() and not path.is_symlink() else path.unlink(missing_ok=True)
    path.parent.mkdir(parents=True, exist_ok=True)
    if link:
        path.symlink_to(outside / rng.choice(["", "arrays.npz", "0000000002"]))
    else:
        path.write_text(f'{{"mine": "{name}"}}')


def theirs(folder):
    found = contents(folder).items()
    return {k: x for k, x in found if isinstance(x, str) or (x and x.startswith(b'{"mine"'))}


@pytest.mark.parametrize("name", list(commands(Path())))
def test_foreign_files_and_links_stay_whole(project, name, tmp_path, pytestconfig):
    command, used, outside = commands(project)[name], tmp_path / "used", tmp_path / "outside"
    rng = random.Random(name)
    command(used, False)
    ours = sorted(contents(used).keys() - {"central"})  # A run's folder may be a link, by design.
    for each in ("arrays.npz", "checkpoint.json", "0000000002/arrays.npz", "part-00000.tfrecord"):
        plant(outside, each, outside, rng, link=False)
    beyond, ends = contents(outside), []

    def attempt(out, overwrite):
        before, planted = contents(out), theirs(out)
        try:
            command(out, overwrite)
            ends.append("done")
        except InputError:
            ends.append("refused")
            assert contents(out) == before
        assert planted.items() <= contents(out).items() and contents(outside) == beyond

    # Beside its own files, nothing of the user's is in the way.
    out = shutil.copytree(used, tmp_path / "beside")
    for each in THEIRS:
        plant(out, each, outside, rng, link=rng.random() < 0.3)
    attempt(out, overwrite=True)
    assert ends == ["done"]

    for number in range(40 if pytestconfig.getoption("exhaustive") else 8):
        out, is_used = tmp_path / str(number), number % 2
        shutil.copytree(used, out) if is_used else out.mkdir()
        for each in rng.sample(ours, min(len(ours), 3)):
            # In place of one of ours, a user's file cannot be told from damage. A link can.
            plant(out, each, outside, rng, link=is_used or rng.random() < 0.4)
        attempt(out, overwrite=is_used or rng.random() < 0.5)
    assert "refused" in ends


def test_a_tasks_findings_replace_nothing_in_the_result(project):
    result = json.loads((project / "run/result.json").read_text())
    assert (result["own_checkpoint"], result["test"]["own_loss"]) == ("mine", -1)
    assert result["checkpoint"].startswith("best/") and result["test"]["loss"] > 0


def test_a_figure_gives_way_to_the_users_own(project, tmp_path):
    plant(tmp_path, "figures/own.png", None, None, link=False)
    for _ in range(2):
        assert commands(project)["central"](tmp_path, True)["figures"] == ["figures/own_.png"]
    assert theirs(tmp_path).keys() == {"figures/own.png"}


def test_raw_data_called_dataset_json_makes_no_run(project, tmp_path):
    for name in ("dataset.json", "figures/plot.png", "checkpoints/bert.pt"):
        plant(tmp_path, name, None, None, link=False)
    before = contents(tmp_path)
    for overwrite in (False, True):
        with pytest.raises(InputError, match=r"dataset\.json is not part of a run"):
            commands(project)["central"](tmp_path, overwrite)
        assert contents(tmp_path) == before


@pytest.mark.parametrize("name", ["config.yaml", "metrics.csv", "dataset.json"])
def test_predictions_replace_only_predictions(project, tmp_path, name):
    run = shutil.copytree(project / "run", tmp_path / "run")
    before = contents(run)
    with pytest.raises(InputError, match="is not a file of predictions"):
        predict(run, project / "rows.csv", run / name)
    assert contents(run) == before


def test_predictions_that_a_user_has_added_to_are_theirs(project, tmp_path):
    (output := tmp_path / "out.csv").touch()  # As mktemp leaves it.
    predict(project / "run", project / "rows.csv", output)
    output.write_text(output.read_text().replace("\n", ",checked\n"))
    with pytest.raises(InputError, match="is not a file of predictions"):
        predict(project / "run", project / "rows.csv", output)


def test_an_export_that_fails_leaves_the_one_before(project, tmp_path, monkeypatch):
    export(project / "run", tmp_path, format="tflite")
    before, read = contents(tmp_path), Path.read_bytes

    def fail_late(path):
        if path.name == "variables.index":
            raise OSError("No space left on device")
        return read(path)

    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
        patch.setattr(Path, "read_bytes", fail_late)
        export(project / "run", tmp_path)
    assert before.items() <= contents(tmp_path).items()


def test_a_users_own_conversion_stays_in_an_export(project, tmp_path):
    export(project / "run", tmp_path)
    plant(tmp_path, "model.tflite", None, None, link=False)
    before = contents(tmp_path)
    with pytest.raises(InputError, match=r"model\.tflite is not part of an export"):
        export(project / "run", tmp_path, format="tflite")
    assert contents(tmp_path) == before
    export(project / "run", tmp_path)
    assert theirs(tmp_path).keys() == {"model.tflite"}


@pytest.mark.parametrize(
    ("change", "overwrite", "message"),
    [
        (["central.steps=3", "federated.batch_size=7"], False, "batch_size"),
        (["data.split.test=0.3", "federated.clients_per_round=9"], True, "out/data. Set it to 4"),
        (["data.features={user: categorical}"], True, "item"),
        (["data.split.test=0.3", "federated.warm_start=nowhere"], True, "nowhere is not a run"),
    ],
)
def test_fedbeam_run_refuses_before_any_stage_changes(
    project, tmp_path, change, overwrite, message
):
    config = Config({**VALUES, "federated": ROUNDS}, str(project))
    out = tmp_path / "out"
    shutil.copytree(project / "data", out / "data")
    shutil.copytree(project / "run", out / "central")
    federated.run.train(config, out / "data", out / "federated")
    before = contents(out)
    with pytest.raises(InputError, match=message):
        run_experiment(load_config(config, change), out, overwrite=overwrite)
    assert contents(out) == before
