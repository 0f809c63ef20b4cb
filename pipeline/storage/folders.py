"""Matches patterns, and lists, sizes and checksums a source that may be a whole folder."""

import concurrent.futures
import contextlib
import fnmatch
import glob
import hashlib
import itertools
import os
import re
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

from pipeline.errors import InputError
from pipeline.storage import disk, files
from pipeline.storage.files import is_local

_LITTER = (
    "__macosx",
    "thumbs.db",
    "ehthumbs.db",
    "desktop.ini",
    "@eadir",
    "$recycle.bin",
    "icon\r",
)
#: In an object store, a folder's files are read this many at a time.
_READERS = 8

_T = TypeVar("_T")


def match(pattern: str) -> list[str]:
    """Returns the files that `pattern` matches, sorted. A path that exists is taken literally."""
    if files.exists(pattern):
        return [] if _is_folder_only(pattern) else [pattern]
    if files.place_of(pattern) is not disk:
        fixed = re.split(r"[*?[]", pattern)[0].rpartition("/")[0]
        return sorted(set(_matches(fixed, pattern[len(fixed) + 1 :].split("/"))))
    root = os.path.dirname(pattern)
    while root and not os.path.isdir(root):  # The folder may be called `logs [2024]`.
        root = os.path.dirname(root)
    paths = glob.glob(glob.escape(root) + pattern[len(root) :], recursive=True)
    return sorted({path for path in paths if not os.path.isdir(path)})


def _matches(folder: str, parts: Sequence[str]) -> Iterator[str]:
    """Matches as `glob` does on a disk, listing only the folders that the pattern can reach."""
    part, *rest = parts
    if part == "**":
        yield from _matches(folder, rest or ["*"])
    for name, kind in files.entries(folder):
        is_hidden = name.startswith(".") and not part.startswith(".")
        if is_hidden or not (name == part or fnmatch.fnmatchcase(name, part)):
            continue
        if kind == "folder" and (rest or part == "**"):
            yield from _matches(f"{folder}/{name}", parts if part == "**" else rest)
        elif kind == "file" and not rest:
            yield f"{folder}/{name}"


def is_litter(name: str) -> bool:
    """Returns whether a name is hidden, or one that a file manager or an archiver leaves."""
    return name.startswith(".") or name.lower() in _LITTER


def listing(folder: str) -> Iterator[str]:
    """Yields the files under `folder` less litter, relative to it, sorted folder by folder."""
    if _is_on_disk(folder):
        return _local_listing(folder, "", frozenset())
    return iter(_objects(folder))


def _local_listing(folder: str, prefix: str, above: frozenset[str]) -> Iterator[str]:
    """Follows links, except those back to a folder that it is in."""
    if (real := os.path.realpath(folder)) in above:
        return
    with files.reading(folder), os.scandir(folder) as entries:
        children = sorted((entry.name, entry.is_dir()) for entry in entries)
    for name, is_dir in children:
        if is_litter(name):
            continue
        if is_dir:
            yield from _local_listing(f"{folder}/{name}", f"{prefix}{name}/", above | {real})
        else:
            yield prefix + name


def _is_on_disk(folder: str) -> bool:
    return files.place_of(f"{folder}/") is disk


def _objects(folder: str) -> dict[str, files.FileStatus]:
    objects = sorted((name.split("/"), x) for name, x in files.statuses(folder).items())
    return {"/".join(parts): x for parts, x in objects if not any(map(is_litter, parts))}


def _is_folder_only(path: str) -> bool:
    """In an object store, one name can be both a file and a folder."""
    return (is_local(path) or not files.exists(path)) and files.is_folder(path)


def _each_file(folder: str, measure: Callable[[str], _T]) -> Iterator[tuple[str, _T | None]]:
    """Yields each name of the folder's `listing` with its measure; None if it cannot be read."""

    def attempt(name: str) -> _T | None:
        path = f"{folder}/{name}"
        with contextlib.suppress(InputError):
            if not is_local(path) or files.is_file(path):  # Opening a pipe would wait for ever.
                return measure(path)
        return None

    names = listing(folder)
    with concurrent.futures.ThreadPoolExecutor(_READERS) as pool:
        while batch := list(itertools.islice(names, 1024)):
            # Threads hide the wait for an answer. On a disk they would only take turns.
            each = map if is_local(folder) else pool.map
            yield from zip(batch, each(attempt, batch), strict=True)


def _statuses(folder: str) -> Iterator[tuple[str, files.FileStatus | None]]:
    if _is_on_disk(folder):
        return _each_file(folder, files.status)
    return iter(_objects(folder).items())


def size(path: str) -> int:
    """Returns the size of a file, or of all the files in a folder's `listing`."""
    if _is_folder_only(path):
        return sum(status.size for _, status in _statuses(path) if status)
    return files.status(path).size


def stamp(path: str, ignoring: str = "") -> str | None:
    """Returns a text that changes with any write to a file or in a folder; None if absent.

    It takes no reading.

    Args:
        ignoring: The start of the paths in a folder that do not count.
    """
    if _is_folder_only(path):
        statuses = _statuses(path)
        kept = (x for x in statuses if not (ignoring and f"{path}/{x[0]}".startswith(ignoring)))
        return _digest((name, status and status.stamp) for name, status in kept)
    with contextlib.suppress(InputError):
        return files.status(path).stamp
    return None


def sha256(path: str) -> str:
    """Hashes a file, or the names and checksums of all the files in a folder's `listing`."""
    return _digest(_each_file(path, _file_sha256)) if _is_folder_only(path) else _file_sha256(path)


def _digest(named: Iterator[tuple[str, str | None]]) -> str:
    digest = hashlib.sha256()
    for name, value in named:
        digest.update(os.fsencode(f"{name}\0{value}\0"))
    return digest.hexdigest()


def _file_sha256(path: str) -> str:
    digest = hashlib.sha256()
    with files.open_binary(path) as file, files.reading(path):
        while block := file.read(1 << 20):
            digest.update(block)
    return digest.hexdigest()
