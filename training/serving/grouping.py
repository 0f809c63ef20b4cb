"""Calls a model on groups of rows of like length, so that one long list does not pad all others."""

from collections.abc import Callable, Mapping
from typing import Any

import tensorflow as tf

from pipeline.encoders.base import ListEncoder

#: A group holds about so many ids, padding included.
_GROUP_IDS = 1 << 18

Features = Mapping[str, tf.Tensor]


def call_by_length(
    model: Callable[[Features], tf.Tensor], features: Features, lists: Mapping[str, ListEncoder]
) -> tf.Tensor:
    """Returns `model(features)`, in time and memory that grow with the items of the lists.

    Args:
        lists: The run's encoders of the features that may be wider than they were in training.
    """
    lists = {name: e for name, e in lists.items() if features[name].shape[1] != e.spec.shape[0]}
    if not lists:
        return model(features)
    lengths = {name: _lengths(features[name], encoder) for name, encoder in lists.items()}
    totals = tf.add_n(list(lengths.values()))
    order, shapes = tf.argsort(totals, direction="DESCENDING"), []

    def next_group(start: tf.Tensor, outputs: tf.TensorArray) -> tuple[Any, ...]:
        longest = tf.maximum(tf.reduce_max(tf.gather(totals, order[start : start + 1])), 1)
        end = start + tf.maximum(_GROUP_IDS // longest, 1)
        rows, group = order[start:end], dict(features)
        for name, each in lengths.items():
            group[name] = group[name][:, : tf.maximum(tf.reduce_max(tf.gather(each, rows)), 1)]
        output = model({name: tf.gather(values, rows) for name, values in group.items()})
        shapes.append(output.shape)
        return end, outputs.write(outputs.size(), output)

    first = tf.constant(0), tf.TensorArray(tf.float32, 0, dynamic_size=True, infer_shape=False)
    count = tf.maximum(tf.size(order), 1)  # An empty batch is one group too.
    outputs = tf.while_loop(lambda start, _: start < count, next_group, first)[1].concat()
    outputs = tf.gather(outputs, tf.math.invert_permutation(order))
    return tf.ensure_shape(outputs, [None, *shapes[0][1:]])


def _lengths(ids: tf.Tensor, encoder: ListEncoder) -> tf.Tensor:
    return tf.math.count_nonzero(tf.not_equal(ids, encoder.padding), axis=1, dtype=tf.int32)
