"""Finds the records of someone else's TFRecord file.

Unlike `pipeline.prepared.tfrecord`, which reads our own, this leaves the data's checksums to the
workers, and lets them reject a damaged record alone. Beam's reader can do neither.
"""

import itertools
from collections.abc import Iterator
from typing import BinaryIO

import google_crc32c
import numpy as np

from pipeline import storage
from pipeline.errors import InputError
from pipeline.prepared.tfrecord import FRAME_BYTES, HEADER, mask

MAX_RECORD_BYTES = 64 << 20


def is_plain(path: str) -> bool:
    """Returns whether the file starts with a record. One of 35,615 bytes looks like gzip."""
    start = storage.read_range(path, 0, HEADER.size)
    return len(start) == HEADER.size and HEADER.unpack(start)[1] == _checksum(start[:8])


def open_records(path: str) -> BinaryIO:
    return storage.open_binary(path) if is_plain(path) else storage.open_decompressed(path)


def blocks(path: str, size: int) -> Iterator[tuple[bytes, int]]:
    """Yields the file in blocks of about `size` bytes of whole records, each with its count."""
    with open_records(path) as file:
        data, before = b"", 0
        while more := file.read(max(size, len(data))):
            data += more
            if len(offsets := bounds(data, path, before)) > 1:
                yield data[: offsets[-1]], len(offsets) - 1
                data, before = data[offsets[-1] :], before + len(offsets) - 1
    if data:
        raise InputError(f"{path}: the file ends inside record {before + 1}. Copy it again.")


def bounds(data: bytes, path: str, before: int) -> list[int]:
    """Returns where each whole record starts and the last ends. `before` records precede them."""
    offsets = [start := 0]
    checksums: dict[int, int] = {}
    size, unpack = len(data), HEADER.unpack_from
    while start + HEADER.size <= size:
        length, checksum = unpack(data, start)
        if checksums.get(length) != checksum:
            _check_header(data[start : start + HEADER.size], path, before + len(offsets))
            checksums[length] = checksum
        start += length + FRAME_BYTES
        if start <= size:
            offsets.append(start)
    return offsets


def payloads(data: bytes, path: str, before: int) -> tuple[list[bytes], np.ndarray]:
    """Returns the data of each record, and whether it passes its checksum."""
    offsets = bounds(data, path, before)
    records = [data[start + HEADER.size : end - 4] for start, end in itertools.pairwise(offsets)]
    actual = np.fromiter(map(google_crc32c.value, records), np.uint32, len(records))
    footers = np.frombuffer(data, np.uint8)[np.array(offsets)[1:, None] + np.arange(-4, 0)]
    return records, mask(actual) == footers.view("<u4").ravel()


def _checksum(data: bytes) -> int:
    return mask(google_crc32c.value(data))


def _check_header(header: bytes, path: str, number: int) -> None:
    length, checksum = HEADER.unpack(header)
    if checksum != _checksum(header[:8]):
        if number > 1:
            raise InputError(
                f"{path}: the length of record {number} fails its checksum, so no later record "
                "can be found. Copy the file again."
            )
        if header[0] == 0x78 and int.from_bytes(header[:2]) % 31 == 0:
            raise InputError(f"{path} is compressed with ZLIB. Write it with GZIP, or plain.")
        raise InputError(f"{path} is not a TFRecord file. Check data.source.format.")
    if length > MAX_RECORD_BYTES:
        raise InputError(
            f"{path}: record {number} is larger than the limit of {MAX_RECORD_BYTES >> 20} MiB. "
            "Write smaller records."
        )
