"""Parses serialized tf.train.Examples into columns, as `tf.io.parse_example` does.

ptars cuts the records into their entries, one for each cell, and then parses each distinct entry
once. One scatter puts all cells in their places, so no column costs a pass over the others.
"""

import dataclasses
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pipeline.errors import InputError
from pipeline.prepared import example_proto

#: The type of stored text and pixels, of which a column is `Texts`.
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
#: A record with one entry, which has neither key nor value.
_BLANK = b"\x0a\x02\x0a\x00"
#: What lies between an entry's key and its value, if that is a list of one float.
_BEFORE_FLOAT = b"\x12\x08\x12\x06\x0a\x04"
#: Longer values, such as images, seldom repeat.
_SHORT_BYTES = 128


@dataclasses.dataclass(frozen=True)
class Stored:
    """Describes how a record holds a column.

    Attributes:
        dtype: `BYTES`, `np.float32` or `np.int64`.
        shape: The shape of one example's values, or None for a list of any length.
        default: The number for a record that lacks the column, if it is not the `MISSING` one.
        size: The length of every value of bytes, if it is fixed, as an image's is.
    """

    dtype: type
    shape: tuple[int, ...] | None = ()
    default: float | None = None
    size: int | None = None

    @property
    def fill(self) -> Any:
        return MISSING[np.dtype(self.dtype).name] if self.default is None else self.default


@dataclasses.dataclass(frozen=True)
class Texts:
    """Holds an array of `bytes`, such as UTF-8 or pixels, as `codes` into a `pool` of objects.

    Values of a fixed `Stored.size` may lie in the pool itself, as items of NumPy's type `void`.
    """

    pool: np.ndarray
    codes: np.ndarray

    @classmethod
    def of(cls, strings: Iterable[str]) -> Self:
        pool = np.fromiter(map(str.encode, strings), object)
        return cls(pool, np.arange(len(pool)))

    @classmethod
    def from_arrow(cls, array: pa.Array) -> Self:
        pool, codes = _pooled(array)
        pool = pool if pool.type == pa.binary() else pool.cast(pa.binary())
        return cls(pool.to_numpy(zero_copy_only=False), codes)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.codes.shape

    def tolist(self) -> list[bytes]:
        """Returns the values as a flat list."""
        return self.pool.take(self.codes.ravel()).tolist()

    def unique(self) -> tuple["Texts", np.ndarray]:
        """Returns the texts without repeated codes, and each one's place among those, both flat."""
        # Unlike np.unique, this needs no sort, and no pass over a pool that all columns share.
        codes = self.codes.ravel()
        places, cells = np.empty(len(self.pool), np.intp), np.arange(len(codes))
        places[codes] = cells
        distinct = codes[places.take(codes) == cells]
        places[distinct] = cells[: len(distinct)]
        return Texts(self.pool, distinct), places.take(codes)


@dataclasses.dataclass(frozen=True)
class Ragged:
    """Holds rows of different lengths end to end. Its methods are those of `tf.RaggedTensor`."""

    values: Any
    lengths: np.ndarray

    def with_values(self, values: Any) -> Self:
        return dataclasses.replace(self, values=values)

    def row_lengths(self) -> np.ndarray:
        return self.lengths

    def row_starts(self) -> np.ndarray:
        return np.cumsum(self.lengths) - self.lengths


