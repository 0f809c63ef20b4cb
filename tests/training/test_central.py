from types import SimpleNamespace

import numpy as np
import pytest
import tensorflow as tf

from pipeline.errors import InputError
from pipeline.reader import Reader
from tests import oracle
from training.distribution import feed
from training.distribution.tensorflow import replicated, superbatches
from training.run import train
from training.runs.run_folder import RunFolder

USER_MODEL = """
import keras

def build(spec):
    x = keras.layers.Dense(8, kernel_regularizer=keras.regularizers.L2(0.05))(spec.vector())
    return keras.Model(spec.inputs, keras.layers.Dense(spec.outputs)(x))
"""


def config(model=oracle.MODEL, **central):
    return {"seed": 3, "model": model, "central": {"batch_size": 32, "search": False, **central}}


@pytest.mark.parametrize("xla", [True, False])
@pytest.mark.backends
@pytest.mark.mesh
@pytest.mark.exhaustive(on="jax", but=["True"])
def test_steps_and_scores_equal_numpy(table, tmp_path, xla):
    sgd = {"name": "sgd", "learning_rate": 0.3}
    settings = config(steps=25, steps_per_loop=10, optimizer=sgd, eval_batch_size=7, xla=xla)
    result = train(settings, table, tmp_path)

    weights, losses = oracle.initial_weights(settings, table), []
    batches = Reader(table).batches(batch_size=32, shuffle_window=16384, seed=3, epochs=None)
    for features, y, _ in batches.take(25).as_numpy_iterator():
        x = np.concatenate([features[name] for name in "abc"], axis=1)
        losses.append(oracle.losses(weights, x, y).mean())
        weights -= 0.3 * oracle.gradient(weights, x, y)
    np.testing.assert_allclose(oracle.final_weights(tmp_path), weights, atol=2e-6)
    rows = oracle.rows(tmp_path)
    assert [row["step"] for row in rows] == [10, 20, 25]
    expected = [np.mean(losses[start : start + 10]) for start in (0, 10, 20)]
    np.testing.assert_allclose([row["train/loss"] for row in rows], expected, rtol=1e-5)

    x, y, _ = oracle.examples(table, "test")
    assert len(y) % 7, "the last batch must need padding"
    assert result["test"] == {
        "examples": len(y),
        "loss": pytest.approx(oracle.losses(weights, x, y).mean(), rel=1e-5),
        "accuracy": np.mean(oracle.probabilities(weights, x)[1].argmax(axis=1) == y),
    }


@pytest.mark.parametrize("xla", [True, False])
@pytest.mark.exhaustive(but=["False"])
def test_two_replicas_equal_one(table, tmp_path, xla):
    (tmp_path / "net.py").write_text(USER_MODEL)
    model, adam = f"{tmp_path}/net.py:build", {"learning_rate": 0.01}
    results, leaves = [], []
    for replicas, strategy in ((1, "one_device"), (2, "mirrored")):
        settings = config(model, steps=40, strategy=strategy, replicas=replicas, optimizer=adam)
        settings["central"] |= {"xla": xla, "eval_batch_size": 7}
        results.append(train(settings, table, tmp_path / strategy))
        leaves.append(oracle.last_checkpoint(tmp_path / strategy))
    for name, value in leaves[0].items():
        np.testing.assert_allclose(leaves[1][name], value, atol=1e-5)
    assert results[1]["test"] == pytest.approx(results[0]["test"], abs=1e-5)


@pytest.mark.backends
@pytest.mark.exhaustive(on="jax")
def test_epochs_set_the_length_and_each_ends_with_an_evaluation(table, tmp_path):
    per_epoch = Reader(table).manifest.splits["train"].examples / 32
    result = train(config(epochs=2, steps_per_loop=1), table, tmp_path)
    assert result["steps"] == np.ceil(2 * per_epoch)
    evaluated = [row["step"] for row in oracle.rows(tmp_path) if "validation/loss" in row]
    assert evaluated == [np.ceil(per_epoch), np.ceil(2 * per_epoch)]


