"""Makes one vector of a list's vectors."""

from typing import Any

from keras import layers, ops

from pipeline.encoders.base import MISSING_ID


class Pooling(layers.Layer):
    """Their sum over the square root of their count, padding aside; zeros for an empty list.

    A sum grows with the list and a mean fades, while this keeps the size of a single vector.
    """

    def call(self, vectors: Any, ids: Any) -> Any:
        present = ops.cast(ops.not_equal(ids, MISSING_ID), "float32")
        weights = present * ops.rsqrt(ops.maximum(ops.sum(present, axis=1, keepdims=True), 1.0))
        return ops.sum(vectors * ops.cast(ops.expand_dims(weights, -1), vectors.dtype), axis=1)
