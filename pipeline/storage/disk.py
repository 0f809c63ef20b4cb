"""Reaches local paths, whose links, locks and names in any encoding obstore does not show."""

import contextlib
import functools
import os
import shutil
import stat
import uuid
from collections.abc import Callable, Iterator, Sequence
from typing import BinaryIO

from pipeline.storage.listings import FileStatus, FolderEntry, Kind

_KINDS: dict[int, Kind] = {stat.S_IFREG: "file", stat.S_IFDIR: "folder", stat.S_IFLNK: "link"}

exists, is_file, is_folder = os.path.exists, os.path.isfile, os.path.isdir


def kind(path: str) -> Kind | None:
    try:
        return _KINDS.get(stat.S_IFMT(os.lstat(path).st_mode), "other")
    except (FileNotFoundError, NotADirectoryError):
        return None


def status(path: str) -> FileStatus:
    info = os.stat(path)
    # A copy can keep the time of the last write, but nothing can set that of the last change.
    return FileStatus(info.st_size, f"{info.st_size}-{info.st_mtime_ns}-{info.st_ctime_ns}")


def entries(folder: str) -> list[FolderEntry]:
    try:
        names = os.listdir(folder)
    except (FileNotFoundError, NotADirectoryError):
        return []
    return [
        FolderEntry(name, entry_kind)
        for name in names
        if (entry_kind := kind(os.path.join(folder, name)))
    ]


def walk(folder: str) -> Iterator[str]:
    for parent, _, names in os.walk(folder):
        yield from (os.path.join(parent, name) for name in names)


def open_binary(path: str) -> BinaryIO:
    return open(path, "rb")


def read(path: str) -> bytes:
    with open(path, "rb") as file:
        return file.read()


def read_range(path: str, offset: int, size: int) -> bytes:
    with open(path, "rb") as file:
        file.seek(offset)
        return file.read(size)


@contextlib.contextmanager
def create(
    path: str, *, staging: str | None, replace: bool, sync: bool, secret: bool
) -> Iterator[BinaryIO]:
    folder = os.path.dirname(path) or "."
    draft = f"{staging or folder}/.{uuid.uuid4().hex}.tmp"
    try:
        with _naming(path, draft):
            for each in {staging or folder, folder}:
                os.makedirs(each, exist_ok=True)
            opener = functools.partial(os.open, mode=0o600 if secret else 0o666)
            with open(draft, "xb", opener=opener) as file:
                with contextlib.suppress(OSError):
                    if not secret:  # A file that was kept private stays so.
                        shutil.copymode(path, draft)
                yield file
                if sync:
                    file.flush()
                    os.fsync(file.fileno())
            (os.replace if replace else _publish_new)(draft, path)
    finally:
        with contextlib.suppress(OSError):
            os.remove(draft)


def _publish_new(draft: str, path: str) -> None:
    try:
        os.link(draft, path)
    except OSError:  # Not every disk has hard links.
        if os.path.lexists(path):
            raise FileExistsError(f"{path} exists.") from None
        os.replace(draft, path)


@contextlib.contextmanager
def appending(path: str) -> Iterator[Callable[[bytes], None]]:
    def append(data: bytes) -> None:
        with _naming(path):
            while data:
                data = data[file.write(data) :]

    with open(path, "ab", buffering=0) as file:
        yield append


def move(source: str, target: str) -> None:
    os.makedirs(os.path.dirname(target), exist_ok=True)
    os.replace(source, target)


def delete(paths: Sequence[str]) -> None:
    for path in paths:
        with contextlib.suppress(FileNotFoundError):
            os.remove(path)


@contextlib.contextmanager
def _naming(path: str, draft: str | None = None) -> Iterator[None]:
    """Names `path` in a failed write's error, which would name no file, or the draft."""
    try:
        yield
    except OSError as error:
        if error.errno and error.filename in (None, draft):
            raise OSError(error.errno, error.strerror, path) from None
        raise
