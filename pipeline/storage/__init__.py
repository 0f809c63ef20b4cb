"""Reads and writes files by path or URL, always as raw bytes.

Nothing here needs TensorFlow or Beam. `disk`, `buckets` and `archives` offer the same few calls,
and the rest is written once on top of them. What a command may replace or delete is for
`pipeline.storage.outputs` to say.
"""

from pipeline.storage.compression import SUFFIX, is_compressed, is_seekable, open_decompressed
from pipeline.storage.files import (
    appending,
    create,
    delete,
    entries,
    exists,
    is_file,
    is_folder,
    is_local,
    kind,
    move,
    open_binary,
    read,
    read_if_present,
    read_range,
    resolve,
    status,
    statuses,
    walk,
    write,
)
from pipeline.storage.folders import is_litter, listing, match, sha256, size, stamp
from pipeline.storage.listings import DRAFT, FileStatus, FolderEntry, Kind

__all__ = [
    "DRAFT",
    "SUFFIX",
    "FileStatus",
    "FolderEntry",
    "Kind",
    "appending",
    "create",
    "delete",
    "entries",
    "exists",
    "is_compressed",
    "is_file",
    "is_folder",
    "is_litter",
    "is_local",
    "is_seekable",
    "kind",
    "listing",
    "match",
    "move",
    "open_binary",
    "open_decompressed",
    "read",
    "read_if_present",
    "read_range",
    "resolve",
    "sha256",
    "size",
    "stamp",
    "status",
    "statuses",
    "walk",
    "write",
]
