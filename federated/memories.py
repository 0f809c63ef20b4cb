"""What each client keeps between its rounds: in memory within a budget, and on disk beyond it."""

import json
import os
import struct
import tempfile
from collections.abc import Callable, Iterator
from typing import IO

import numpy as np

from pipeline.errors import InputError

_HEADER = struct.Struct("<QQ")
_ENTRY_BYTES = 120  # What Python spends on one vector, beside its values.


class Memories:
    """A float32 vector a client. One that has never taken part has `initial`, and costs nothing."""

    def __init__(self, initial: np.ndarray, budget_bytes: int) -> None:
        self.initial = initial
        self._capacity = budget_bytes // (initial.nbytes + _ENTRY_BYTES)
        self._places: dict[str, int] = {}
        self._held: list[bytes] = []
        self._spill: IO[bytes] | None = None

    def close(self) -> None:
        if self._spill:
            self._spill.close()

    def __getitem__(self, client_id: str) -> np.ndarray:
        place = self._places.get(client_id)
        return self.initial if place is None else np.frombuffer(self._read(place), np.float32)

    def __setitem__(self, client_id: str, vector: np.ndarray) -> None:
        self._write(client_id, vector.tobytes())

    def dump(self) -> Iterator[bytes]:
        """The lengths of a vector and of a JSON list of ids, that list, and each one's vector."""
        ids = sorted(self._places)  # Their places follow which lane happened to finish first.
        listed = json.dumps(ids).encode()
        yield _HEADER.pack(self.initial.size, len(listed)) + listed
        yield from (self._read(self._places[client_id]) for client_id in ids)

    def load(self, read: Callable[[int], bytes]) -> None:
        size, length = _HEADER.unpack(read(_HEADER.size))
        if size != self.initial.size:
            raise InputError(
                f"The checkpoint holds {size:,} numbers for each client, and the algorithm and "
                f"aggregators now keep {self.initial.size:,}. Undo the change to them, or pass "
                "--overwrite."
            )
        self._places, self._held = {}, []
        for client_id in json.loads(read(length)):
            self._write(client_id, read(self.initial.nbytes))

    def _read(self, place: int) -> bytes:
        if place < self._capacity:
            return self._held[place]
        assert self._spill is not None
        # Lanes read side by side, so there is no shared position to seek.
        return os.pread(self._spill.fileno(), self.initial.nbytes, self._offset(place))

    def _write(self, client_id: str, content: bytes) -> None:
        place = self._places.setdefault(client_id, len(self._places))
        if place < self._capacity:
            self._held[place : place + 1] = [content]
            return
        # It has no name, so not even a killed run leaves it behind.
        self._spill = self._spill or tempfile.TemporaryFile()  # noqa: SIM115
        self._spill.seek(self._offset(place))
        self._spill.write(content)
        self._spill.flush()

    def _offset(self, place: int) -> int:
        return (place - self._capacity) * self.initial.nbytes
