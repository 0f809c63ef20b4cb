"""Rounds on the replicas of one process: mirrored, and a stand-in for a TPU."""

import numpy as np
import pytest
import tensorflow as tf

from federated.executors import chunks
from federated.run import check, train
from pipeline.errors import InputError
from tests import oracle
from tests.federated import test_fedavg
from tests.training.test_runs import NET
from training.distribution.tensorflow import strategies, tpu


def config(**federated):
    defaults = {"rounds": 4, "clients_per_round": 5, "xla": False, "evaluate_on": []}
    defaults["client_optimizer"] = "sgd"
    return {"model": oracle.MODEL, "federated": {"search": False, **defaults, **federated}}


def assert_close(run, other):
    """Every array of the last checkpoint, and every metric."""
    pairs = zip(*([oracle.last_checkpoint(r), *oracle.rows(r)] for r in (run, other)), strict=True)
    for found, expected in pairs:
        assert found.keys() == expected.keys()
        for name in found:
            np.testing.assert_allclose(found[name], expected[name], 1e-6, 1e-5, err_msg=name)


def test_two_replicas_equal_numpy_with_clients_that_span_chunks(table, tmp_path, monkeypatch):
    monkeypatch.setattr(chunks, "CHUNK_BYTES", 3 * 8 * 16)
    devices, run = [], tf.distribute.MirroredStrategy.run

    def watched(*arguments):
        results, ops = run(*arguments), tf.compat.v1.get_default_graph().get_operations()
        devices.extend(op.device[-5:] for op in ops if op.type.endswith("PartitionedCall"))
        return results

    monkeypatch.setattr(tf.distribute.MirroredStrategy, "run", watched)
    whole = {"name": "trimmed_mean", "share": 0}
    train(test_fedavg.config(replicas=2, xla=True, aggregator=whole), table, tmp_path)
    expected = test_fedavg.numpy_fedavg(test_fedavg.config(), table, uniform=True)
    test_fedavg.assert_equals(tmp_path, expected)
    assert devices == ["CPU:0", "CPU:1"]


@pytest.mark.parametrize(
    ("keys", "cohorts"),
    [
        ({"algorithm": "scaffold", "aggregator": [{"name": "top_k", "share": 0.5}, "median"]}, {5}),
        ({"algorithm": "mime", "aggregator": "secure_sum"}, {5}),
        (
            {
                "privacy": {"noise_multiplier": 0.1, "clip": "adaptive", "seed": 1},
                "clients_per_round": 1,
                "rounds": 12,
            },
            {0, 1, 2},
        ),
    ],
)
@pytest.mark.exhaustive(but=["keys0-cohorts0"])
def test_two_replicas_equal_one(public_table, tmp_path, monkeypatch, keys, cohorts):
    monkeypatch.setattr("federated.privacy.gaussian.Gaussian.epsilon", lambda *_: 1.0)  # Slow.
    train(config(**keys, strategy="one_device"), public_table, tmp_path / "one")
    train(config(**keys, strategy="mirrored", replicas=2), public_table, tmp_path / "two")
    assert_close(tmp_path / "two", tmp_path / "one")
    assert cohorts <= {row["clients"] for row in oracle.rows(tmp_path / "two")}


@pytest.fixture
def stand_in(monkeypatch):
    """Two CPU devices in place of a TPU. Returns the calls that would have started one."""
    calls = []

    def resolver(name):
        calls.append(("resolve", name))
        return name

    monkeypatch.delenv("TPU_NAME", raising=False)
    monkeypatch.setattr(tf.distribute.cluster_resolver, "TPUClusterResolver", resolver)
    for module, name, verb in [
        (tf.config, "experimental_connect_to_cluster", "connect"),
        (tf.tpu.experimental, "initialize_tpu_system", "start"),
    ]:
        monkeypatch.setattr(module, name, lambda found, verb=verb: calls.append((verb, found)))
    mirrored = strategies.create("mirrored", ["/CPU:0", "/CPU:1"])
    monkeypatch.setattr(tf.distribute, "TPUStrategy", lambda _: mirrored)
    return calls


def test_a_run_may_move_to_a_tpu_with_its_dropout_and_batch_norm(table, tmp_path, stand_in):
    (tmp_path / "net.py").write_text(NET)
    model = {"model": f"{tmp_path}/net.py:build"}
    keys = {"xla": True, "batch_size": 2}  # XLA compiles a step for each size of a last batch.
    train(config(**keys) | model, table, tmp_path / "one")
    train(config(rounds=2, **keys) | model, table, tmp_path / "moved")
    train(config(strategy="tpu", **keys) | model, table, tmp_path / "moved")
    assert_close(tmp_path / "moved", tmp_path / "one")
    assert stand_in == [("resolve", "local"), ("start", "local")]


def test_a_pod_is_connected_to_before_it_starts(stand_in, monkeypatch):
    monkeypatch.setenv("TPU_NAME", "pod")
    tpu.connect("federated")
    assert stand_in == [("resolve", "pod"), ("connect", "pod"), ("start", "pod")]


def test_a_missing_tpu_is_named(stand_in, monkeypatch):
    def fail(_):
        raise tf.errors.NotFoundError(None, None, "TPUs not found in the cluster.")

    monkeypatch.setattr(tf.tpu.experimental, "initialize_tpu_system", fail)
    with pytest.raises(InputError, match=r"the TPU 'local' did not start \(TPUs not found"):
        tpu.connect("federated")


def test_what_a_tpu_cannot_run_is_refused(table, tmp_path, stand_in):
    with pytest.raises(InputError, match=r"uses float64 .* which a TPU lacks"):
        train(config(strategy="tpu", aggregator="secure_sum"), table, tmp_path)


@pytest.mark.parametrize("strategy", ["one_device", "multi_worker", "tpu"])
def test_replicas_are_refused_where_they_mean_nothing(strategy):
    with pytest.raises(InputError, match=rf"federated\.replicas: {strategy} "):
        check(config(strategy=strategy, replicas=2))
