"""Notices a source file that changes under a running job.

Tasks read a file at different times. Were it changed between them, the records would be of neither
version, and the manifest's checksum would vouch for them.
"""

import contextlib
import hashlib
import os
from collections.abc import Iterator, Sequence

from pipeline import storage
from pipeline.errors import InputError
from pipeline.job.layout import SCRATCH


class Stamps:
    """The size and the time of the last change of each file, also within a folder, as of now."""

    def __init__(self, paths: Sequence[str]) -> None:
        self._stamps = {path: _stamp(path) for path in paths}

    @contextlib.contextmanager
    def unchanged(self) -> Iterator[None]:
        """Checks them when the block ends, also if it fails: the change may be why it did."""
        try:
            yield
        except Exception:
            self._check()
            raise
        self._check()

    def _check(self) -> None:
        for path, stamp in self._stamps.items():
            if _stamp(path) != stamp:
                raise InputError(
                    f"{path} changed while the job ran. Run it again once nothing writes to it, "
                    "or on a copy."
                )


def _stamp(path: str) -> object:
    is_local = storage.is_local(path)
    if (is_local or not storage.exists(path)) and storage.is_folder(path):
        digest = hashlib.sha256()
        for name in storage.listing(path):
            # An output inside a source is refused by the job, whose message must not be hidden.
            if SCRATCH not in name.split("/"):
                # In an object store, only the names: each time would take a request.
                stamp = _file_stamp(f"{path}/{name}") if is_local else None
                digest.update(ascii((name, stamp)).encode())
        return digest.digest()
    return _file_stamp(path)


def _file_stamp(path: str) -> tuple[float, ...] | None:
    if storage.is_local(path):
        try:
            status = os.stat(path)
        except OSError:
            return None
        return status.st_size, status.st_mtime_ns
    from apache_beam.io.filesystems import FileSystems

    if not storage.exists(path):
        return None
    try:
        return storage.size(path), FileSystems.last_updated(path)
    except NotImplementedError:
        return (storage.size(path),)
