"""What both trainers promise of a run: its files, reruns, resumes and exit statuses."""

import importlib
import json
import random
import shutil
import signal
import time
import uuid

import numpy as np
import pytest
import yaml

from pipeline.errors import InputError
from tests import oracle
from training import trees
from training.runs import served
from training.runs.checkpoints import Checkpoints
from training.runs.run_folder import RunFolder

# Dropout, batch norm and Adam make every kind of state matter to a resume.
NET = """
import keras
from keras import layers

def build(spec):
    x = layers.BatchNormalization()(layers.Dense(8, "relu")(spec.vector()))
    return keras.Model(spec.inputs, layers.Dense(spec.outputs)(layers.Dropout(0.3)(x)))
"""


class Trainer:
    def __init__(self, mode, data, folder):
        self.mode, self.data, self.folder = mode, data, folder
        self.unit = "step" if mode == "central" else "round"
        self.module = importlib.import_module(
            "training.run" if mode == "central" else "federated.run"
        )
        (folder / "net.py").write_text(NET)

    def config(self, length=12, **changes):
        own = {
            "central": {"batch_size": 32, "steps_per_loop": 1},
            "federated": {"clients_per_round": 3, "server_optimizer": "adam"},
        }[self.mode]
        schedule = {"": length, "_per_eval": 4, "_per_checkpoint": 4}
        own |= {f"{self.unit}s{key}": value for key, value in schedule.items()}
        return {
            "model": f"{self.folder}/net.py:build",
            self.mode: {"search": False, **own, **changes},
        }

    def train(self, output, length=12, overwrite=False, **changes):
        return self.module.train(
            self.config(length, **changes), self.data, output, overwrite=overwrite
        )

    def flags(self, output, config=None):
        path = self.folder / "config.yaml"
        path.write_text(yaml.safe_dump(config or self.config()))
        return [f"--config={path}", f"--data={self.data}", f"--output={output}"]


@pytest.fixture(scope="module", params=["central", "federated"])
def trainer(request, table, tmp_path_factory):
    return Trainer(request.param, table, tmp_path_factory.mktemp(request.param))


@pytest.fixture(scope="module")
def whole(trainer):
    trainer.train(trainer.folder / "whole")
    return trainer.folder / "whole"


@pytest.fixture
def run(whole, tmp_path):
    return shutil.copytree(whole, tmp_path / "run")


def assert_same(run, other):
    results = [RunFolder(path).read_result() for path in (run, other)]
    assert results[0] | {"seconds": 0} == results[1] | {"seconds": 0}
    assert oracle.rows(run) == oracle.rows(other)


def test_a_run_holds_what_the_docs_list(trainer, whole):
    names = {"config.yaml", "dataset.json", "metrics.csv", "result.json"}
    assert {path.name for path in whole.iterdir()} == names | {
        "checkpoints",
        "tensorboard",
        "inputs.json",
    }
    result = json.loads((whole / "result.json").read_text())
    assert (result["format_version"], result["mode"]) == (1, trainer.mode)
    rows = oracle.rows(whole)
    assert [row[trainer.unit] for row in rows] == list(range(1, 13))
    assert [row[trainer.unit] for row in rows if "validation/loss" in row] == [4, 8, 12]
    assert result["validation"]["loss"] == rows[-1]["validation/loss"]
    assert result["checkpoint"] == "checkpoints/0000000012"
    for row in RunFolder(whole).read_metrics():
        rate = row["examples"] / row["seconds"]
        assert row["examples_per_second"] == pytest.approx(rate, rel=0.01, abs=0.1)


@pytest.mark.exhaustive(but=["central"])
def test_its_own_config_repeats_a_run_even_in_an_object_store(trainer, whole):
    output = f"memory://{uuid.uuid4().hex}/run"
    trainer.module.train(whole / "config.yaml", trainer.data, output)
    assert_same(output, whole)


def test_a_finished_run_is_left_alone(trainer, whole, run):
    before = {path: path.stat().st_mtime_ns for path in run.rglob("*")}
    assert trainer.train(run) == RunFolder(whole).read_result()
    assert {path: path.stat().st_mtime_ns for path in run.rglob("*")} == before


@pytest.mark.exhaustive(but=["central"])
def test_a_longer_run_goes_on_from_a_shorter(trainer, whole, tmp_path):
    trainer.train(tmp_path, length=4)
    trainer.train(tmp_path)
    assert_same(tmp_path, whole)


@pytest.mark.exhaustive(but=["central"])
def test_a_damaged_checkpoint_costs_only_the_work_since_the_one_before(trainer, whole, run, caplog):
    (run / "result.json").unlink()
    (run / "checkpoints/0000000012/arrays.npz").write_bytes(b"PK")
    kept = RunFolder(run).read_metrics()[:8]
    trainer.train(run)
    assert "0000000012 is damaged" in caplog.text
    assert RunFolder(run).read_metrics()[:8] == kept
    assert_same(run, whole)


