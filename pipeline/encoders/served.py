"""A text or a list as a trained model gets it, where a new row may be longer than the dataset's."""

from typing import Any

import tensorflow as tf

from pipeline.encoders.base import Encoder, ListEncoder


class ServedList(Encoder):
    """Makes a batch wider than `max_length` if a row needs that, up to `limit` ids.

    Attributes:
        is_fixed: Whether every batch has the width of `spec`.
    """

    def __init__(self, encoder: ListEncoder, limit: int) -> None:
        self._encoder, self._limit = encoder, limit
        self.stored, self.spec, self.table = encoder.stored, encoder.spec, encoder.table
        self.is_fixed = limit == self.spec.shape[0]

    def __call__(self, values: Any) -> tf.Tensor:
        if self.is_fixed:
            return self._encoder(values)
        ids = self._encoder.ids(values)
        width = tf.clip_by_value(ids.bounding_shape(1), self.spec.shape[0], self._limit)
        return ids.to_tensor(self._encoder.padding, shape=tf.stack([ids.nrows(), width]))

    def is_truncated(self, values: Any) -> tf.Tensor:
        return self._encoder.ids(values).row_lengths() > self._limit

    def describe(self) -> dict[str, Any]:
        return self._encoder.describe() | ({} if self.is_fixed else {"longest_list": self._limit})
