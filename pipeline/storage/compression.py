"""Reads a file's content, whether or not it is compressed."""

import bz2
import gzip
import io
import lzma
import re
from collections.abc import Callable
from typing import Any, BinaryIO

from pipeline.storage import archives
from pipeline.storage.files import open_binary, place_of, read_range

#: The ends of compressed files' names. Only their content says how they are read.
SUFFIX = re.compile(r"(?i)\.(gz|bz2|xz|zst)$")


def _open_zstd(packed: BinaryIO) -> Any:
    import pyarrow as pa

    return pa.CompressedInputStream(packed, "zstd")


_OPENERS: dict[bytes, Callable[[BinaryIO], Any]] = {
    rb"\x1f\x8b": gzip.open,
    rb"BZh\d(1AY&SY|\x17rE8P\x90)": bz2.open,
    rb"\xfd7zXZ\x00": lzma.open,
    rb"\x28\xb5\x2f\xfd": _open_zstd,
}


def is_compressed(path: str) -> bool:
    return _opener(path) is not None


def is_seekable(path: str) -> bool:
    """Returns whether a file can be read from the middle, without unpacking what comes before."""
    return place_of(path) is not archives and not is_compressed(path)


def open_decompressed(path: str) -> BinaryIO:
    """Opens the file's content from its start."""
    opener, file = _opener(path), open_binary(path)
    return io.BufferedReader(archives.Unpacking(path, opener(file), file)) if opener else file


def _opener(path: str) -> Callable[[BinaryIO], Any] | None:
    start = read_range(path, 0, 10)
    return next((opener for mark, opener in _OPENERS.items() if re.match(mark, start)), None)