@pytest.mark.exhaustive(but=["central"])
def test_other_settings_are_refused_unless_overwriting(trainer, whole, run):
    with pytest.raises(InputError, match=rf"{trainer.mode}\.batch_size \(was \d+, now 16\)"):
        trainer.train(run, batch_size=16)
    with pytest.raises(InputError, match="has already trained for 12"):
        trainer.train(run, length=8)
    assert_same(run, whole)
    trainer.train(run, length=2, batch_size=16, overwrite=True)
    assert len(oracle.rows(run)) == 2


def test_a_second_trainer_is_kept_out(trainer, run):
    with RunFolder(run).lock(), pytest.raises(InputError, match="Another command"):
        trainer.train(run)


def test_a_users_own_files_are_not_overwritten(trainer, tmp_path):
    (tmp_path / "config.yaml").write_text("mine")
    with pytest.raises(InputError, match="is not part of a run"):
        trainer.train(tmp_path, overwrite=True)
    assert (tmp_path / "config.yaml").read_text() == "mine"


@pytest.mark.exhaustive(but=["federated"])
def test_kills_and_a_sigterm_lose_at_most_one_interval_and_change_nothing(trainer, forks, tmp_path):
    length, rng = 120, random.Random(0)
    keys = {"keep_best": True, "early_stopping": {"patience": length}, "xla": False}
    flags = trainer.flags(tmp_path / "killed", trainer.config(length, **keys))
    killed, saved = RunFolder(tmp_path / "killed"), Checkpoints(f"{tmp_path}/killed/checkpoints")
    for number in (signal.SIGKILL, signal.SIGTERM, signal.SIGKILL, signal.SIGKILL):
        goal = len(killed.read_metrics()) + rng.randrange(1, 8)
        child = forks.start("-m", trainer.module.__name__, *flags)
        try:
            while len(killed.read_metrics()) < goal and child.poll() is None:
                time.sleep(0.01)
            assert killed.is_live()
            with pytest.raises(InputError, match="Another command"), killed.lock():
                pass
            time.sleep(rng.random() / 100)
        finally:
            child.send_signal(number)
        status = child.wait()
        lost = len(killed.read_metrics()) - max(saved.steps(), default=0)
        assert (
            (status, lost) == (1, 0) if number == signal.SIGTERM else (status == -9 and lost <= 4)
        )
        assert killed.is_live() is False and killed.read_result() is None
    trainer.train(killed.path, length, **keys)
    trainer.train(tmp_path / "alone", length, **keys)
    assert_same(killed.path, tmp_path / "alone")


@pytest.mark.exhaustive(but=["central"])
def test_the_result_is_that_of_the_best_checkpoint(trainer, whole, tmp_path):
    first, second = (oracle.rows(whole)[n]["validation/loss"] for n in (3, 7))
    best = {"mode": "min" if first < second else "max"}  # So that the best is not the last.
    stopping = {"patience": 1, "min_delta": 100}
    result = trainer.train(tmp_path, keep_best=best, early_stopping=stopping)
    assert (result[f"{trainer.unit}s"], result["checkpoint"]) == (8, "best/0000000004")
    assert oracle.rows(tmp_path) == oracle.rows(whole)[:8]
    assert result["validation"]["loss"] == first
    step, weights = served.of_run(str(tmp_path))
    assert (step, trees.sha256(weights)) == (4, result["weights_sha256"])
    with np.load(whole / "checkpoints/0000000004/arrays.npz") as plain:
        assert all((plain[f"weights/{name}"] == value).all() for name, value in weights.items())


def test_a_loss_that_explodes_but_stays_finite_is_stopped(trainer, tmp_path):
    key = {"central": "optimizer", "federated": "server_optimizer"}[trainer.mode]
    config = trainer.config(xla=False, **{key: {"name": "adam", "learning_rate": 1e5}})
    with pytest.raises(InputError, match=rf"diverged by {trainer.unit} 2: the loss is \d.*{key}"):
        trainer.module.train({**config, "model": "linear"}, trainer.data, tmp_path)


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--set={mode}.batchsize=1", "batchsize: unknown key. Did you mean 'batch_size'?"),
        ("--set=model=mpl", "Did you mean 'mlp'?"),
        ("--data=nowhere", "nowhere holds no prepared dataset"),
        ("--config=nowhere.yaml", "nowhere.yaml: cannot read the config"),
        (
            "--set=data={{source: {{format: csv, files: x.csv}}, features: {{a: numeric}}}}",
            "was prepared from another `data` section",
        ),
    ],
)
def test_a_mistake_ends_with_status_2_and_one_message(trainer, tmp_path, capsys, flag, message):
    flags = [*trainer.flags(tmp_path / "run"), flag.format(mode=trainer.mode)]
    assert trainer.module.command(flags) == 2
    out, err = capsys.readouterr()
    assert not out and message in err and len(err.splitlines()) == 1


def test_the_command_prints_the_result(trainer, run, capsys):
    assert trainer.module.command(trainer.flags(run)) == 0
    assert json.loads(capsys.readouterr().out) == RunFolder(run).read_result()
