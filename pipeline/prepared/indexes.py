"""Defines the two indexes of a prepared dataset, both Arrow IPC files.

A block index cuts a shuffled shard into runs of records, so that a reader can start anywhere.

A client index says where each client's records lie in one file of the grouped copy. A client's
file follows from a hash of its id, and files have a bounded size apart from single huge clients,
so opening one client costs the same however many there are.
"""

import hashlib
from collections.abc import Iterable

import numpy as np
import pyarrow as pa

BLOCK_RECORDS = 1024
BLOCK_BYTES = 1 << 20

#: One row a block, in file order. `offset` and `size` are in bytes.
BLOCKS = pa.schema({"offset": pa.int64(), "size": pa.int64(), "examples": pa.int64()})
#: One row a client, in file order, which is that of (`key`, `id`).
CLIENTS = pa.schema([("key", pa.uint64()), ("id", pa.string()), *BLOCKS])


def block_index(record_sizes: np.ndarray) -> pa.Table:
    """Returns the blocks of a file whose framed records have the given sizes."""
    bounds = np.concatenate([[0], np.cumsum(record_sizes, dtype=np.int64)])
    count = len(record_sizes)
    step = int(np.clip(BLOCK_BYTES * count // max(bounds[-1], 1), 1, BLOCK_RECORDS))
    cuts = np.append(np.arange(0, count, step), count)
    return pa.table([bounds[cuts[:-1]], np.diff(bounds[cuts]), np.diff(cuts)], schema=BLOCKS)


def client_keys(ids: Iterable[str]) -> np.ndarray:
    """Returns a 64-bit hash of each client id."""
    fresh, digests = hashlib.blake2b(digest_size=8).copy, []  # Quicker than a new one for each.
    for id_ in ids:
        digest = fresh()
        digest.update(id_.encode())
        digests.append(digest.digest())
    return np.frombuffer(b"".join(digests), "<u8")


def group_of(keys: np.ndarray, groups: int) -> np.ndarray:
    """Returns which of `groups` equal ranges each 64-bit key lies in, keeping their order."""
    return ((keys >> np.uint64(32)) * np.uint64(groups) >> np.uint64(32)).astype(np.int64)


def to_bytes(index: pa.Table) -> bytes:
    """Serializes an index. Its schema carries a checksum, because Arrow's format has none."""
    index = index.combine_chunks()
    index = index.replace_schema_metadata({"sha256": _digest(index)})
    sink = pa.BufferOutputStream()
    with pa.ipc.new_file(sink, index.schema) as writer:
        writer.write_table(index)
    return sink.getvalue().to_pybytes()


def from_bytes(data: bytes) -> pa.Table:
    """Returns the index that `data` holds. Raises ValueError if it is damaged."""
    try:
        index = pa.ipc.open_file(data).read_all()
        index.validate(full=True)
        # The checksum covers names and bytes, which a damaged type would read as other numbers.
        typed = index.schema.types in (BLOCKS.types, CLIENTS.types)
        if typed and index.schema.metadata[b"sha256"].decode() == _digest(index):
            return index
    except (pa.ArrowException, OSError, KeyError, TypeError):
        pass
    raise ValueError("the index is damaged")


def _digest(index: pa.Table) -> str:
    digest = hashlib.sha256()
    for name, column in zip(index.column_names, index.columns, strict=True):
        digest.update(name.encode())
        if pa.types.is_string(column.type):
            digest.update("\0".join(column.to_pylist()).encode())
        else:
            digest.update(column.to_numpy().tobytes())
    return digest.hexdigest()
