"""The central trainer on replicas, on real clusters of processes, and on a stand-in for a TPU."""

import json
import os
import re
import signal
import subprocess
import sys
import time

import numpy as np
import pytest
import tensorflow as tf
import yaml

from pipeline.errors import InputError
from pipeline.reader import Reader
from tests import oracle
from training.distribution import canary, cluster
from training.distribution.tensorflow import strategies, tpu
from training.run import check, train
from training.runs.run_folder import RunFolder

# A layer that computes wrongly on the second replica, or in a type that a TPU lacks.
ODD = """
import keras
import tensorflow as tf

class Odd(keras.layers.Layer):
    def call(self, x):
        return {}

def build(spec):
    return keras.Model(spec.inputs, keras.layers.Dense(spec.outputs)(Odd()(spec.vector())))
"""


def config(model=oracle.MODEL, **central):
    # In a batch of 512, the 60 or so examples of a split leave all but one replica only padding.
    keys = {"batch_size": 32, "steps": 150, "steps_per_loop": 40, "eval_batch_size": 512}
    keys |= {"xla": False, "optimizer": {"learning_rate": 0.01}, "evaluate_on": ["train", "test"]}
    return {"seed": 3, "model": model, "central": keys | central}


@pytest.fixture(scope="module")
def alone(table, tmp_path_factory):
    folder = tmp_path_factory.mktemp("alone")
    train(config(), table, folder)
    return folder


@pytest.fixture
def start(table, tmp_path):
    """Starts a module on a config, with `tmp_path`/run as its output."""
    started = []

    def start(settings, *module, data=table):
        (tmp_path / "config.yaml").write_text(yaml.safe_dump(settings))
        flags = [f"--config={tmp_path}/config.yaml", f"--data={data}", f"--output={tmp_path}/run"]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        started.append(subprocess.Popen([sys.executable, "-m", *module, *flags], **pipes))
        return started[-1]

    yield start
    for process in started:
        process.kill()
        process.wait()


def result_of(process):
    out, errors = process.communicate(timeout=300)
    assert process.returncode == 0 and "Traceback" not in errors, errors
    return json.loads(out), errors


def assert_counted_once(result, table):
    for split in ("validation", "test"):
        assert result[split]["examples"] == Reader(table).manifest.splits[split].examples


def assert_equals_alone(result, run, alone, table):
    np.testing.assert_allclose(oracle.final_weights(run), oracle.final_weights(alone), atol=1e-5)
    assert oracle.rows(run) == [pytest.approx(row, abs=1e-5) for row in oracle.rows(alone)]
    assert_counted_once(result, table)


@pytest.mark.exhaustive
def test_four_replicas_equal_one(start, alone, table, tmp_path):
    result, _ = result_of(start(config(strategy="mirrored", replicas=4), "training.run"))
    assert_equals_alone(result, tmp_path / "run", alone, table)


def test_two_workers_equal_one_device(start, alone, table, tmp_path):
    result, errors = result_of(start(config(), "launch.local", "--workers=2", "--"))
    assert_equals_alone(result, tmp_path / "run", alone, table)
    assert "[worker 1] central: worker 1 follows the chief" in errors


@pytest.mark.exhaustive
def test_two_workers_move_the_same_rows_as_one_device(start, make_dataset, tmp_path):
    user, item = np.random.default_rng(0).integers(30, size=(2, 600))
    data = make_dataset(
        {"user": user, "item": item, "label": (user < 15) & (item < 20)},
        features={"user": {"type": "categorical", "dynamic": 20}, "item": "multi"},
        label={"column": "label", "type": "class"},
    )
    settings = config(steps=40, tables="rows")
    process = start(settings, "launch.local", "--workers=2", "--", data=data)
    train(settings, data, tmp_path / "alone")
    result_of(process)
    ours, theirs = (oracle.last_checkpoint(tmp_path / name) for name in ("run", "alone"))
    for name in (name for name in theirs if name.startswith("weights/")):
        np.testing.assert_allclose(ours[name], theirs[name], atol=1e-5, err_msg=name)


def test_servers_share_tables_and_survive_the_loss_of_a_worker(start, make_dataset, tmp_path):
    user, item = np.random.default_rng(0).integers(10, size=(2, 600))
    data = make_dataset(  # Neither table alone tells the label.
        {"user": user, "item": item, "label": (user < 5) & (item < 7)},
        features={"user": {"type": "categorical", "dynamic": 30}, "item": "multi"},
        label={"column": "label", "type": "class"},
    )
    settings = config(steps=200, steps_per_eval=200, tables="rows")
    process = start(settings, "launch.local", "--workers=2", "--ps=2", "--", data=data)
    run = tmp_path / "run"
    pid = next(int(m[1]) for line in process.stderr if (m := re.search(r"r 1 is .* (\d+)", line)))
    while not RunFolder(run).read_metrics() and process.poll() is None:
        time.sleep(0.01)
    os.kill(pid, signal.SIGKILL)
    result, errors = result_of(process)
    assert errors.count("task:1 was lost") == 1
    assert [row["step"] for row in oracle.rows(run)] == list(range(40, 201, 40))
    assert_counted_once(result, data)
    assert result["test"]["accuracy"] == 1
    assert set(oracle.last_checkpoint(run)["weights/embedding_user/keys"]) > set(range(10))


