"""Records the files that a dataset was made from, and tells whether they have changed since."""

import contextlib
import functools
import hashlib
import json
import posixpath
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import BinaryIO

from pipeline import storage
from pipeline.errors import InputError
from pipeline.prepared.manifest import Manifest, SourceFile
from pipeline.sources.linked import Linked

#: In a dataset: a line for each file that a cell names.
LINKED = "index/linked_files.jsonl"
_START_BYTES = 1 << 16


def fingerprint(path: str) -> SourceFile:
    stamp = storage.stamp(path)  # First, so that it cannot vouch for a later write.
    return SourceFile(path=path, size=storage.size(path), sha256=storage.sha256(path), stamp=stamp)


def start_of(file: SourceFile) -> str:
    """Returns a cheap checksum that is the same wherever `unpacked_sha256` is."""
    if not storage.is_file(file.path):
        return file.sha256
    with storage.open_decompressed(file.path) as content:
        return hashlib.sha256(content.read(_START_BYTES)).hexdigest()


def unpacked_sha256(file: SourceFile) -> str:
    if not (storage.is_file(file.path) and storage.is_compressed(file.path)):
        return file.sha256
    with storage.open_decompressed(file.path) as content:
        return hashlib.file_digest(content, "sha256").hexdigest()  # type: ignore[call-overload]


def has_changed(file: SourceFile, path: str | None = None) -> bool | None:
    """Returns whether `file` differs now, at its own path or at `path`; None if unreadable."""
    return _differs(path or file.path, file.stamp, file.sha256, storage.stamp)


def _differs(
    path: str, stamp: str | None, sha256: str | None, stamp_of: Callable[[str], str | None]
) -> bool | None:
    """Compares stamps first, and so reads only a file that has been written to, or moved."""
    with contextlib.suppress(InputError):
        if now := stamp_of(path):
            return now != stamp and storage.sha256(path) != sha256
    return None


def write_linked(file: BinaryIO, linked: Iterable[Linked], table: str) -> str:
    """Lists the `linked` files, and returns one checksum of them all, whatever their order.

    Those in the folder of `table` go by their paths from there, so that the project can move.
    """
    folder, total = f"{posixpath.dirname(table)}/", 0
    for path, stamp, sha256 in linked:
        name = path.removeprefix(folder)
        file.write(f"{json.dumps([name, stamp, sha256])}\n".encode())
        total += int.from_bytes(hashlib.sha256(ascii((name, sha256)).encode()).digest())
    return f"{total % 2**256:064x}"


def changes(manifest: Manifest, data: str, paths: Sequence[str] | None) -> Iterator[str]:
    """Yields a clause for each change since the dataset in `data` was prepared.

    Args:
        paths: The files that its config names now. None stands for a machine that lacks some, on
            which only those that it has count.
    """
    before = {file.path: file for file in manifest.sources}
    now = dict.fromkeys(before if paths is None else paths)
    yield from (f"{path} has joined the source files" for path in now if path not in before)
    for file in (*before.values(), *manifest.imports):
        changed = has_changed(file) if file.path in now or file in manifest.imports else None
        if changed or (changed is None and paths is not None):
            yield f"{file.path} {'has changed' if changed else 'is gone'}"
    yield from linked_changes(manifest, data, manifest.sources[0].path)


def linked_changes(manifest: Manifest, data: str, table: str) -> Iterator[str]:
    """Yields the changes to files that cells name, as seen from the first source, `table`."""
    if not manifest.linked_sha256 or storage.stamp(table) is None:
        return
    gone, is_any_there = None, False
    stamp_of = functools.partial(_stamp, functools.cache(storage.statuses))
    for name, stamp, sha256 in _read_linked(posixpath.join(data, LINKED)):
        path = posixpath.join(posixpath.dirname(table), name) if storage.is_local(name) else name
        changed = _differs(path, stamp, sha256, stamp_of)
        if changed:
            yield f"{path} has {'changed' if sha256 else 'appeared'}"
        is_any_there |= changed is not None
        gone = gone or (path if changed is None and sha256 else None)
    if gone and is_any_there:  # With none there, this machine just lacks them.
        yield f"{gone} is gone"


def _stamp(statuses: Callable[[str], dict[str, storage.FileStatus]], path: str) -> str | None:
    """Returns a file's stamp. In an object store, one listing answers for a whole folder."""
    if storage.is_local(path):
        return storage.status(path).stamp if storage.is_file(path) else None
    status = statuses(posixpath.dirname(path)).get(posixpath.basename(path))
    return status.stamp if status else None


def _read_linked(path: str) -> Iterator[Linked]:
    with storage.open_binary(path) as file:
        try:
            yield from (Linked(*json.loads(line)) for line in file)
        except (ValueError, TypeError):
            raise InputError(f"{path} is damaged. Prepare the data again.") from None
