"""Stores what each client keeps between rounds: in memory within a budget, on disk beyond it."""

import hashlib
import json
import os
import struct
import tempfile
from collections.abc import Callable, Iterator
from typing import IO, NamedTuple

import numpy as np

from pipeline.errors import InputError

_HEADER = struct.Struct("<QQ")
_HASHED = "\0sha256 "
_ENTRY_BYTES = 120  # What Python spends on one vector, beside its values.
_LARGE_BYTES = 1 << 16
_Content = bytes | memoryview


class _Slot(NamedTuple):
    """A vector of `length` bytes lies at `offset` in the file, and may grow to `capacity`."""

    offset: int
    length: int
    capacity: int


class Memories:
    """Maps each client to a float32 vector. One that never took part has `initial`, at no cost.

    Attributes:
        hides_ids: Whether clients go by a hash of their ids, so that no checkpoint quotes one.
    """

    hides_ids = False

    def __init__(self, initial: np.ndarray, budget_bytes: int) -> None:
        self.initial, self._budget = initial, budget_bytes
        self._spill: IO[bytes] | None = None
        self.forget()

    def close(self) -> None:
        if self._spill:
            self._spill.close()

    def __getitem__(self, client_id: str) -> np.ndarray:
        entry = self._held.get(self._name(client_id))
        return self.initial if entry is None else np.frombuffer(self._read(entry), np.float32)

    def __setitem__(self, client_id: str, vector: np.ndarray) -> None:
        """Takes over a large vector that is no part of another, as a copy shows in a fast round."""
        if vector.base is not None or vector.nbytes < _LARGE_BYTES:
            self._write(client_id, vector.tobytes())
            return
        vector.flags.writeable = False
        self._write(client_id, vector.view(np.uint8).data)

    def dump(self) -> Iterator[bytes]:
        """Yields the sizes of `initial` and of a JSON map of lengths by id, it, and the vectors."""
        # Sorted, as they came in the order in which the threads happened to finish.
        held = {id: self._held[id] for id in sorted(self._held)}
        lengths = {id: x.length if isinstance(x, _Slot) else len(x) for id, x in held.items()}
        listed = json.dumps(lengths).encode()
        yield _HEADER.pack(self.initial.size, len(listed)) + listed
        yield from (bytes(self._read(each)) for each in held.values())

    def load(self, read: Callable[[int], bytes]) -> None:
        size, length = _HEADER.unpack(read(_HEADER.size))
        if size != self.initial.size:
            raise InputError(
                f"The checkpoint holds {size:,} numbers for each client, and the algorithm and "
                f"aggregators now keep {self.initial.size:,}. Undo the change to them, or pass "
                "--overwrite."
            )
        self.forget()
        for client_id, count in json.loads(read(length)).items():
            self._write(client_id, read(count))

    def _name(self, client_id: str) -> str:
        if not self.hides_ids or client_id.startswith(_HASHED):
            return client_id
        return _HASHED + hashlib.sha256(client_id.encode()).hexdigest()[:32]

    def forget(self) -> None:
        self._held: dict[str, _Content | _Slot] = {}
        self._free, self._end = self._budget, 0

    def _read(self, entry: _Content | _Slot) -> _Content:
        if not isinstance(entry, _Slot):
            return entry
        assert self._spill is not None
        # Threads read side by side, so there is no shared position to seek.
        return os.pread(self._spill.fileno(), entry.length, entry.offset)

    def _write(self, client_id: str, content: _Content) -> None:
        client_id = self._name(client_id)
        old, length = self._held.get(client_id), len(content)
        if isinstance(old, _Content):
            self._free += len(old) + _ENTRY_BYTES
        if not isinstance(old, _Slot) and length + _ENTRY_BYTES <= self._free:
            self._free -= length + _ENTRY_BYTES
            self._held[client_id] = content
            return
        if not isinstance(old, _Slot) or length > old.capacity:
            # Doubling keeps what a growing vector leaves behind below what it takes.
            old = _Slot(self._end, length, 2 * length if isinstance(old, _Slot) else length)
            self._end += old.capacity
        # It has no name, so not even a killed run leaves it behind.
        self._spill = self._spill or tempfile.TemporaryFile()  # noqa: SIM115
        self._spill.seek(old.offset)
        self._spill.write(content)
        self._spill.flush()
        self._held[client_id] = old._replace(length=length)
