"""Decodes serialized tf.train.Examples into Arrow lists, a whole feature at a time.

Example  { Features features = 1 }
Features { repeated Entry { string key = 1; Feature value = 2 } feature = 1 }
Feature  { oneof { BytesList = 1; FloatList = 2; Int64List = 3 } }, each { repeated value = 1 }
"""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from pipeline.sources.base import MAX_COLUMNS
from pipeline.sources.cells import Group
from pipeline.sources.tfrecord import wire
from pipeline.sources.tfrecord.wire import DELIMITED, FIXED32, VARINT, Ranges

_BYTES, _FLOATS, _INTEGERS = 1, 2, 3
#: Numbers are as a rule packed into one field, but may each have their own.
_WIRE_TYPES = {_BYTES: [DELIMITED], _FLOATS: [DELIMITED, FIXED32], _INTEGERS: [DELIMITED, VARINT]}
_MALFORMED = f"is not a tf.train.Example, or has a list of more than {wire.MAX_FIELDS:,} strings"


class Examples:
    """The records at the given places in `data`.

    Attributes:
        faults: Why a record is unreadable, by its row. Reading a feature may add to them.
    """

    def __init__(self, data: bytes, starts: np.ndarray, ends: np.ndarray) -> None:
        self._data = np.frombuffer(data, np.uint8)
        self.faults: dict[int, str] = {}
        records = Ranges(np.arange(len(starts)), starts, ends)
        features = self._within(records, DELIMITED)
        # Any other protobuf would pass for an example in which every feature is missing.
        self._blame(np.setdiff1d(np.flatnonzero(starts < ends), features.owners))
        entries = self._within(features, DELIMITED)
        for row in np.flatnonzero(np.bincount(entries.owners) > MAX_COLUMNS).tolist():
            self.faults[row] = f"has more than the limit of {MAX_COLUMNS:,} features"

        parts = self._fields(entries)
        keys, self._values = _last(parts.of(1, DELIMITED)), _last(parts.of(2, DELIMITED))
        names = self._strings(keys).dictionary_encode()
        self.names = [name.decode(errors="replace") for name in names.dictionary.to_pylist()]
        codes = np.full(len(entries.owners), -1)
        codes[keys.owners] = names.indices.to_numpy()
        # Sorted by name, a feature's entries are one slice, however many features there are.
        codes = codes[self._values.owners]
        order = np.argsort(codes, kind="stable")
        self._values = self._values._replace(owners=entries.owners[self._values.owners]).take(order)
        edges = np.searchsorted(codes[order], np.arange(len(self.names) + 1))
        self._places = {name: edges[code : code + 2] for code, name in enumerate(self.names)}

    def feature(self, name: str) -> Iterator[Group]:
        """The rows that have a feature, and their lists: one group for each type of list."""
        values = _last(self._values.take(np.arange(*self._places.get(name, (0, 0)))))
        found = self._fields(values)
        is_list = np.isin(found.tags, [kind << 3 | DELIMITED for kind in _WIRE_TYPES])
        lists, kinds = found.values.take(is_list), found.tags[is_list] >> 3
        lists = lists._replace(owners=values.owners[lists.owners])
        self._blame(lists.owners[1:][np.diff(lists.owners) == 0])
        for kind, wire_types in _WIRE_TYPES.items():
            items = self._within(lists.take(kinds == kind), *wire_types)
            if len(items.owners):
                yield self._lists(kind, items)

    def _lists(self, kind: int, items: Ranges) -> Group:
        if kind == _BYTES:
            values, counts = self._strings(items), np.ones(len(items.owners), np.int64)
        else:
            sizes = items.ends - items.starts
            cut_short = sizes % 4 if kind == _FLOATS else self._data[items.ends - 1] > 0x7F
            self._blame(items.owners[cut_short > 0])
            items = items.take(cut_short == 0)
            ends = np.cumsum(items.ends - items.starts)
            raw = np.frombuffer(self._strings(items).buffers()[2], np.uint8, ends.max(initial=0))
            if kind == _FLOATS:
                values, totals = pa.array(raw.view("<f4")), ends // 4
            else:
                values = pa.array(wire.varints(raw))
                totals = np.searchsorted(np.flatnonzero(raw < 0x80), ends)
            counts = np.diff(totals, prepend=0)
        rows, firsts = np.unique(items.owners, return_index=True)
        offsets = np.append(0, np.cumsum(counts))[np.append(firsts, len(counts))]
        return rows, pa.ListArray.from_arrays(offsets.astype(np.int32), values)

    def _fields(self, messages: Ranges) -> wire.Fields:
        found = wire.fields(self._data, messages)
        self._blame(messages.owners[found.broken])
        return found

    def _within(self, messages: Ranges, *wire_types: int) -> Ranges:
        """The values of field 1 of the messages, with their messages' owners."""
        values = self._fields(messages).of(1, *wire_types)
        return values._replace(owners=messages.owners[values.owners])

    def _strings(self, ranges: Ranges) -> pa.Array:
        """Copies the ranges, by taking every other string of an array that has the gaps too."""
        offsets = np.append(np.stack([ranges.starts, ranges.ends], 1), len(self._data))
        buffers = [None, pa.py_buffer(offsets.astype(np.int32)), pa.py_buffer(self._data)]
        with_gaps = pa.Array.from_buffers(pa.binary(), len(offsets) - 1, buffers)
        return with_gaps.take(np.arange(0, len(with_gaps), 2))

    def _blame(self, rows: np.ndarray) -> None:
        for row in rows.tolist():
            self.faults.setdefault(row, _MALFORMED)


def _last(ranges: Ranges) -> Ranges:
    """Each owner's last range, which is the one that counts where a key is repeated."""
    return ranges.take(np.diff(ranges.owners, append=-1) != 0)