class RecordParser:
    """Parses the `columns` of records, and passes over their other entries.

    Args:
        members: For each of `columns` that stands for a matrix, the keys of its scalars.
    """

    def __init__(
        self, columns: Mapping[str, Stored], members: Mapping[str, Sequence[str]] | None = None
    ) -> None:
        self._columns, members = columns, members or {}
        self._places: dict[str, int | slice] = {}
        names: list[str] = []
        forms: list[Stored] = []
        for key, stored in columns.items():
            start = len(names)
            names += members.get(key, [key])
            forms += [stored] * (len(names) - start)
            self._places[key] = slice(start, len(names)) if key in members else start
        self._names = pa.array(names, pa.string())
        self._kinds = np.array([_KINDS.index(each.dtype) for each in forms], int)
        sizes = (-1 if each.shape is None else math.prod(each.shape) for each in forms)
        self._sizes = np.fromiter(sizes, int)
        self._fixed = {
            key: (_before_bytes(key, each.size), each.size)
            for key, each in columns.items()
            if each.size and key not in members
        }

    def __call__(self, records: Sequence[bytes]) -> dict[str, Any]:
        """Returns numbers as NumPy arrays, bytes as `Texts`, and lists of either as `Ragged`."""
        try:
            rows, entries = _entries([_BLANK, *records])
            whole: dict[str, Texts] = {}
            for key, (prefix, size) in self._fixed.items():
                if found := _lift_bytes(entries, rows, len(records), prefix, size):
                    entries, rows, whole[key] = found
            entries, lifted, floats = _lift_floats(entries)
            entries, codes = _pooled(entries)
            keys, features = example_proto.converter("Entry").array_to_record_batch(entries).columns
        except ValueError as error:
            raise InputError(f"A record is not a tf.train.Example: {error}.") from None
        columns = pc.index_in(keys, self._names).fill_null(-1).to_numpy()
        lists = [_Lists(features.field(n).field("value"), kind) for n, kind in enumerate(_KINDS)]
        self._check(columns, np.stack([each.lengths for each in lists]))
        # Entry 0, the blank one, stands for every cell that a record lacks. The last row takes
        # the cells of columns that nobody asked for.
        cells = np.zeros((len(self._names) + 1, 1 + len(records)), np.int32)
        places, codes = (columns.take(codes), rows), codes.copy()
        codes[lifted] = lists[_KINDS.index(np.float32)].add_singles(floats)
        cells[places] = codes
        return {
            key: lists[_KINDS.index(stored.dtype)].take(cells[self._places[key], 1:].T, stored)
            for key, stored in self._columns.items()
        } | whole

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


def _entries(records: Sequence[bytes]) -> tuple[np.ndarray, pa.BinaryArray]:
    """Returns the row of each of the records' entries, and the entries, still serialized."""
    cut = example_proto.converter("CutExample").array_to_record_batch
    parts = cut(pa.array(records, pa.binary()))["features"]
    entries = parts.values.field("feature")
    ends = entries.offsets.to_numpy()[parts.offsets.to_numpy()]
    return np.repeat(np.arange(len(records)), np.diff(ends)), entries.values


def _lift_floats(entries: pa.BinaryArray) -> tuple[pa.BinaryArray, np.ndarray, np.ndarray]:
    """Returns the entries with each single float zeroed, which entries had one, and the floats.

    Floats seldom repeat, but all of a column's zeroed entries do. A float that is written in any
    other than the usual way stays in its entry, and is parsed there.
    """
    _, offsets, content = entries.buffers()
    if not len(_BEFORE_FLOAT) + 4 <= len(content) <= _SHORT_BYTES * len(entries):
        return entries, np.zeros(0, int), np.zeros(0, np.float32)
    bounds = np.frombuffer(offsets, np.int32, len(entries) + 1)
    data = np.frombuffer(content, np.uint8).copy()
    # Such an entry is a tag, the key's length, the key, `_BEFORE_FLOAT`, and the float's 4 bytes.
    key_lengths = data.take(bounds[:-1] + 1, mode="clip")
    lifted = np.flatnonzero(bounds[1:] - bounds[:-1] - 12 == key_lengths)
    ends = bounds[1:][lifted]
    fits = _at_each_byte(data, "S6")[ends - 10] == _BEFORE_FLOAT
    fits &= data[bounds[lifted]] == _BLANK[0]
    numbers, starts = _at_each_byte(data, "<f4"), ends[fits] - 4
    floats, numbers[starts] = numbers[starts], 0
    zeroed = pa.Array.from_buffers(pa.binary(), len(entries), [None, offsets, pa.py_buffer(data)])
    return zeroed, lifted[fits], floats


