"""Files by path or URL, always as raw bytes.

URLs go through Beam's `FileSystems`. Local paths do not: Beam takes seconds to import, walks a
whole tree to match one pattern, and reads the path of a file to delete as a pattern.
"""

import concurrent.futures
import contextlib
import glob
import gzip
import hashlib
import io
import itertools
import os
import re
import shutil
import uuid
import zlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any, BinaryIO, TypeVar, cast

from pipeline.errors import InputError

_GZIP_MAGIC = b"\x1f\x8b"
_RAW = "uncompressed"  # Beam's CompressionTypes.UNCOMPRESSED; its default goes by the suffix.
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


def is_local(path: str) -> bool:
    return "://" not in path


def _filesystem(url: str) -> Any:
    from apache_beam.io.filesystems import FileSystems

    try:
        return FileSystems.get_filesystem(url)
    except ValueError:
        scheme = url.partition("://")[0]
        remedy = "Install fedbeam[gcp]" if scheme == "gs" else "Check it, or install its Beam extra"
        raise InputError(f"{url}: Beam has no filesystem for {scheme}://. {remedy}.") from None


@contextlib.contextmanager
def _reading(path: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        cause = str(error.strerror or error).rstrip(".")
        raise InputError(f"{path}: cannot read it: {cause}.") from None


def exists(path: str) -> bool:
    return os.path.exists(path) if is_local(path) else bool(_filesystem(path).exists(path))


def is_folder(path: str) -> bool:
    return os.path.isdir(path) if is_local(path) else any(walk(path))


def match(pattern: str) -> list[str]:
    """The files that `pattern` matches, sorted. A path that exists is taken literally."""
    if exists(pattern):
        return [] if is_local(pattern) and os.path.isdir(pattern) else [pattern]
    if not is_local(pattern):
        with _reading(pattern):
            (found,) = _filesystem(pattern).match([pattern])
        return sorted(file.path for file in found.metadata_list if not file.path.endswith("/"))
    root = os.path.dirname(pattern)
    while root and not os.path.isdir(root):  # The folder may be called `logs [2024]`.
        root = os.path.dirname(root)
    found = glob.glob(glob.escape(root) + pattern[len(root) :], recursive=True)
    return sorted({path for path in found if not os.path.isdir(path)})


def walk(folder: str) -> Iterator[str]:
    """Every file under `folder`, in any order."""
    if is_local(folder):
        for parent, _, names in os.walk(folder):
            yield from (os.path.join(parent, name) for name in names)
        return
    literal = re.sub(r"([*?[])", r"[\1]", folder.rstrip("/"))
    (found,) = _filesystem(folder).match([f"{literal}/**"])
    yield from (file.path for file in found.metadata_list if not file.path.endswith("/"))


def is_litter(name: str) -> bool:
    """Whether a file or folder is hidden, or one that a file manager or an archiver leaves."""
    return name.startswith(".") or name.lower() in _LITTER


def listing(folder: str) -> Iterator[str]:
    """The files under `folder` but for litter, relative to it, sorted folder by folder."""
    if is_local(folder):
        return _local_listing(folder, "", frozenset())
    paths = (path[len(folder.rstrip("/")) + 1 :].split("/") for path in walk(folder))
    return map("/".join, sorted(parts for parts in paths if not any(map(is_litter, parts))))


def _local_listing(folder: str, prefix: str, above: frozenset[str]) -> Iterator[str]:
    """Follows links, except those back to a folder that it is in."""
    if (real := os.path.realpath(folder)) in above:
        return
    with _reading(folder), os.scandir(folder) as entries:
        found = sorted((entry.name, entry.is_dir()) for entry in entries)
    for name, is_dir in found:
        if is_litter(name):
            continue
        if is_dir:
            yield from _local_listing(f"{folder}/{name}", f"{prefix}{name}/", above | {real})
        else:
            yield prefix + name


def _is_folder_only(path: str) -> bool:
    """In an object store, one name can be both a file and a folder."""
    return os.path.isdir(path) if is_local(path) else not exists(path) and is_folder(path)


def _each_file(folder: str, measure: Callable[[str], _T]) -> Iterator[tuple[str, _T | None]]:
    """Each name of the folder's `listing` with its measure; None if it cannot be read."""

    def attempt(name: str) -> _T | None:
        path = f"{folder}/{name}"
        with contextlib.suppress(InputError):
            if not is_local(path) or os.path.isfile(path):  # Opening a pipe would wait for ever.
                return measure(path)
        return None

    names = listing(folder)
    with concurrent.futures.ThreadPoolExecutor(_READERS) as pool:
        while batch := list(itertools.islice(names, 1024)):
            # Threads hide the wait for an answer. On a disk they would only take turns.
            each = map if is_local(folder) else pool.map
            yield from zip(batch, each(attempt, batch), strict=True)


def size(path: str) -> int:
    """Of a file, or of all the files in a folder's `listing`."""
    if _is_folder_only(path):
        return sum(each or 0 for _, each in _each_file(path, _file_size))
    return _file_size(path)


def _file_size(path: str) -> int:
    with _reading(path):
        return os.path.getsize(path) if is_local(path) else int(_filesystem(path).size(path))


def open_binary(path: str) -> BinaryIO:
    """The file's bytes as they are stored, seekable."""
    with _reading(path):
        if is_local(path):
            return open(path, "rb")
        return cast(BinaryIO, _filesystem(path).open(path, compression_type=_RAW))


def read(path: str) -> bytes:
    with open_binary(path) as file, _reading(path):
        return file.read()


def read_range(path: str, offset: int, size: int) -> bytes:
    """`size` bytes from `offset`; fewer only where the file ends."""
    with open_binary(path) as file, _reading(path):
        file.seek(offset)
        return file.read(size)


def sha256(path: str) -> str:
    """Of a file, or of the names and checksums of all the files in a folder's `listing`."""
    if not _is_folder_only(path):
        return _file_sha256(path)
    digest = hashlib.sha256()
    for name, checksum in _each_file(path, _file_sha256):
        digest.update(os.fsencode(f"{name}\0{checksum}\0"))
    return digest.hexdigest()


def _file_sha256(path: str) -> str:
    digest = hashlib.sha256()
    with open_binary(path) as file, _reading(path):
        while block := file.read(1 << 20):
            digest.update(block)
    return digest.hexdigest()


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


@contextlib.contextmanager
def create(path: str, *, staging: str | None = None) -> Iterator[BinaryIO]:
    """Opens a file that appears at `path` whole or not at all, replacing any that is there.

    Until then it has a name that no other writer shares, in the folder `staging` or beside `path`.
    """
    draft = f"{staging or os.path.dirname(path) or '.'}/.{uuid.uuid4().hex}.tmp"
    try:
        if is_local(path):
            for folder in {os.path.dirname(draft), os.path.dirname(path) or "."}:
                os.makedirs(folder, exist_ok=True)
            with open(draft, "wb") as file:
                yield file
            os.replace(draft, path)
        else:
            with _filesystem(path).create(draft, compression_type=_RAW) as file:
                yield file
            _filesystem(path).rename([draft], [path])
    except BaseException:
        with contextlib.suppress(OSError):
            delete([draft])
        raise


def write(path: str, data: bytes | memoryview, *, staging: str | None = None) -> None:
    """Writes a whole file atomically; see `create`."""
    with create(path, staging=staging) as file:
        file.write(data)


def delete(paths: Sequence[str]) -> None:
    """Deletes files, all on one filesystem."""
    if paths and not is_local(paths[0]):
        _filesystem(paths[0]).delete(list(paths))
        return
    for path in paths:
        with contextlib.suppress(FileNotFoundError):
            os.remove(path)


def delete_folder(folder: str) -> None:
    if not is_local(folder):
        delete(list(walk(folder)))
    elif os.path.exists(folder):
        shutil.rmtree(folder)
