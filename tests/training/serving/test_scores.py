import json
import shutil
from pathlib import Path

import pytest

from launch.cli import dispatch
from pipeline import storage
from pipeline.errors import InputError
from pipeline.run import prepare
from training.distribution.evaluation import Evaluator
from training.runs.checkpoints import Checkpoints
from training.runs.inputs import Inputs
from training.runs.run_folder import RunFolder
from training.serving import evaluate, scores


@pytest.fixture
def run(mixed, tmp_path):
    """A copy of a finished run, with checkpoints at steps 10, 20 and 30."""
    return shutil.copytree(mixed.run, tmp_path / "run")


@pytest.fixture
def scored(monkeypatch):
    """Grows by one with each pass over a split."""
    calls, sums = [], Evaluator.sums
    monkeypatch.setattr(Evaluator, "sums", lambda *args: calls.append(1) or sums(*args))
    return calls


def steps(found):
    return [each["step"] for each in found.values()]


def test_each_checkpoint_is_scored_once_unless_it_has_changed(mixed, run, scored, capsys):
    assert dispatch(["evaluate", f"--run={run}", f"--data={mixed.data}"]) == 0
    header, *lines = capsys.readouterr().out.splitlines()
    assert header.split() == ["step", "examples", "loss", "accuracy", "precision", "recall"]
    assert [line.split()[0] for line in lines[:3]] == ["10", "20", "30"]
    last = json.loads((run / "evaluations/test/0000000030.json").read_text())["metrics"]
    assert {name: last[name] for name in mixed.result["test"]} == pytest.approx(
        mixed.result["test"]
    )
    for label, row in zip(*last["confusion"].values(), strict=True):
        assert sum(row) == sum(each["y"] == label for each in mixed.rows)

    checkpoints = Checkpoints(str(run / "checkpoints"))
    checkpoints.save(30, checkpoints.load(10))  # As if by another run.
    (run / "evaluations/test/0000000020.json").write_text("{torn")
    first, _, third = evaluate(run, mixed.data).values()
    assert len(scored) == 3 + 2 and third["metrics"] == first["metrics"] != last


def test_watching_follows_a_run_through_deletion_and_overwriting(
    mixed, run, scored, monkeypatch, caplog
):
    folder, checkpoints = RunFolder(run), Checkpoints(str(run / "checkpoints"), keep=9)
    config, manifest = folder.read_config(), folder.read_manifest()
    leaves = {step: checkpoints.load(step) for step in (10, 20, 30)}
    load = Checkpoints.load

    def load_too_late(self, step):
        if step == 2:
            shutil.rmtree(self.path(step))
        return load(self, step)

    def trainer():
        """Goes on to its next `yield` whenever the watcher sleeps."""
        with folder.lock():
            folder.remove()
            yield
            folder.begin(Inputs.of(config), manifest)
            for step in (1, 2, 3):
                checkpoints.save(step, leaves[10])
            yield
            yield
            assert len(scored) == 2
        with folder.lock():
            folder.remove()
            folder.begin(Inputs.of(config), manifest)
            checkpoints.save(3, leaves[20])  # The same step of another run, between two looks.
            checkpoints.save(4, leaves[30])
            yield
            folder.write_result({})
        yield
        pytest.fail("the watcher outlived the run")

    next(script := trainer())
    monkeypatch.setattr(Checkpoints, "load", load_too_late)
    monkeypatch.setattr(scores, "_pause", lambda: next(script))
    found = evaluate(run, mixed.data, watch=True)
    assert steps(found) == [3, 4] and len(scored) == 4 and "damaged" not in caplog.text
    assert found[max(found)]["metrics"]["loss"] == pytest.approx(mixed.result["test"]["loss"])


def test_watching_ends_when_the_trainer_has_died(mixed, run, monkeypatch, caplog):
    monkeypatch.setattr(scores, "RESTART_SECONDS", 0)
    (run / "result.json").unlink()
    (run / "checkpoints/0000000020/arrays.npz").write_bytes(b"torn")
    assert steps(evaluate(run, mixed.data, watch=True)) == [10, 30]
    assert "no trainer is writing" in caplog.text and caplog.text.count("is damaged") == 1


def test_another_dataset_is_encoded_as_the_runs_own(mixed, table, tmp_path):
    run = "memory://scores/run"
    for path in filter(Path.is_file, mixed.run.rglob("*")):
        storage.write(f"{run}/{path.relative_to(mixed.run)}", path.read_bytes())
    data = mixed.config["data"]
    source = data["source"] | {"files": {"train": str(mixed.test)}}  # So its statistics differ.
    prepare({"data": data | {"source": source}}, tmp_path / "other")
    found = evaluate(run, tmp_path / "other", split="train", watch=True)
    assert found[max(found)]["metrics"]["loss"] == pytest.approx(mixed.result["test"]["loss"])
    assert "/evaluations/train-" in max(found)
    with pytest.raises(InputError, match="does not suit"):
        evaluate(run, table)
    with pytest.raises(InputError, match=r"validation split .* is empty"):
        evaluate(run, mixed.data, split="validation")
