"""Makes one vector of a list's vectors."""

from typing import Any, Literal

from keras import layers, ops

from pipeline.encoders.base import MISSING_ID

Combiner = Literal["sum", "mean", "sqrtn"]
_POWERS = {"sum": 0.0, "mean": 1.0, "sqrtn": 0.5}


class Pooling(layers.Layer):
    """Divides a list's sum by 1, its length or the root of that. Padding counts for nothing.

    An empty list gives zeros. A sum grows with the list and a mean fades, while `sqrtn` keeps the
    size of a single vector.
    """

    def __init__(self, combiner: Combiner = "sqrtn", **options: Any) -> None:
        super().__init__(**options)
        self._power = _POWERS[combiner]

    def call(self, vectors: Any, ids: Any) -> Any:
        present = ops.cast(ops.not_equal(ids, MISSING_ID), "float32")
        count = ops.maximum(ops.sum(present, axis=-1, keepdims=True), 1.0)
        weights = present / ops.power(count, self._power)
        return ops.sum(vectors * ops.cast(ops.expand_dims(weights, -1), vectors.dtype), axis=-2)


class Bag(Pooling):
    """Pools the vectors that a table gave for a list, so it takes a list of any length."""
