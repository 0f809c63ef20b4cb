"""Says which key each row of a table stands for."""

import functools
import re
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from keras import ops

from models.layers.dynamic import Sets
from pipeline.encoders import ids
from pipeline.encoders.base import FIRST_KNOWN_ID, MISSING_ID, NO_KEY, UNKNOWN_ID
from pipeline.encoders.parsing import Texts
from pipeline.errors import InputError
from training.table_files import chunks
from training.table_files.naming import Named

#: The row of a key that the table lacks.
ABSENT = -1
_HASH = re.compile("-[1-9][0-9]{0,18}")
_KEYLESS = {chunks.UNKNOWN: UNKNOWN_ID, chunks.MISSING: MISSING_ID}


class Keys:
    """Names rows by their own numbers, where nothing better is known of them.

    Attributes:
        first: The first row that has a key.
        about: The settings without which the keys would mean something else.
    """

    kind, first = chunks.ROW, 0

    def __init__(self, rows: int, **about: Any) -> None:
        self._rows, self.about = rows, about

    def __contains__(self, value: object) -> bool:
        return False

    def live(self) -> np.ndarray:
        """Returns the rows that a dump holds."""
        return np.arange(self._rows)

    def of(self, rows: np.ndarray) -> pa.Table:
        """Returns the columns `key` and `kind` for some of `live`."""
        keyless = [kind for kind, row in _KEYLESS.items() if row < self.first and row in rows]
        keyed = rows[len(keyless) :]
        keys = self._keys(keyed).cast(pa.string())
        return pa.table(
            {
                "key": pa.concat_arrays([pa.nulls(len(keyless), pa.string()), keys]),
                "kind": keyless + self._kinds(keyed),
            }
        )

    def rows(self, chunk: chunks.RowChunk) -> np.ndarray:
        """Returns the row of each of a chunk's keys, or ABSENT."""
        if chunk.kind in _KEYLESS:
            return np.full(len(chunk.keys), _KEYLESS[chunk.kind] if self.first else ABSENT)
        return self._find(chunk)

    def _keys(self, rows: np.ndarray) -> pa.Array:
        return pa.array(rows - self.first)

    def _kinds(self, rows: np.ndarray) -> list[str]:
        return [self.kind] * len(rows)

    def _find(self, chunk: chunks.RowChunk) -> np.ndarray:
        self._check_kind(chunk)
        for name in ("hash_buckets", "boundaries"):
            if chunk.about and chunk.about.get(name) != self.about.get(name):
                raise InputError(
                    f"{chunk.path} was made with {name} {chunk.about.get(name)}, and the feature "
                    f"has {self.about.get(name)}, so its {self.kind}s hold other values. Prepare "
                    "the feature as it was then."
                )
        is_number = pc.match_substring_regex(chunk.keys, r"^\d{1,18}$")
        count = self._rows - self.first
        numbers = pc.if_else(is_number, chunk.keys, str(count)).cast(pa.int64()).to_numpy()
        for at in np.flatnonzero(numbers >= count)[:1]:
            raise InputError(
                f"{chunk.place(at)}: {chunk.name(at)} is no {self.kind} of the table, whose "
                f"{self.kind}s run from 0 to {count - 1:,}. Use a file of the same feature."
            )
        return self.first + numbers

    def _check_kind(self, chunk: chunks.RowChunk) -> None:
        if chunk.kind != self.kind:
            raise InputError(
                f"{chunk.place(0)}: the key is a {chunk.kind}, and the table's rows go by "
                f"{self.kind}. Prepare the feature to suit the file: a vocabulary or `dynamic` "
                "gives a row to each value, and hash_buckets or buckets one to each bucket."
            )


class Buckets(Keys):
    kind, first = chunks.BUCKET, FIRST_KNOWN_ID