@pytest.mark.parametrize("cores", [1, 2])  # One has the loop inside the replica, as a TPU does.
@pytest.mark.exhaustive(but=["2"])
def test_a_tpu_in_bfloat16_comes_close(alone, table, tmp_path, monkeypatch, cores):
    stand_in = strategies.create("mirrored", ["/CPU:0", "/CPU:1"][:cores])
    monkeypatch.setattr(tpu, "connect", lambda _: stand_in)
    result = train(config(strategy="tpu", xla="auto", precision="mixed_bfloat16"), table, tmp_path)
    assert_counted_once(result, table)
    gap = abs(oracle.final_weights(tmp_path) - oracle.final_weights(alone)).max()
    assert 1e-5 < gap < 0.2


def test_what_a_tpu_cannot_run_is_refused(table, tmp_path, monkeypatch):
    monkeypatch.setattr(tpu, "connect", lambda _: strategies.own_device())
    (tmp_path / "net.py").write_text(ODD.format("tf.cast(tf.cast(x, 'float64') / 3, x.dtype)"))
    with pytest.raises(InputError, match=r"uses float64 .* which a TPU lacks"):
        train(config(f"{tmp_path}/net.py:build", strategy="tpu", xla=True), table, tmp_path / "run")


def test_the_canary_stops_a_run_before_its_first_step(table, tmp_path):
    replica = "tf.distribute.get_replica_context().replica_id_in_sync_group"
    (tmp_path / "net.py").write_text(ODD.format(f"x * (1 + tf.cast({replica}, x.dtype) / 10)"))
    with pytest.raises(canary.DeviceError, match=r"CPU:0, .*CPU:1 disagree, with no majority"):
        train(config(f"{tmp_path}/net.py:build", replicas=2), table, tmp_path / "run")
    assert not oracle.rows(tmp_path / "run")


@pytest.mark.parametrize(
    ("change", "odd"),
    [
        (lambda x: x * 1.001, []),
        (lambda x: x * 1.05, ["c"]),
        (lambda x: x[::-1], ["c"]),
        (lambda x: x * np.nan, ["c"]),
    ],
)
def test_the_canary_names_the_device_that_is_outvoted(change, odd):
    rng, found = np.random.default_rng(0), {}
    kernel = rng.normal(size=(30, 20))
    for name in "abcd":
        noise = rng.normal(size=20) * 1e-8  # Where the gradient is zero but for rounding.
        leaves = [change(kernel) if name == "c" else kernel, noise]
        found[name] = np.stack([canary._summary(tf.constant(leaf)) for leaf in leaves])
    assert canary.outliers(found, 0.01) == odd
    assert canary.outliers({name: x * np.inf for name, x in found.items()}, 0.01) == []


def _tf_config(**jobs):
    ports = iter(range(1, 10))
    listed = {job: [f"127.0.0.1:{next(ports)}" for _ in range(n)] for job, n in jobs.items()}
    return json.dumps({"cluster": listed, "task": {"type": "worker", "index": 0}})


@pytest.mark.parametrize(
    ("text", "implied"),
    [
        ("", None),
        (_tf_config(worker=1), None),
        (_tf_config(chief=1, worker=1), "multi_worker"),
        (_tf_config(chief=1, worker=1, ps=1), "parameter_server"),
    ],
)
def test_auto_goes_by_tf_config(monkeypatch, text, implied):
    monkeypatch.delenv("TPU_NAME", raising=False)
    monkeypatch.setenv("TF_CONFIG", text)
    assert cluster.implied_strategy() == implied


@pytest.mark.parametrize(
    ("central", "text", "message"),
    [
        ({}, "{'cluster'", "TF_CONFIG, but it is not JSON"),
        ({}, _tf_config(worker=1, ps=1), "parameter_server needs .* has no chief"),
        ({"strategy": "parameter_server"}, _tf_config(chief=1, worker=1), "has no ps"),
        ({"replicas": 2}, _tf_config(worker=2), "replicas: multi_worker uses every device"),
        ({"strategy": "tpu"}, "", "xla: a TPU runs nothing but XLA"),
        ({"strategy": "tpu", "xla": True, "precision": "mixed_float16"}, "", "Use mixed_bfloat16"),
    ],
)
def test_what_cannot_work_together_is_refused(monkeypatch, central, text, message):
    monkeypatch.setenv("TF_CONFIG", text)
    with pytest.raises(InputError, match=message):
        check(config(**central))
