"""Finds clients in the grouped copy of a dataset, by id or by number."""

import bisect
import itertools
import posixpath
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from pipeline.errors import InputError
from pipeline.prepared import dataset, indexes
from pipeline.prepared.manifest import Manifest


class Client(NamedTuple):
    """Says where a client's records lie. `key` is a 64-bit hash of its id."""

    id: str
    key: int
    path: str
    offset: int
    size: int
    examples: int

    def records(self) -> Iterator[list[bytes]]:
        """Yields its serialized examples a few MiB at a time, as they may not fit in memory."""
        return dataset.read_records(self.path, self.offset, self.size)


class _Group(NamedTuple):
    path: str
    ids: pa.Array
    keys: np.ndarray
    offsets: np.ndarray
    sizes: np.ndarray
    examples: np.ndarray

    def client(self, row: int) -> Client:
        place = self.offsets.item(row), self.sizes.item(row), self.examples.item(row)
        return Client(self.ids[row].as_py(), self.keys.item(row), self.path, *place)


class Clients:
    """Holds the clients of one split, as a sequence. Each index file is read when first needed."""

    def __init__(self, data: str, manifest: Manifest, split: str) -> None:
        self._data, self._split = data, split
        self._entries = dataset.split_of(manifest, split).client_groups
        sizes = (entry.clients if entry else 0 for entry in self._entries)
        self._starts = [0, *itertools.accumulate(sizes)]
        self._groups: dict[int, _Group] = {}

    def __len__(self) -> int:
        return self._starts[-1]

    def __getitem__(self, number: int) -> Client:
        number = range(len(self))[number]
        group = bisect.bisect_right(self._starts, number) - 1
        return self._group(group).client(number - self._starts[group])

    def __iter__(self) -> Iterator[Client]:
        return (self[number] for number in range(len(self)))

    def find(self, client_id: str) -> Client:
        if client := self.get(client_id):
            return client
        raise InputError(f"The {self._split} split of {self._data} has no client '{client_id}'.")

    def get(self, client_id: str) -> Client | None:
        keys = indexes.client_keys([client_id])
        number = int(indexes.group_of(keys, len(self._entries))[0])
        if self._entries and self._entries[number]:
            group = self._group(number)
            first, last = (group.keys.searchsorted(keys[0], side) for side in ("left", "right"))
            for row in range(first, last):
                if group.ids[row].as_py() == client_id:
                    return group.client(row)
        return None

    def most_examples(self) -> int:
        """Returns the size of the largest client, for which it reads every index."""
        filled = (number for number, entry in enumerate(self._entries) if entry)
        return max((int(self._group(number).examples.max()) for number in filled), default=0)

    def _group(self, number: int) -> _Group:
        if number not in self._groups:
            entry = self._entries[number]
            assert entry is not None
            index = dataset.read_index(posixpath.join(self._data, entry.index))
            numbers = (index[name].to_numpy() for name in ("key", "offset", "size", "examples"))
            path = posixpath.join(self._data, entry.file)
            self._groups[number] = _Group(path, index["id"].combine_chunks(), *numbers)
        return self._groups[number]
