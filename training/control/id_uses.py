"""Finds the features whose ids mean something to a model outside its tables."""

from typing import Any

import tensorflow as tf

from models.layers.tables import places_key
from models.task import Task
from pipeline.encoders.base import FIRST_KNOWN_ID
from pipeline.prepared.manifest import Manifest
from pipeline.preprocess import Preprocessor
from training import trees

_BLIND_TO_VALUES = ("Shape", "Size", "ZerosLike", "OnesLike")
_KEEPING_VALUES = ("Identity", "Cast", "Reshape", "ExpandDims", "Squeeze")


def beyond_tables(task: Task, manifest: Manifest) -> set[str]:
    """The features that the outputs still depend on, once every table is told its rows.

    A table with a row for each output counts too, as such a model predicts the ids themselves.
    """
    graph, specs = tf.Graph(), Preprocessor(manifest).example_spec.features
    shapes = task.initial_weights()
    with graph.as_default():
        placeholder = tf.compat.v1.placeholder
        weights = trees.map_leaves(lambda x: placeholder(x.dtype, x.shape), shapes)
        features = {name: placeholder(x.dtype, [1, *x.shape]) for name, x in specs.items()}
        places = {
            places_key(path, name): placeholder(tf.int32, features[name].shape)
            for path, table in task.tables.items()
            for name in features.keys() & table.features
        }
        outputs = tf.nest.flatten(task.outputs(weights, features | places))
    reached = _sources(outputs)
    found = {name for name, x in features.items() if x.op in reached}
    widths = set() if manifest.label else {x.shape[-1] for x in outputs if x.shape.rank > 1}
    return found.union(*(table.features for table in task.tables.values() if table.rows in widths))


def _sources(tensors: list[Any]) -> set[tf.Operation]:
    reached, waiting = set(), [x.op for x in tensors]
    while waiting:
        op = waiting.pop()
        if op not in reached and op.type not in _BLIND_TO_VALUES and not _finds_padding(op):
            reached.add(op)
            waiting += [x.op for x in op.inputs]
    return reached


def _finds_padding(op: tf.Operation) -> bool:
    """Whether it compares ids with a reserved one, which is the same in every vocabulary."""
    if op.type not in ("Equal", "NotEqual"):
        return False
    ids, other = op.inputs[0].op, tf.get_static_value(op.inputs[1])
    while ids.type in _KEEPING_VALUES:
        ids = ids.inputs[0].op
    return ids.type == "Placeholder" and other is not None and bool((other < FIRST_KNOWN_ID).all())
