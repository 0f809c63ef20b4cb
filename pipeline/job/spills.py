"""Passes bulk data between stages: a task writes one file, and hands out references to its parts.

A spill's name and content follow from its task alone, and it appears atomically. So a task that
runs twice, even at the same time, does no harm.
"""

import contextlib
import dataclasses
from collections.abc import Iterator
from typing import BinaryIO

import pyarrow as pa

from pipeline import storage
from pipeline.errors import InputError


@dataclasses.dataclass(frozen=True)
class Spill:
    """Refers to a range of bytes in a scratch file."""

    path: str
    offset: int
    size: int

    def part(self, offset: int, size: int) -> "Spill":
        return Spill(self.path, self.offset + int(offset), int(size))

    def read(self) -> bytes:
        data = storage.read_range(self.path, self.offset, self.size)
        if len(data) < self.size:
            raise InputError(f"{self.path} changed while the job ran. Run it again.")
        return data

    def table(self) -> pa.Table:
        return pa.ipc.open_stream(self.read()).read_all()


class SpillWriter:
    """Appends to a scratch file, and returns a `Spill` for each addition."""

    def __init__(self, path: str, file: BinaryIO) -> None:
        self._path, self._file, self._size = path, file, 0

    def add(self, data: bytes | memoryview) -> Spill:
        spill = Spill(self._path, self._size, len(data))
        self._file.write(data)
        self._size += spill.size
        return spill

    def add_table(self, table: pa.Table) -> Spill:
        def write(sink: pa.NativeFile) -> None:
            with pa.ipc.new_stream(sink, table.schema) as writer:
                writer.write_table(table)

        # A buffer that grew as it was written would be copied again and again.
        write(counter := pa.MockOutputStream())
        write(pa.FixedSizeBufferWriter(buffer := pa.allocate_buffer(counter.size())))
        return self.add(memoryview(buffer))


@contextlib.contextmanager
def writing(path: str) -> Iterator[SpillWriter]:
    """Yields a writer. Send its references only after the block, when the file exists."""
    with storage.create(path) as file:
        yield SpillWriter(path, file)
