"""Says what an encoder is, and holds the steps that several share."""

import dataclasses
import math
from collections.abc import Hashable, Sequence
from typing import Any, Self

import numpy as np

from pipeline.encoders.ops import NUMPY, Lookup, Ops
from pipeline.encoders.parsing import BYTES, Stored
from pipeline.prepared.manifest import Outliers, Overall, Statistics

#: `MISSING_ID` also pads a list, so that a list and a single value can share a table of vectors.
UNKNOWN_ID, MISSING_ID, FIRST_KNOWN_ID = 0, 1, 2
#: For a dynamic table: the key of a missing value, of padding, and of a free row.
NO_KEY = -(2**63)
#: Above this many ids, a one-hot vector costs more than it is worth.
MAX_ONE_HOT = 256


@dataclasses.dataclass(frozen=True, init=False)
class ArraySpec:
    """Holds an array's shape and type. It is no tuple, so that a tree takes it as a leaf."""

    shape: tuple[int, ...]
    dtype: np.dtype

    def __init__(self, shape: Any, dtype: Any) -> None:
        object.__setattr__(self, "shape", tuple(shape))
        object.__setattr__(self, "dtype", np.dtype(dtype))

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize


class Encoder:
    """Maps a batch of values, parsed as `stored`, to a batch of arrays like `spec`.

    Attributes:
        table: The lookup table that it uses, which a saved graph must carry.
        takes_float64: Whether it needs its numbers exact, in place of the stored float32.
        kind: What it must have in common with others of its class to be in a group with them, or
            None if it is always alone.
    """

    stored = Stored(BYTES)
    spec: ArraySpec
    table: Lookup | None = None
    takes_float64 = False
    kind: Hashable = None

    def __call__(self, values: Any, ops: Ops = NUMPY) -> Any:
        raise NotImplementedError

    def describe(self) -> dict[str, Any]:
        """Says what it applies, for a program that must do the same, and nothing else of train."""
        raise NotImplementedError

    @classmethod
    def for_group(cls, members: Sequence[Any]) -> "Encoder":
        """Returns an encoder for a matrix that has a column for each of these encoders of a kind.

        It gives a matrix with all that they would give, side by side.
        """
        raise NotImplementedError


class IdEncoder(Encoder):
    """Gives ids below `size`, or the int64 keys by which a dynamic table finds them."""

    size: int


class ListEncoder(IdEncoder):
    """Gives the ids of the first `max_length` items of a list or a text, and then `padding`."""

    padding: int = MISSING_ID

    def __call__(self, values: Any, ops: Ops = NUMPY) -> Any:
        return ops.pad(self.ids(values, ops), self.padding, self.spec.shape[0])

    def ids(self, values: Any, ops: Ops = NUMPY) -> Any:
        """Returns the ids of all the items, as ragged rows."""
        raise NotImplementedError


def exact(rounded: Any, packed: Any, ops: Ops) -> Any:
    """Returns float64 numbers from their `packed` bytes, or where a record has none, `rounded`."""
    shape = tuple(rounded.shape[len(packed.shape) :])
    is_lacking = ops.is_empty(packed)[(..., *[None] * len(shape))]
    unpacked = ops.decode_raw(packed, np.float64, shape)
    return ops.where(is_lacking, ops.cast(rounded, np.float64), unpacked)


def scale_of(statistics: Statistics) -> float:
    return statistics.std or 1.0


@dataclasses.dataclass(frozen=True)
class Scaler:
    """Standardizes a number, or each component of a vector, and replaces outliers."""

    mean: float | list[float]
    std: float | list[float]
    outliers: Outliers | None = None
    overall: Overall | None = None

    @classmethod
    def of(
        cls, by: Statistics, outliers: Outliers | None = None, overall: Overall | None = None
    ) -> Self:
        return cls(by.mean, scale_of(by), outliers, overall)

    @classmethod
    def side_by_side(cls, scalers: Sequence[Any]) -> Self:
        """Joins the scalers of single numbers, which differ in nothing but their statistics."""
        outliers, overall = scalers[0].outliers, scalers[0].overall
        if outliers:
            bounds = {key: [getattr(x.outliers, key)[0] for x in scalers] for key, _ in outliers}
            outliers = Outliers(**bounds)
        if overall:
            overall = Overall(
                components=list(range(len(scalers))),
                mean=[each.overall.mean[0] for each in scalers],
                std=[each.overall.std[0] for each in scalers],
                limit=overall.limit,
            )
        return cls([x.mean for x in scalers], [x.std for x in scalers], outliers, overall)

    def __call__(self, values: Any, ops: Ops) -> Any:
        """Maps a column for each component to the same, followed by any columns of `overall`."""
        # In float64, because a timestamp's spread can vanish in float32 beside its size.
        values = ops.cast(values, np.float64)
        scaled = (values - _wide(self.mean)) / _wide(self.std)
        if bounds := self.outliers:
            inside = ops.where(scaled < _wide(bounds.below), _wide(bounds.low), scaled)
            scaled = ops.where(scaled > _wide(bounds.above), _wide(bounds.high), inside)
        if by := self.overall:
            again = (ops.take_columns(values, by.components) - _wide(by.mean)) / _wide(by.std)
            scaled = ops.join_columns([scaled, ops.clip(again, -by.limit, by.limit)])
        return ops.cast(scaled, np.float32)

    def describe(self) -> dict[str, Any]:
        scaling: dict[str, Any] = {"mean": self.mean, "std": self.std}
        if self.outliers:
            is_vector = isinstance(self.mean, list)
            scaling["outliers"] = {key: z if is_vector else z[0] for key, z in self.outliers}
        if self.overall:
            scaling["overall"] = self.overall.model_dump()
        return scaling


def _wide(numbers: float | list[float]) -> np.ndarray:
    return np.array(numbers, np.float64)


def with_gaps(rows: Any, missing: Any, ops: Ops, *, flag: bool) -> Any:
    """Zeroes the rows that are `missing`, and with `flag` adds a column that says which."""
    rows = ops.where(missing[:, None], 0.0, rows)
    return ops.join_columns([rows, ops.cast(missing[:, None], np.float32)]) if flag else rows
