"""Notices a source file that changes under a running job.

Tasks read a file at different times. Were it changed between them, the records would be of neither
version, and the manifest's checksum would vouch for them.
"""

import contextlib
import functools
from collections.abc import Iterator, Sequence

from pipeline import storage
from pipeline.errors import InputError


class Stamps:
    """Records the stamp of each file, also within a folder, as of now."""

    def __init__(self, paths: Sequence[str], output: str) -> None:
        # An output inside a source is refused by the job, whose message must not be hidden.
        self._stamp = functools.partial(storage.stamp, ignoring=f"{output}/")
        self._stamps = {path: self._stamp(path) for path in paths}

    @contextlib.contextmanager
    def unchanged(self) -> Iterator[None]:
        """Checks the files when the block ends, also if it fails: a change may be why."""
        try:
            yield
        except Exception:
            self._check()
            raise
        self._check()

    def _check(self) -> None:
        for path, stamp in self._stamps.items():
            if self._stamp(path) != stamp:
                raise InputError(
                    f"{path} changed while the job ran. Run it again once nothing writes to it, "
                    "or on a copy."
                )
