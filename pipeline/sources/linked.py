"""Notes the files that cells name, such as images, so that a later change to them is noticed."""

import contextlib
import contextvars
import hashlib
from collections.abc import Iterator
from typing import BinaryIO, NamedTuple

from pipeline import storage


class Linked(NamedTuple):
    """Records a file as it was read. One that could not be read has no `sha256`."""

    path: str
    stamp: str | None
    sha256: str | None


class LinkedFiles(NamedTuple):
    """Collects the linked files that one thread reads."""

    files: list[Linked]
    #: The start of the paths that another checksum covers.
    covered: tuple[str, ...]

    def add(self, path: str, file: BinaryIO | None) -> None:
        """Records the file at `path`, and leaves `file` at its start."""
        if path.startswith(self.covered):
            return
        if file is None:
            self.files.append(Linked(path, None, None))
            return
        stamp, digest = storage.status(path).stamp, hashlib.sha256()
        while block := file.read(1 << 20):
            digest.update(block)
        file.seek(0)
        self.files.append(Linked(path, stamp, digest.hexdigest()))


NOTES: contextvars.ContextVar[LinkedFiles | None] = contextvars.ContextVar("notes", default=None)


@contextlib.contextmanager
def noting(*folders: str) -> Iterator[list[Linked]]:
    """Yields the list of linked files that this thread reads in the block, outside `folders`."""
    token = NOTES.set(notes := LinkedFiles([], tuple(f"{folder}/" for folder in folders)))
    try:
        yield notes.files
    finally:
        NOTES.reset(token)
