"""Joins a table's columns into one vector, in a few operations however many there are."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import keras
import numpy as np
from keras import layers, ops

from pipeline.encoders.layout import BY_NAME, BlockLayout
from pipeline.encoders.ops import Ops


class _KerasOps(Ops):
    """Has the operations by which a `BlockLayout` moves columns, for Keras's tensors."""

    def reshape(self, numbers: Any, shape: tuple[int, ...]) -> Any:
        return ops.reshape(numbers, shape)

    def take_columns(self, matrix: Any, columns: Sequence[int]) -> Any:
        return ops.take(matrix, np.array(columns, np.int32), axis=1)

    def join_columns(self, matrices: Sequence[Any]) -> Any:
        return ops.concatenate(matrices, axis=1)


KERAS = _KerasOps()


@dataclasses.dataclass(frozen=True, eq=False)
class Columns:
    """Lays features end to end: numbers as they are, and ids as one-hot vectors.

    Attributes:
        features: The features' names, in order.
        widths: How many of the vector's numbers each of them fills.
        is_one_hot: Whether each of them is an id.
    """

    features: np.ndarray
    widths: np.ndarray
    is_one_hot: np.ndarray

    @property
    def width(self) -> int:
        return int(self.widths.sum())

    def join(self, arrays: Mapping[str, Any], layout: BlockLayout) -> Any:
        """Returns the float32 vectors, from the features of a batch in this layout."""
        numbers, ids = self.features[~self.is_one_hot], self.features[self.is_one_hot]
        matrices = [layout.matrix(arrays, names, KERAS) for names in (numbers, ids) if len(names)]
        joined = KERAS.join_columns([ops.cast(each, "float32") for each in matrices])
        if not len(ids):
            return joined
        # An id is copied to all the places of its one-hot vector, and compared with each.
        sizes, is_id = self.widths[self.is_one_hot], np.repeat(self.is_one_hot, self.widths)
        owners, count = np.repeat(np.arange(len(ids)), sizes), np.sum(~is_id)
        sources, values = np.empty(len(is_id), int), np.zeros(len(is_id), np.float32)
        sources[~is_id], sources[is_id] = np.arange(count), count + owners
        values[is_id] = np.arange(len(owners)) - (np.cumsum(sizes) - sizes)[owners]
        spread = KERAS.take_columns(joined, sources.tolist())
        return ops.where(is_id, ops.cast(ops.equal(spread, values), "float32"), spread)


class JoinColumns(layers.Layer):
    """Joins `columns`, given a list with an input for each of them."""

    def __init__(self, columns: Columns) -> None:
        super().__init__(autocast=False)
        self.columns = columns

    def call(self, inputs: Sequence[Any]) -> Any:
        features = dict(zip(self.columns.features, inputs, strict=True))
        return ops.cast(self.columns.join(features, BY_NAME), self.compute_dtype)

    def compute_output_spec(self, inputs: Sequence[Any]) -> keras.KerasTensor:
        return keras.KerasTensor((inputs[0].shape[0], self.columns.width), self.compute_dtype)
