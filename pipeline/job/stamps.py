"""Notices a source file that changes under a running job.

Tasks read a file at different times. Were it changed between them, the records would be of neither
version, and the manifest's checksum would vouch for them.
"""

import contextlib
import os
from collections.abc import Iterator, Sequence

from pipeline import storage
from pipeline.errors import InputError


class Stamps:
    """The size and the time of the last change of each file, as they are now."""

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
                    f"{path} changed while the job ran. Run it again once nothing writes to that "
                    "file, or on a copy."
                )


def _stamp(path: str) -> tuple[float, ...] | None:
    if storage.is_local(path):
        try:
            status = os.stat(path)
        except FileNotFoundError:
            return None
        return status.st_size, status.st_mtime_ns
    from apache_beam.io.filesystems import FileSystems

    if not storage.exists(path):
        return None
    try:
        return storage.size(path), FileSystems.last_updated(path)
    except NotImplementedError:
        return (storage.size(path),)
