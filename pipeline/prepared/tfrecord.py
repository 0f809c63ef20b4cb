"""Frames TFRecords without TensorFlow. Reading checks every checksum.

A record is its length (8 bytes), the length's checksum (4), the payload, and its checksum (4).
Beam's framing is private, and slower: see `python -m benchmarks.data libraries`.
"""

import struct
from collections.abc import Callable, Iterator
from typing import TypeVar

import google_crc32c
import numpy as np

from pipeline.errors import InputError

HEADER = struct.Struct("<QI")
FOOTER = struct.Struct("<I")
FRAME_BYTES = HEADER.size + FOOTER.size
MAX_RECORD_BYTES = 1 << 30

_Crc = TypeVar("_Crc", int, np.ndarray)


class CorruptRecordError(InputError):
    def __init__(self, path: str, offset: int, cause: str) -> None:
        super().__init__(path, offset, cause)
        self.path, self.offset, self.cause = path, offset, cause

    def __str__(self) -> str:
        return (
            f"{self.path}: corrupt record at offset {self.offset}: {self.cause}. "
            "Copy the file again, or prepare the data again with --overwrite."
        )


def mask(crc: _Crc) -> _Crc:
    """Returns the form in which a CRC-32C is stored."""
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF


def frame(payload: bytes) -> bytes:
    length = struct.pack("<Q", len(payload))
    checksums = (FOOTER.pack(mask(google_crc32c.value(part))) for part in (length, payload))
    return length + next(checksums) + payload + next(checksums)


def read_records(
    read: Callable[[int], bytes], path: str, offset: int = 0, size: int | None = None
) -> Iterator[list[bytes]]:
    """Yields the payloads of a stream of records, a few MiB at a time.

    Args:
        read: Returns the stream's next bytes, at most as many as it is asked for.
        path: Names the stream in errors.
        offset: Where the stream stands now.
        size: How many bytes of records follow; all up to the end if None.
    """
    data, wanted = b"", 0
    left = size
    while left != 0:
        wanted = max(wanted - len(data), 4 << 20)
        more = read(wanted if left is None else min(wanted, left))
        if not more:
            break
        left = None if left is None else left - len(more)
        data += more
        records, used, wanted = _unframe(data, path, offset)
        data, offset = data[used:], offset + used
        if records:
            yield records
    if data or left:
        raise CorruptRecordError(path, offset, f"the file ends {'inside' if data else 'before'} it")


def _unframe(data: bytes, path: str, offset: int) -> tuple[list[bytes], int, int]:
    """Returns the whole records that `data` starts with, their bytes, and the next one's size."""
    records: list[bytes] = []
    crc, footer = google_crc32c.value, FOOTER.unpack_from
    sizes: dict[bytes, int] = {}  # By header, so that each is checked once.
    start, head, foot, total = 0, HEADER.size, FOOTER.size, len(data)
    while (first := start + head) <= total:
        if (size := sizes.get(header := data[start:first])) is None:
            size = sizes[header] = _framed_size(header, path, offset + start)
        if (end := start + size) > total:
            return records, start, size
        payload = data[first : (last := end - foot)]
        if mask(crc(payload)) != footer(data, last)[0]:
            raise CorruptRecordError(path, offset + start, "its data fails its checksum")
        records.append(payload)
        start = end
    return records, start, 0


def _framed_size(header: bytes, path: str, offset: int) -> int:
    length, checksum = HEADER.unpack(header)
    if checksum != mask(google_crc32c.value(header[:8])):
        raise CorruptRecordError(path, offset, "its length fails its checksum")
    if length > MAX_RECORD_BYTES:
        raise CorruptRecordError(path, offset, "it is larger than the limit of 1 GiB")
    return length + FRAME_BYTES
