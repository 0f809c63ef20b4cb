"""A model of several slots trains as the same one does in plain TensorFlow, step for step."""

import itertools

import numpy as np
import pytest
import tensorflow as tf

import training.run
from pipeline.config import load_config
from training.experiment import Experiment
from training.runs import served
from training.runs.run_folder import RunFolder

STEPS, BATCH, RATE = 5, 16, 0.5
SLOTS = {
    "seen": {"table": "item", "combiner": "mean"},
    "tags": {"width": 2, "combiner": "sum"},
    "words": {"combiner": "sqrtn"},
}
MODEL = {"name": "dlrm", "embedding_size": 4, "bottom": [], "top": 8, "slots": SLOTS}


@pytest.fixture(scope="module")
def data(make_dataset):
    """Ids repeat within lists and batches, and a quarter of the lists are empty."""
    rng, rows = np.random.default_rng(0), 64

    def lists(values):
        return ["|".join(rng.choice(list(values), rng.integers(4))) for _ in range(rows)]

    columns = {"item": rng.choice(list("abcdef"), rows), "x": rng.normal(size=rows).tolist()}
    columns |= {"seen": lists("abcdefgh"), "tags": lists("pqr"), "words": lists("stuvwxyz")}
    multi = {"type": "multi", "separator": "|"}
    features = {"item": "categorical", "x": "numeric", "tags": multi, "words": multi}
    return make_dataset(
        columns | {"y": [int("p" in tags) for tags in columns["tags"]]},
        features=features | {"seen": multi | {"vocabulary_of": "item"}},
        label={"column": "y", "type": "binary"},
        split={"validation": 0, "test": 0},
    )


def plain_loss(w, batch, dtype):
    def dense(name, x):
        y = x @ tf.cast(w[f"{name}/kernel"], dtype)
        return y + tf.cast(w[f"{name}/bias"], dtype) if f"{name}/bias" in w else y

    def pooled(name):
        ids, slot = batch.features[name], SLOTS[name]
        ids = tf.ragged.boolean_mask(tf.cast(ids, tf.int64), ids != 1).to_sparse()
        table = w[f"embedding_{slot.get('table', name)}/embeddings"]
        vectors = tf.nn.safe_embedding_lookup_sparse(table, ids, combiner=slot["combiner"])
        return tf.cast(vectors, dtype)

    z = tf.nn.relu(dense("bottom_1", tf.cast(batch.features["x"], dtype)))
    item = tf.nn.embedding_lookup(w["embedding_item/embeddings"], batch.features["item"])
    v = [z, tf.cast(item, dtype), pooled("seen"), dense("dense", pooled("tags")), pooled("words")]
    dots = [tf.reduce_sum(v[i] * v[j], 1, keepdims=True) for i in range(5) for j in range(i)]
    logits = dense("output", tf.nn.relu(dense("top_1", tf.concat([z, *dots], 1))))
    labels, logits = tf.cast(batch.label, tf.float32), tf.cast(logits[:, 0], tf.float32)
    return tf.reduce_mean(tf.nn.sigmoid_cross_entropy_with_logits(labels, logits))


@pytest.mark.parametrize(("precision", "tolerance"), [("float32", 1e-6), ("mixed_float16", 2e-3)])
def test_losses_and_weights_follow_plain_tensorflow(data, tmp_path, precision, tolerance):
    adagrad = {"name": "adagrad", "learning_rate": RATE, "epsilon": 1e-12}
    central = {"steps": STEPS, "steps_per_loop": 1, "batch_size": BATCH, "xla": False}
    central |= {"optimizer": adagrad, "precision": precision, "tables": "rows"}
    config = {"model": MODEL, "central": central}
    training.run.train(config, data, tmp_path)

    experiment = Experiment.open(load_config(config), data)
    first = experiment.task.initial_weights()
    w, losses = {name: tf.Variable(value) for name, value in first.items()}, []
    optimizer = tf.compat.v1.train.AdagradOptimizer(RATE)
    window = RunFolder(tmp_path).read_config()["central"]["shuffle_window"]
    batches = experiment.reader.batches(
        batch_size=BATCH, epochs=None, seed=0, shuffle_window=window
    )
    for batch in itertools.islice(batches, STEPS):
        with tf.GradientTape() as tape:
            losses.append(plain_loss(w, batch, precision.removeprefix("mixed_")))
        variables = list(w.values())
        optimizer.apply_gradients(zip(tape.gradient(losses[-1], variables), variables, strict=True))

    found = [row["train/loss"] for row in RunFolder(tmp_path).read_metrics()]
    np.testing.assert_allclose(found, losses, rtol=0, atol=tolerance)
    for name, value in served.of_run(str(tmp_path))[1].items():
        np.testing.assert_allclose(value, w[name], rtol=0, atol=tolerance, err_msg=name)
