"""Writes what `np.savez` does, but a piece at a time, so that only one array is ever copied."""

import io
import zipfile
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

_PIECE_BYTES = 16 << 20


class _Pipe(io.RawIOBase):
    def __init__(self) -> None:
        self._pieces: list[bytes] = []

    def write(self, piece: Any) -> int:
        self._pieces.append(bytes(piece))
        return len(self._pieces[-1])

    def drain(self) -> list[bytes]:
        pieces, self._pieces = self._pieces, []
        return pieces


def pieces(arrays: Mapping[str, Any]) -> Iterator[bytes]:
    pipe = _Pipe()
    with zipfile.ZipFile(pipe, "w") as archive:
        for name, value in arrays.items():
            array = np.asarray(value, order="C")
            with archive.open(f"{name}.npy", "w", force_zip64=True) as entry:
                header = np.lib.format.header_data_from_array_1_0(array)
                np.lib.format.write_array_header_1_0(entry, header)
                content = array.reshape(-1).view(np.uint8)
                for start in range(0, len(content), _PIECE_BYTES):
                    entry.write(content[start : start + _PIECE_BYTES].data)
                    yield from pipe.drain()
    yield from pipe.drain()
