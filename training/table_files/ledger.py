"""Records where each row of a table came from, to count matches and to refuse a repeated key."""

import logging
from collections.abc import Sequence
from typing import Any

import numpy as np

from pipeline.errors import InputError
from training.table_files import chunks
from training.table_files.keys import ABSENT, Keys

log = logging.getLogger("fedbeam")


class Ledger:
    """Records each row's source, in 12 bytes a row, however many keys the files hold."""

    def __init__(self, paths: Sequence[str], rows: int) -> None:
        self._paths, self._numbers = paths, {path: number for number, path in enumerate(paths)}
        self._file, self._place = np.full(rows, ABSENT, np.int32), np.zeros(rows, np.int64)
        self._read, self._matched = dict.fromkeys(paths, 0), dict.fromkeys(paths, 0)
        self._units: dict[str, str] = {}
        #: For each file that has keys: its first, or None once any has matched.
        self._unmatched: dict[str, str | None] = {}

    def enter(self, chunk: chunks.RowChunk, rows: np.ndarray) -> None:
        path, matched = chunk.path, np.flatnonzero(rows != ABSENT)
        self._units[path] = chunk.unit
        firsts = matched[np.unique(rows[matched], return_index=True)[1]]
        new = firsts[self._file[rows[firsts]] == ABSENT]
        self._file[rows[new]], self._place[rows[new]] = self._numbers[path], chunk.places[new]
        for at in np.setdiff1d(matched, new, assume_unique=True)[:1]:
            other = self._paths[self._file[rows[at]]]
            raise InputError(
                f"{chunk.place(at)}: {chunk.name(at)} already has a vector, from {other}, "
                f"{self._units[other]} {self._place[rows[at]]}. Keep one of the two."
            )
        self._read[path] += len(rows)
        self._matched[path] += len(matched)
        if chunk.kind not in (chunks.UNKNOWN, chunks.MISSING):
            first = self._unmatched.get(path, f"{chunk.name(0)} on {chunk.unit} {chunk.places[0]}")
            self._unmatched[path] = None if len(matched) else first

    def check_matches(self, shards: Sequence[str], keys: Keys) -> None:
        """Refuses files with no match. One shard of several may have none, as the rarest words."""
        keyed = {path: self._unmatched[path] for path in shards if path in self._unmatched}
        unmatched = {path: first for path, first in keyed.items() if first}
        if not keyed:
            raise InputError(f"{shards[0]} holds no keys. Check the file.")
        if len(unmatched) == len(keyed):
            path, first = next(iter(unmatched.items()))
            ours = keys.of(keys.live()[keys.first :][:3])["key"].to_pylist()
            raise InputError(
                f"{path}: no key is among the table's. The file has {first}, and the table has "
                f"{', '.join(repr(key[:60]) for key in ours) or 'none'}. Spell the keys as the "
                "data does, or choose the file of this feature."
            )
        if unmatched:
            more = f" and {len(unmatched) - 1:,} more files" if len(unmatched) > 1 else ""
            log.warning("No key of %s%s is among the table's.", min(unmatched), more)

    def summary(self) -> dict[str, Any]:
        read, matched = self._read, self._matched
        return {
            "rows": len(self._file),
            "read": sum(read.values()),
            "matched": sum(matched.values()),
            "files": {path: {"read": read[path], "matched": matched[path]} for path in read},
        }