@pytest.mark.backends
def test_divergence_stops_the_run_and_spares_the_last_checkpoint(table, tmp_path):
    sgd = {"name": "sgd", "learning_rate": 1e12}
    with pytest.raises(InputError, match=r"diverged.*central\.optimizer\.learning_rate"):
        train(config(steps=50, steps_per_checkpoint=1, optimizer=sgd), table, tmp_path)
    assert np.isfinite(oracle.final_weights(tmp_path)).all()
    assert not (tmp_path / "result.json").exists()


@pytest.mark.parametrize(
    ("central", "message"),
    [
        ({"replicas": 2, "batch_size": 33}, "33 does not divide among 2 replicas"),
        ({"epochs": 1, "steps": 1}, "either epochs or steps"),
        ({"strategy": "one_device", "replicas": 2}, "one_device has one replica"),
        ({"optimizer": "adma"}, "Did you mean 'adam'"),
    ],
)
def test_wrong_settings_are_refused_before_anything_is_written(table, tmp_path, central, message):
    with pytest.raises(InputError, match=message):
        train(config(**central), table, tmp_path / "run")
    assert not (tmp_path / "run").exists()


@pytest.mark.backends
def test_a_resume_reads_nothing_again_and_changes_no_bit(make_dataset, tmp_path):
    x = np.random.default_rng(0).normal(size=6000)
    label = {"column": "y", "type": "number"}
    data = make_dataset({"x": x, "y": x * x}, features={"x": "numeric"}, label=label)
    keys = {"batch_size": 8, "shuffle_window": 0, "steps_per_loop": 50, "xla": True}
    expected = train(config(steps=300, **keys), data, tmp_path / "alone")
    train(config(steps=150, **keys), data, tmp_path / "resumed")
    with (data / "train/part-00000.tfrecord").open("r+b") as shard:
        shard.write(b"ruin")
    found = train(config(steps=300, **keys), data, tmp_path / "resumed")
    assert found["weights_sha256"] == expected["weights_sha256"]
    losses = [
        [row["train/loss"] for row in oracle.rows(tmp_path / n)] for n in ("alone", "resumed")
    ]
    assert losses[0] == losses[1]
    with pytest.raises(InputError, match="corrupt record at offset 0"):
        train(config(steps=300, **keys), data, tmp_path / "new")


def test_input_seconds_counts_the_wait_for_input_alone(table, tmp_path, monkeypatch):
    clock, iterate = SimpleNamespace(now=0), replicated.iterate

    def slowly(*arguments):
        for stack in iterate(*arguments):
            clock.now += 5
            yield stack

    monkeypatch.setattr(feed, "time", SimpleNamespace(perf_counter=lambda: clock.now))
    monkeypatch.setattr(replicated, "iterate", slowly)
    monkeypatch.setattr(feed, "steps_for", lambda *_: 4)
    train(config(steps=13, steps_per_loop=6, xla=False), table, tmp_path)
    assert [row["input_seconds"] for row in RunFolder(tmp_path).read_metrics()] == [10, 5, 5]


def test_a_replica_with_an_empty_batch_adds_zero(table, tmp_path, monkeypatch):
    whole = superbatches.superbatches

    def emptied(*arguments, **options):
        def empty(number, stack):
            return stack._replace(weight=stack.weight * tf.cast(number % 2 == 0, tf.float32))

        return whole(*arguments, **options).enumerate().map(empty)

    monkeypatch.setattr(superbatches, "superbatches", emptied)
    sgd = {"name": "sgd", "learning_rate": 0.3}
    settings = config(steps=1, replicas=2, shuffle_window=0, optimizer=sgd, xla=False)
    train(settings, table, tmp_path)
    weights, (x, y, _) = oracle.initial_weights(settings, table), oracle.examples(table, "train")
    expected = weights - 0.3 * oracle.gradient(weights, x[:16], y[:16]) / 2
    np.testing.assert_allclose(oracle.final_weights(tmp_path), expected, atol=1e-6)
