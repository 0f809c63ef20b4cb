"""A one-hidden-layer network in float64 NumPy, and a run's data and weights as plain arrays."""

import numpy as np
import tensorflow as tf

from pipeline.config import load_config
from pipeline.prepared.dataset import read_manifest
from training.experiment import Experiment
from training.runs.checkpoints import Checkpoints
from training.runs.run_folder import RunFolder

MODEL = {"name": "mlp", "hidden": [5]}
NAMES = ("hidden_1/kernel", "hidden_1/bias", "output/kernel", "output/bias")
SHAPES = ((3, 5), (5,), (5, 3), (3,))


def as_vector(weights):
    return np.concatenate([np.asarray(weights[name], np.float64).ravel() for name in NAMES])


def as_layers(vector):
    parts = np.split(vector, np.cumsum([np.prod(shape) for shape in SHAPES])[:-1])
    return [part.reshape(shape) for part, shape in zip(parts, SHAPES, strict=True)]


def probabilities(vector, x):
    w1, b1, w2, b2 = as_layers(vector)
    hidden = np.maximum(x @ w1 + b1, 0)
    exponentials = np.exp(hidden @ w2 + b2)
    return hidden, exponentials / exponentials.sum(axis=1, keepdims=True)


def losses(vector, x, y):
    return -np.log(probabilities(vector, x)[1][np.arange(len(y)), y])


def gradient(vector, x, y, weights=1.0, smoothing=0.0):
    """Of the mean of each example's cross-entropy times its weight."""
    hidden, p = probabilities(vector, x)
    targets = (1 - smoothing) * np.eye(3)[y] + smoothing / 3
    d_logits = (p - targets) * np.reshape(weights, (-1, 1)) / len(y)
    d_hidden = d_logits @ as_layers(vector)[2].T * (hidden > 0)
    parts = (x.T @ d_hidden, d_hidden.sum(axis=0), hidden.T @ d_logits, d_logits.sum(axis=0))
    return np.concatenate([part.ravel() for part in parts])


def _parse(data, files):
    spec = dict.fromkeys("abc", tf.io.FixedLenFeature([], tf.float32))
    spec |= dict.fromkeys(("kind", "client_id"), tf.io.FixedLenFeature([], tf.string))
    records = list(
        tf.data.TFRecordDataset([str(data / name) for name in files]).as_numpy_iterator()
    )
    columns = {name: x.numpy() for name, x in tf.io.parse_example(records, spec).items()}
    x = np.stack([columns[name] for name in "abc"], axis=1).astype(np.float64)
    return x, np.array([int(kind[1:]) for kind in columns["kind"]]), columns["client_id"]


def examples(data, split, grouped=False):
    """The `table` dataset's standardized features, labels and clients, in the stored order."""
    splits = read_manifest(data).splits
    train = _parse(data, splits["train"].files)[0]
    files = [g.file for g in splits[split].client_groups] if grouped else splits[split].files
    x, y, ids = _parse(data, files)
    return (x - train.mean(axis=0)) / train.std(axis=0), y, ids


def clients(data, split="train"):
    """Each client's features and labels, by id."""
    x, y, ids = examples(data, split, grouped=True)
    return {id_.decode(): (x[ids == id_], y[ids == id_]) for id_ in dict.fromkeys(ids)}


def initial_weights(config, data):
    return as_vector(Experiment.open(load_config(config), data).task.initial_weights())


def last_checkpoint(run):
    checkpoints = Checkpoints(f"{run}/checkpoints")
    return checkpoints.load(checkpoints.steps()[-1])


def final_weights(run):
    leaves = last_checkpoint(run)
    return as_vector({name: leaves[f"weights/{name}"] for name in NAMES})


def rows(run):
    """The run's metrics, times aside."""
    found = RunFolder(run).read_metrics()
    return [{name: value for name, value in row.items() if "second" not in name} for row in found]


def product_types(graph):
    """Names the types of the matrix products in a TensorFlow GraphDef, and in its functions."""
    nodes = [*graph.node, *(node for each in graph.library.function for node in each.node_def)]
    products = [node for node in nodes if "MatMul" in node.op or node.op == "Einsum"]
    return {{1: "float32", 2: "float64"}[node.attr["T"].type] for node in products}
