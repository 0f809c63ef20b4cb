"""Parameter servers hold a table in shards, which are read and written by rows."""

import contextlib
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from models.backend import RowVariable

#: gRPC takes no message of 2 GiB.
_PART_BYTES = 64 << 20


class ShardedRows(RowVariable):
    """Deals rows to `devices` in turn, so that each gets its share of the commonest ids.

    Args:
        reaching: Surrounds what this process does on the devices outside a step.
    """

    def __init__(
        self,
        value: Any,
        devices: Sequence[str],
        reaching: Callable[[], contextlib.AbstractContextManager[None]] = contextlib.nullcontext,
    ) -> None:
        self.shape, self.dtype = tf.TensorShape(value.shape), tf.as_dtype(value.dtype)
        self._reaching = reaching
        self.shards: list[RowVariable] = []
        for number, device in enumerate(devices):
            shape = [len(range(number, self.shape[0], len(devices))), *self.shape[1:]]
            with reaching(), tf.device(device):
                self.shards.append(RowVariable(tf.Variable(tf.zeros(shape, self.dtype), False)))
        self.assign(value)

    def gather(self, ids: tf.Tensor) -> tf.Tensor:
        flat = tf.reshape(ids, [-1])
        dealt = list(self._dealt(flat, tf.range(tf.size(flat))))
        parts = [shard.gather(own) for shard, own, _ in dealt]
        rows = tf.dynamic_stitch([places for _, _, places in dealt], parts)
        rows = tf.reshape(rows, [*tf.unstack(tf.shape(ids)), *self.shape[1:]])
        return tf.ensure_shape(rows, [*ids.shape, *self.shape[1:]])

    def write(self, ids: tf.Tensor, rows: tf.Tensor) -> None:
        for shard, own, some in self._dealt(ids, rows):
            shard.write(own, some)

    def add(self, ids: tf.Tensor, rows: tf.Tensor) -> None:
        for shard, own, some in self._dealt(ids, rows):
            shard.add(own, some)

    def assign(self, value: Any) -> None:
        if value is not self:
            whole = np.asarray(value)
            with self._reaching():
                for ids in self._parts():
                    self.write(tf.constant(ids), whole[ids])

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        whole = np.empty(self.shape, dtype or self.dtype.as_numpy_dtype)
        with self._reaching():
            for ids in self._parts():
                whole[ids] = self.gather(tf.constant(ids))
        return whole

    def __tf_tensor__(self, dtype: Any = None, name: str | None = None) -> tf.Tensor:
        return tf.constant(np.asarray(self))

    def _dealt(
        self, ids: tf.Tensor, values: Any
    ) -> Iterator[tuple[RowVariable, tf.Tensor, tf.Tensor]]:
        """Returns each shard, its own numbers for the ids that it holds, and their `values`."""
        count = len(self.shards)
        parts = (tf.dynamic_partition(x, ids % count, count) for x in (ids // count, values))
        return zip(self.shards, *parts, strict=True)

    def _parts(self) -> Iterator[np.ndarray]:
        size = max(_PART_BYTES // (math.prod(self.shape[1:]) * self.dtype.size), 1)
        for start in range(0, self.shape[0], size):
            yield np.arange(start, min(start + size, self.shape[0]), dtype=np.int32)