def _lift_bytes(
    entries: pa.BinaryArray, rows: np.ndarray, count: int, prefix: bytes, size: int
) -> tuple[pa.BinaryArray, np.ndarray, Texts] | None:
    """Takes a column out of the entries, if each of `count` records has it in the usual form.

    Returns the other entries, their rows, and its values. Parsing would copy those several times.
    """
    _, offsets, content = entries.buffers()
    bounds = np.frombuffer(offsets, np.int32, len(entries) + 1)
    lifted = np.flatnonzero(np.diff(bounds) == len(prefix) + size)
    if not count or len(lifted) < count:
        return None
    data = np.frombuffer(content, np.uint8)
    lifted = lifted[_at_each_byte(data, f"V{len(prefix)}")[bounds[lifted]] == np.void(prefix)]
    if not np.array_equal(rows[lifted], np.arange(count) + 1):
        return None
    others = np.delete(np.arange(len(entries)), lifted)
    windows = np.lib.stride_tricks.sliding_window_view(data, size)
    values = windows[bounds[lifted] + len(prefix)].view(f"V{size}").ravel()
    return entries.take(others), rows[others], Texts(values, np.arange(count))


def _before_bytes(key: str, size: int) -> bytes:
    """Returns what precedes the value in an entry that holds one of `size` bytes."""
    entry = example_proto.message("Entry")(key=key)
    entry.value.bytes_list.value.append(bytes(size))
    return entry.SerializeToString()[:-size]


def _at_each_byte(data: np.ndarray, dtype: str) -> np.ndarray:
    return np.ndarray(len(data) - np.dtype(dtype).itemsize + 1, dtype, data.data, strides=(1,))


def _pooled(array: pa.Array) -> tuple[pa.Array, np.ndarray]:
    """Returns a pool of bytes or strings, free of any likely repeats, and each value's place."""
    if array.get_total_buffer_size() > _SHORT_BYTES * len(array):
        return array, np.arange(len(array))
    encoded = array.dictionary_encode()
    return encoded.dictionary, encoded.indices.to_numpy()


class _Lists:
    """Holds each entry's values of one type, which are none if the entry has another type."""

    def __init__(self, lists: pa.ListArray, dtype: type) -> None:
        offsets = lists.offsets.to_numpy()
        self._starts, self.lengths = offsets[:-1], offsets[1:] - offsets[:-1]
        self._pool, missing = None, Stored(dtype).fill
        if dtype is BYTES:  # Codes stand for them, and the pool's last is the missing value.
            texts = Texts.from_arrow(lists.values)
            self._pool = np.append(texts.pool, np.array([missing], object))
            self._items, missing = texts.codes, len(texts.pool)
        else:
            self._items = lists.values.to_numpy()
        self._firsts = np.full(len(lists), missing, self._items.dtype)
        filled = np.flatnonzero(self.lengths)
        self._firsts[filled] = self._items[offsets[filled]]

    def add_singles(self, numbers: np.ndarray) -> np.ndarray:
        """Adds an entry for each of some numbers, and returns the places of these entries."""
        added, count = np.arange(len(numbers), dtype=np.int32), len(self.lengths)
        self._starts = np.concatenate([self._starts, len(self._items) + added])
        self.lengths = np.concatenate([self.lengths, np.ones_like(added)])
        self._items = np.concatenate([self._items, numbers])
        self._firsts = np.concatenate([self._firsts, numbers])
        return count + added

    def take(self, entries: np.ndarray, stored: Stored) -> Any:
        """Returns the values of some entries, as a column of this description."""
        if stored.shape == () and stored.default is None:
            return self._decoded(self._firsts.take(entries))
        lengths = self.lengths.take(entries)
        values = self._items.take(ranges(self._starts.take(entries), lengths))
        if stored.shape is None:
            return Ragged(self._decoded(values), lengths)
        dense: np.ndarray = np.full((len(entries), *stored.shape), stored.fill, stored.dtype)
        dense[lengths > 0] = values.reshape(-1, *stored.shape)
        return dense

    def _decoded(self, items: np.ndarray) -> Any:
        return items if self._pool is None else Texts(self._pool, items)


def ranges(starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """Returns the ranges of these `starts` and `lengths`, end to end."""
    shifts = np.repeat(starts + lengths - np.cumsum(lengths), lengths)
    return shifts + np.arange(len(shifts))
