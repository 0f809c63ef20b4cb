"""Sends each call on a file or folder to the module that serves its path."""

import contextlib
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Any, BinaryIO

from pipeline.errors import InputError, StoreError
from pipeline.storage import archives, disk
from pipeline.storage.listings import FileStatus, FolderEntry, Kind


def is_local(path: str) -> bool:
    return "://" not in path


def resolve(path: str) -> str:
    """Returns the one spelling of a place, beyond any links."""
    return os.path.realpath(path) if is_local(path) else path.rstrip("/")


def place_of(path: str) -> Any:
    """Returns the module that serves `path`."""
    if (inside := archives.INSIDE.fullmatch(path)) and is_file(inside[1]):
        return archives
    if is_local(path):
        return disk
    from pipeline.storage import buckets  # Only a URL pays for obstore's import.

    return buckets


@contextlib.contextmanager
def reading(path: str) -> Iterator[None]:
    """Turns a failure to read into an InputError, unless a store does not answer."""
    try:
        yield
    except StoreError:
        raise
    except OSError as error:
        cause = str(error.strerror or error).rstrip(".")
        raise InputError(f"{path}: cannot read it: {cause}.") from None


def exists(path: str) -> bool:
    return place_of(path).exists(path)


def is_file(path: str) -> bool:
    return place_of(path).is_file(path)


def is_folder(path: str) -> bool:
    """Returns whether `path` is a folder. A zip archive is both a file and a folder."""
    folder = f"{path}/" if place_of(f"{path}/") is archives else path
    return place_of(folder).is_folder(folder)


def kind(path: str) -> Kind | None:
    """Returns what stands at `path`, if anything. It follows no link."""
    return place_of(path).kind(path)


def status(path: str) -> FileStatus:
    with reading(path):
        return place_of(path).status(path)


def entries(folder: str) -> list[FolderEntry]:
    """Returns what a folder holds, sorted; nothing if there is no such folder."""
    with reading(folder):
        return sorted(place_of(f"{folder}/").entries(folder))


def statuses(url: str) -> dict[str, FileStatus]:
    """Returns every object under a folder of a store or an archive, by its name there."""
    with reading(url):
        return dict(place_of(f"{url}/").statuses(url))


def walk(folder: str) -> Iterator[str]:
    """Yields every file under `folder`, in any order."""
    return place_of(folder).walk(folder)


def open_binary(path: str) -> BinaryIO:
    """Opens the file's bytes as they are stored, seekable."""
    with reading(path):
        return place_of(path).open_binary(path)


def read(path: str) -> bytes:
    with reading(path):
        return place_of(path).read(path)


def read_if_present(path: str) -> bytes | None:
    with reading(path), contextlib.suppress(FileNotFoundError, NotADirectoryError):
        return place_of(path).read(path)
    return None


def read_range(path: str, offset: int, size: int) -> bytes:
    """Returns `size` bytes from `offset`; fewer only where the file ends."""
    with reading(path):
        return place_of(path).read_range(path, offset, size)


def create(
    path: str,
    *,
    staging: str | None = None,
    replace: bool = True,
    sync: bool = False,
    secret: bool = False,
) -> AbstractContextManager[BinaryIO]:
    """Opens a file that appears at `path` whole or not at all.

    Args:
        staging: The folder on disk in which it is until then, if not its own.
        replace: Without it, a file that is there by then stays, and FileExistsError is raised.
        sync: Whether it must also outlast a power cut.
        secret: Whether only its owner may read it. In a bucket, the bucket's rules decide that.
    """
    return place_of(path).create(path, staging=staging, replace=replace, sync=sync, secret=secret)


def write(path: str, data: bytes | memoryview) -> None:
    with create(path) as file:
        file.write(data)


def appending(path: str) -> AbstractContextManager[Callable[[bytes], None]]:
    """Yields a function that adds to the end of an existing file, for any reader to see at once."""
    return place_of(path).appending(path)


def move(source: str, target: str) -> None:
    """Moves a file within one disk or bucket."""
    place_of(source).move(source, target)


def delete(paths: Sequence[str]) -> None:
    """Deletes files, all on one disk or in one bucket. There is no call that deletes a folder."""
    if paths:
        place_of(paths[0]).delete(paths)
