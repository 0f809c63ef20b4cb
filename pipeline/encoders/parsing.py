"""Parses serialized tf.train.Examples into columns, as `tf.io.parse_example` does.

ptars cuts the records into their entries, one for each cell, and then parses each distinct entry
once. One scatter puts all cells in their places, so no column costs a pass over the others.
"""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pipeline.errors import InputError
from pipeline.prepared import example_proto

#: The type of stored text and pixels, of which a column is an Arrow array.
BYTES = object
#: What stands for a missing value once a record is parsed, by the name of its type.
MISSING: Mapping[str, Any] = {
    "object": b"",
    "float32": math.nan,
    "float64": math.nan,
    "int64": -(2**63),
}
#: The types of a tf.train.Feature's three lists, in their order there.
_KINDS = (BYTES, np.float32, np.int64)


@dataclasses.dataclass(frozen=True)
class Stored:
    """Describes how a record holds a column.

    Attributes:
        dtype: `BYTES`, `np.float32` or `np.int64`.
        shape: The shape of one example's values, or None for a list of any length.
        default: The number for a record that lacks the column, if it is not the `MISSING` one.
    """

    dtype: type
    shape: tuple[int, ...] | None = ()
    default: float | None = None

    @property
    def fill(self) -> Any:
        return MISSING[np.dtype(self.dtype).name] if self.default is None else self.default


@dataclasses.dataclass(frozen=True)
class Ragged:
    """Holds rows of different lengths end to end. Its methods are those of `tf.RaggedTensor`."""

    values: Any
    lengths: np.ndarray

    @classmethod
    def from_arrow(cls, lists: pa.Array) -> Self:
        """A null is an empty row."""
        items = lists.flatten()
        values = items.to_numpy() if pa.types.is_primitive(items.type) else items
        return cls(values, pc.list_value_length(lists).fill_null(0).to_numpy())

    def with_values(self, values: Any) -> Self:
        return dataclasses.replace(self, values=values)

    def row_lengths(self) -> np.ndarray:
        return self.lengths

    def places(self) -> np.ndarray:
        """Returns each value's place in its row."""
        starts = np.cumsum(self.lengths) - self.lengths
        return np.arange(len(self.values)) - np.repeat(starts, self.lengths)


class Parser:
    """Parses the `columns` of records, and passes over their other entries."""

    def __init__(self, columns: Mapping[str, Stored]) -> None:
        self._columns = columns
        self._names = pa.array(columns, pa.string())
        self._kinds = np.array([_KINDS.index(each.dtype) for each in columns.values()], int)
        sizes = (-1 if each.shape is None else math.prod(each.shape) for each in columns.values())
        self._sizes = np.fromiter(sizes, int)

    def __call__(self, records: Sequence[bytes]) -> dict[str, Any]:
        """Returns numbers as NumPy arrays, bytes as Arrow arrays, and lists as `Ragged`."""
        rows, codes, keys, features = _entries(records)
        columns = pc.index_in(keys, self._names).fill_null(-1).to_numpy()
        lists = [kind.flatten()[0] for kind in features.flatten()]
        counts = np.stack([pc.list_value_length(each).fill_null(0).to_numpy() for each in lists])
        self._check(columns, counts)
        # The last entry is empty, and stands for every cell that a record lacks. The last row
        # takes the cells of columns that nobody asked for.
        cells = np.full((len(self._columns) + 1, len(records)), len(keys) - 1, np.int32)
        cells[columns[codes], rows] = codes
        firsts = list(map(_first_items, lists, counts, _KINDS))
        parsed = {}
        for (name, stored), kind, picks in zip(
            self._columns.items(), self._kinds.tolist(), cells, strict=False
        ):
            if stored.shape == () and stored.default is None:
                parsed[name] = firsts[kind].take(picks)
            else:
                ragged = Ragged.from_arrow(lists[kind].take(picks))
                parsed[name] = ragged if stored.shape is None else _dense(ragged, stored)
        return parsed

    def _check(self, columns: np.ndarray, counts: np.ndarray) -> None:
        """Refuses an entry with values of another type or number than its column's."""
        totals = counts.sum(axis=0)
        entries = np.flatnonzero((columns >= 0) & (totals > 0))
        columns, totals = columns[entries], totals[entries]
        sizes = self._sizes[columns]
        is_wrong = counts[self._kinds[columns], entries] != totals
        for column in columns[is_wrong | (sizes >= 0) & (sizes != totals)][:1]:
            raise InputError(
                f"A record holds '{self._names[column]}' with another type or length than the "
                "manifest says. Read only the files that were prepared with it."
            )


def _entries(records: Sequence[bytes]) -> tuple[np.ndarray, np.ndarray, pa.Array, pa.Array]:
    """Returns each cell's row and entry, and the keys and features of the distinct entries."""
    try:
        cut = example_proto.converter("CutExample").array_to_record_batch
        parts = cut(pa.array(records, pa.binary()))["features"]
        entries = parts.flatten().field("feature")
        cells = entries.flatten().dictionary_encode()
        distinct = pa.concat_arrays([cells.dictionary, pa.array([b""])])
        keys, features = example_proto.converter("Entry").array_to_record_batch(distinct).columns
    except ValueError as error:
        raise InputError(f"A record is not a tf.train.Example: {error}.") from None
    rows = np.repeat(parts.value_parent_indices().to_numpy(), np.diff(entries.offsets))
    return rows, cells.indices.to_numpy(), keys, features


def _first_items(lists: pa.ListArray, counts: np.ndarray, dtype: type) -> Any:
    """Returns each list's first item, or the `MISSING` value if it has none."""
    places = np.where(counts > 0, lists.offsets.to_numpy()[:-1], len(lists.values))
    missing = pa.array([Stored(dtype).fill], lists.type.value_type)
    items = pa.concat_arrays([lists.values, missing]).take(places)
    return items if dtype is BYTES else items.to_numpy()


def _dense(ragged: Ragged, stored: Stored) -> np.ndarray:
    shape = stored.shape or ()
    dense: np.ndarray = np.full((len(ragged.lengths), *shape), stored.fill, stored.dtype)
    dense[ragged.lengths > 0] = ragged.values.reshape(-1, *shape)
    return dense
