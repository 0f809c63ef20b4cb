"""Encodes a text or a list for a trained model, whose rows may be longer than the dataset's."""

from typing import Any

from pipeline.encoders.base import Encoder, ListEncoder
from pipeline.encoders.ops import NUMPY, Ops


class ServedList(Encoder):
    """Makes a batch wider than `max_length` if a row needs that, up to `limit` ids.

    Attributes:
        is_fixed: Whether every batch has the width of `spec`.
    """

    def __init__(self, encoder: ListEncoder, limit: int) -> None:
        self._encoder, self._limit = encoder, limit
        self.stored, self.spec, self.table = encoder.stored, encoder.spec, encoder.table
        self.is_fixed = limit == self.spec.shape[0]

    def __call__(self, values: Any, ops: Ops = NUMPY) -> Any:
        if self.is_fixed:
            return self._encoder(values, ops)
        ids = self._encoder.ids(values, ops)
        width = ops.clip(ops.longest(ids), self.spec.shape[0], self._limit)
        return ops.pad(ids, self._encoder.padding, width)

    def is_truncated(self, values: Any, ops: Ops = NUMPY) -> Any:
        return self._encoder.ids(values, ops).row_lengths() > self._limit

    def describe(self) -> dict[str, Any]:
        return self._encoder.describe() | ({} if self.is_fixed else {"longest_list": self._limit})
