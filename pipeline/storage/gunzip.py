"""Reads a file's content, whether or not it is packed with gzip."""

import contextlib
import gzip
import io
import zlib
from typing import Any, BinaryIO

from pipeline.errors import InputError
from pipeline.storage.files import open_binary, read_range

_GZIP_MAGIC = b"\x1f\x8b"


def is_gzip(path: str) -> bool:
    return read_range(path, 0, len(_GZIP_MAGIC)) == _GZIP_MAGIC


def open_decompressed(path: str) -> BinaryIO:
    """The file's content from its start, unpacked if it is gzip, whatever its name says."""
    return io.BufferedReader(_Gunzip(path)) if is_gzip(path) else open_binary(path)


class _Gunzip(io.RawIOBase):
    def __init__(self, path: str) -> None:
        self._path = path
        self._open = contextlib.ExitStack()
        packed = self._open.enter_context(open_binary(path))
        self._content = self._open.enter_context(gzip.GzipFile(fileobj=packed, mode="rb"))

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        try:
            return self._content.readinto(buffer)
        except EOFError:
            cause = "is cut short"
        except (gzip.BadGzipFile, zlib.error) as error:
            cause = f"is damaged ({error})"
        raise InputError(f"{self._path}: the gzip stream {cause}. Copy the file again.")

    def close(self) -> None:
        self._open.close()
        super().close()
