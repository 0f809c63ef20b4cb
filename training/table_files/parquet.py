"""Reads and writes Parquet files with the columns `key` and `vector` and, in ours, `kind`."""

import contextlib
import json
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from pipeline import storage
from pipeline.errors import InputError, suggest
from pipeline.prepared.manifest import load_versioned
from training.table_files import chunks

FORMAT_VERSION = 1
_ABOUT = b"fedbeam"


def is_parquet(path: str) -> bool:
    return storage.read_range(path, 0, 5) == b"PAR1\x15"


def is_ours(path: str) -> bool:
    with (
        contextlib.suppress(InputError, pa.ArrowException, OSError),
        storage.open_binary(path) as file,
    ):
        return _ABOUT in (pq.read_schema(file).metadata or {})
    return False


def write(
    file: BinaryIO,
    rows: Iterable[tuple[pa.Table, np.ndarray]],
    width: int,
    about: Mapping[str, Any],
) -> None:
    """Writes each of `rows` as a row group: its columns `key` and `kind`, and its vectors."""
    vector = pa.list_(pa.float32(), width)
    schema = pa.schema(
        [("key", pa.string()), ("vector", vector), ("kind", pa.string())],
        {_ABOUT: json.dumps({"format_version": FORMAT_VERSION, **about})},
    )
    options = {"use_dictionary": ["kind"], "write_page_checksum": True}
    with pq.ParquetWriter(file, schema, **options) as writer:
        for keys, vectors in rows:
            lists = pa.FixedSizeListArray.from_arrays(vectors.ravel(), width)
            writer.write_table(pa.table([keys["key"], lists, keys["kind"]], schema=schema))


def read(path: str, width: int) -> Iterator[chunks.RowChunk]:
    with storage.open_binary(path) as stream:
        try:
            # Without a buffer, Arrow loads a whole row group to stream it.
            file = pq.ParquetFile(
                stream, buffer_size=1 << 16, pre_buffer=False, page_checksum_verification=True
            )
            about, done = _about(path, file.schema_arrow), 0
            columns = _columns(path, file.schema_arrow)
            size = chunks.rows_per_chunk(width)
            for batch in file.iter_batches(size, columns=columns, use_threads=False):
                yield from _by_kind(path, batch, done, width, about)
                done += len(batch)
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError, OSError) as error:
            cause = " ".join(str(error).split()).rstrip(".")[:200]
            raise InputError(
                f"{path} is damaged or cut short ({cause}). Copy the file again."
            ) from None


def _about(path: str, schema: pa.Schema) -> dict[str, Any]:
    if (content := (schema.metadata or {}).get(_ABOUT)) is None:
        return {}
    damaged = f"{path}: its `fedbeam` metadata is damaged. Remove that."
    return load_versioned(content, FORMAT_VERSION, path, damaged)


def _columns(path: str, schema: pa.Schema) -> list[str]:
    for name in ("key", "vector"):
        if schema.names.count(name) != 1:
            raise InputError(
                f"{path} needs one column `{name}`, and has {', '.join(schema.names[:20])}. "
                "Name the keys `key` and the lists of numbers `vector`."
            )
    key, vector = schema.field("key").type, schema.field("vector").type
    key = key.value_type if pa.types.is_dictionary(key) else key
    texts = (pa.string(), pa.large_string(), pa.string_view(), pa.binary(), pa.large_binary())
    if key not in texts and not pa.types.is_integer(key):
        raise InputError(f"{path}: `key` holds {key}. Store strings or integers.")
    is_list = isinstance(vector, pa.ListType | pa.LargeListType | pa.FixedSizeListType)
    item = vector.value_type if is_list else pa.null()
    if not (pa.types.is_floating(item) or pa.types.is_integer(item)):
        raise InputError(f"{path}: `vector` holds {vector}. Store lists of numbers.")
    return [name for name in ("key", "vector", "kind") if name in schema.names]


def _by_kind(
    path: str, batch: pa.RecordBatch, done: int, width: int, about: Mapping[str, Any]
) -> Iterator[chunks.RowChunk]:
    places = np.arange(done, done + len(batch)) + 1
    widths = pc.list_value_length(batch["vector"]).fill_null(0).to_numpy()
    for at in np.flatnonzero(widths != width)[:1]:
        raise InputError(chunks.wrong_width(f"{path}, row {places[at]}", widths[at], width))
    vectors = batch["vector"].flatten().to_numpy(zero_copy_only=False).reshape(-1, width)
    keys = batch["key"].cast(pa.string())
    kinds = batch["kind"] if "kind" in batch.schema.names else pa.nulls(len(batch))
    kinds = kinds.cast(pa.string()).fill_null(chunks.VALUE)
    for kind in kinds.unique().to_pylist():
        some = np.flatnonzero(pc.equal(kinds, kind).to_numpy(zero_copy_only=False))
        chunk = chunks.RowChunk(
            path, "row", places[some], kind, keys.take(some), vectors[some], about
        )
        if kind not in chunks.KINDS:
            raise InputError(
                f"{chunk.place(0)}: {kind[:40]!r} is no `kind` of key. "
                f"{suggest(kind, chunks.KINDS)} If the column means something else, drop it."
            )
        if chunk.keys.null_count and kind not in (chunks.UNKNOWN, chunks.MISSING):
            at = pc.index(chunk.keys.is_null(), True).as_py()
            raise InputError(f"{chunk.place(at)}: the key is null. Drop the row.")
        yield chunk
