"""Defines what a disk or an object store tells of a name."""

import re
from typing import Literal, NamedTuple

#: `other` is a pipe, a socket or a device.
Kind = Literal["file", "folder", "link", "other"]

#: The name of a file on disk that is still being written, or whose writer was killed.
DRAFT = re.compile(r"\.[0-9a-f]{32}\.tmp")


class FolderEntry(NamedTuple):
    """Holds the name and the kind of something in a folder."""

    name: str
    kind: Kind


class FileStatus(NamedTuple):
    """Holds a file's `size`, and a `stamp` that changes whenever the file is written to."""

    size: int
    stamp: str