class Vocabulary(Keys):
    kind, first = chunks.VALUE, FIRST_KNOWN_ID

    def __init__(self, values: list[str]) -> None:
        super().__init__(self.first + len(values))
        self._values = values

    def __contains__(self, value: object) -> bool:
        return value in self._by_value

    @functools.cached_property
    def _by_value(self) -> dict[str, int]:
        return {value: row for row, value in enumerate(self._values, self.first)}

    @functools.cached_property
    def _by_hash(self) -> dict[int, int]:
        return {key: row for row, key in enumerate(_hashed(self._values).tolist(), self.first)}

    def _keys(self, rows: np.ndarray) -> pa.Array:
        return pa.array([self._values[row - self.first] for row in rows], pa.string())

    def _find(self, chunk: chunks.RowChunk) -> np.ndarray:
        if chunk.kind == chunks.HASH:
            return np.array([self._by_hash.get(key, ABSENT) for key in _hashes(chunk).tolist()])
        self._check_kind(chunk)
        return np.array([self._by_value.get(key, ABSENT) for key in chunk.keys.to_pylist()])


class Directory(Keys):
    """Holds a dynamic table's keys. It gives a row to each key asked for, and so changes `held`."""

    kind, first = chunks.VALUE, FIRST_KNOWN_ID

    def __init__(self, held: np.ndarray, sets: Sets) -> None:
        super().__init__(len(held))
        self.held, self._sets = held, sets

    def live(self) -> np.ndarray:
        # Workers that raced may have given a key two rows, of which lookups find the later.
        taken = np.flatnonzero(self.held != NO_KEY)[::-1]
        latest = taken[np.unique(self.held[taken], return_index=True)[1]]
        return np.concatenate([np.arange(self.first), np.sort(latest)])

    def _keys(self, rows: np.ndarray) -> pa.Array:
        return pa.array(self.held[rows])

    def _kinds(self, rows: np.ndarray) -> list[str]:
        return [chunks.HASH if key < 0 else chunks.VALUE for key in self.held[rows].tolist()]

    def _find(self, chunk: chunks.RowChunk) -> np.ndarray:
        if chunk.kind == chunks.HASH:
            given = _hashes(chunk)
        else:
            self._check_kind(chunk)
            given = _hashed(chunk.keys.to_pylist())
        keys, firsts, inverse = np.unique(given, return_index=True, return_inverse=True)
        candidates = ops.convert_to_numpy(self._sets.candidates(ops.convert_to_tensor(keys)))
        held = self.held[candidates]
        rows = np.where(held == keys[:, None], candidates, ABSENT).max(axis=1)
        rows[keys == NO_KEY] = ABSENT  # An empty value is no key.
        new = np.flatnonzero((rows == ABSENT) & (keys != NO_KEY))
        # The nth new key of a set takes its nth free row.
        new = new[np.lexsort((firsts[new], candidates[new, 0]))]
        turns = np.arange(len(new)) - np.searchsorted(candidates[new, 0], candidates[new, 0])
        is_reached = np.cumsum(held[new] == NO_KEY, axis=1, dtype=np.int16) > turns[:, None]
        for at in np.sort(firsts[new[~is_reached[:, -1]]])[:1]:
            raise InputError(
                f"{chunk.place(at)}: the table has no room for {chunk.name(at)}. Raise the "
                f"feature's `dynamic` capacity from {self._sets.capacity:,} to twice the number "
                "of keys, as each may take only some of the rows."
            )
        rows[new] = candidates[new, is_reached.argmax(axis=1)]
        self.held[rows[new]] = keys[new]
        return rows[inverse]


def keys_of(table: Named, directory: Any = None) -> Keys:
    """Returns a table's keys. `directory` is that of a dynamic table, and is copied."""
    if directory is not None:
        return Directory(np.array(directory), table.layer.sets)
    info, rows = table.info, table.layer.rows
    count = rows - FIRST_KNOWN_ID
    if info and info.hash_buckets == count:
        return Buckets(rows, hash_buckets=count)
    if info and info.boundaries is not None and len(info.boundaries) + 1 == count:
        return Buckets(rows, boundaries=info.boundaries)
    if info and info.vocabulary is not None and len(info.vocabulary) == count:
        return Vocabulary(info.vocabulary)
    return Keys(rows)


def _hashed(values: list[str]) -> np.ndarray:
    return ids.keys_of(Texts.of(values))


def _hashes(chunk: chunks.RowChunk) -> np.ndarray:
    texts = chunk.keys.to_pylist()
    for at, text in enumerate(texts):
        if not _HASH.fullmatch(text) or int(text) <= NO_KEY:
            raise InputError(
                f"{chunk.place(at)}: {chunk.name(at)} is no hash, which is a 64-bit integer below "
                "0. Keep the keys of a dump as they are."
            )
    return np.array(texts, np.int64)
