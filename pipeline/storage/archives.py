"""Reads a zip archive as a read-only folder: `data.zip/train.csv` is a file in it."""

import errno
import functools
import io
import lzma
import os
import re
import zipfile
import zlib
from collections.abc import Iterator
from typing import Any, BinaryIO

from pipeline.errors import InputError, StoreError
from pipeline.storage.listings import FileStatus, FolderEntry, Kind

#: An archive's path, and a name within it.
INSIDE = re.compile(r"(?is)(.*?\.zip)/(.*)")


class Unpacking(io.RawIOBase):
    """Reads from a library's `stream`, and turns each of its complaints into one message."""

    def __init__(self, path: str, stream: Any, *beneath: BinaryIO) -> None:
        self._path, self._stream, self._beneath = path, stream, beneath

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return self._stream.seekable()

    def seek(self, offset: int, whence: int = 0) -> int:
        return self._call(self._stream.seek, offset, whence)

    def readinto(self, buffer: Any) -> int:
        return self._call(self._stream.readinto, buffer)

    def close(self) -> None:
        for each in (self._stream, *self._beneath):
            each.close()
        super().close()

    def _call(self, method: Any, *arguments: Any) -> int:
        try:
            return method(*arguments)
        except StoreError:
            raise
        except EOFError:
            cause = "is cut short"
        except (OSError, zlib.error, lzma.LZMAError, zipfile.BadZipFile) as error:
            cause = f"is damaged ({error})"
        raise InputError(f"{self._path}: the compressed file {cause}. Copy it again.")


def exists(path: str) -> bool:
    return kind(path) is not None


def is_file(path: str) -> bool:
    return kind(path) == "file"


def is_folder(path: str) -> bool:
    return kind(path) == "folder"


def kind(path: str) -> Kind | None:
    archive, name = _find(path)
    return "file" if name in archive.NameToInfo else "folder" if any(statuses(path)) else None


def status(path: str) -> FileStatus:
    return _status(_member(path)[1])


def statuses(folder: str) -> Iterator[tuple[str, FileStatus]]:
    archive, name = _find(folder)
    start = f"{name}/".lstrip("/")
    for member in archive.infolist():
        if member.filename.startswith(start) and not member.is_dir():
            yield member.filename[len(start) :], _status(member)


def entries(folder: str) -> list[FolderEntry]:
    tops = (name.partition("/") for name, _ in statuses(folder))
    return list({FolderEntry(top, "folder" if slash else "file") for top, slash, _ in tops})


def open_binary(path: str) -> BinaryIO:
    archive, member = _member(path)
    try:
        return io.BufferedReader(Unpacking(path, archive.open(member.filename)))
    except (RuntimeError, zipfile.BadZipFile) as error:  # It needs a password, or a rare method.
        raise InputError(f"{path}: cannot read it: {error}. Unpack the archive.") from None


def read(path: str) -> bytes:
    return read_range(path, 0, -1)


def read_range(path: str, offset: int, size: int) -> bytes:
    with open_binary(path) as file:
        file.seek(offset)
        return file.read(size)


def create(path: str, **options: Any) -> BinaryIO:
    raise InputError(f"{path} is inside a zip archive, which fedbeam only reads. Name a folder.")


def _status(member: zipfile.ZipInfo) -> FileStatus:
    return FileStatus(member.file_size, f"{member.file_size}-{member.CRC}")


def _member(path: str) -> tuple[zipfile.ZipFile, zipfile.ZipInfo]:
    archive, name = _find(path)
    if name not in archive.NameToInfo:
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), path)
    return archive, archive.NameToInfo[name]


def _find(path: str) -> tuple[zipfile.ZipFile, str]:
    from pipeline.storage import files

    outer, name = INSIDE.findall(f"{path}/")[0]
    # A forked worker must not share its parent's place in the file.
    return _open(outer, files.status(outer).stamp, os.getpid()), name.strip("/")


@functools.lru_cache(maxsize=4)
def _open(path: str, stamp: str, process: int) -> zipfile.ZipFile:
    """Opens an archive and keeps it open, lest a folder of images read its index for each."""
    from pipeline.storage import files

    try:
        return zipfile.ZipFile(files.open_binary(path))
    except zipfile.BadZipFile:
        raise InputError(f"{path} is damaged, or is no zip archive. Copy it again.") from None
