"""`load_tables` fills a model's tables by key from files, before the first step."""

import logging
import posixpath
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from models.task import Task
from pipeline import storage
from pipeline.errors import InputError
from pipeline.prepared.manifest import Manifest
from training.table_files import chunks, naming, parquet, text
from training.table_files.keys import ABSENT, Directory, Keys, keys_of
from training.table_files.ledger import Ledger

log = logging.getLogger("fedbeam")

FORMAT_VERSION = 1


def load_tables(
    task: Task, manifest: Manifest, patterns: Mapping[str, Sequence[str]], mode: str
) -> dict[str, Any]:
    """Assigns the variables of the task's model. Returns the content of `load_tables.json`."""
    tables, report = naming.tables_of(task, manifest), {}
    for name, entries in patterns.items():
        try:
            table = naming.find(name, tables, manifest)
            if table.name in report:
                raise InputError(f"the table '{table.name}' is named twice. List its files once.")
            tally = report[table.name] = _fill(table, list(map(_files, entries)))
        except InputError as error:
            raise InputError(f"{mode}.load_tables.{name}: {error}") from None
        counts = (f"{tally[key]:,}" for key in ("matched", "rows", "read"))
        log.info("%s: table '%s' took %s of its %s rows from %s keys.", mode, table.name, *counts)
    return {"format_version": FORMAT_VERSION, "tables": report}


def _files(pattern: str) -> list[str]:
    paths = storage.match(pattern) or (_in_folder(pattern) if storage.is_folder(pattern) else [])
    if not paths:
        raise InputError(f"no file matches {pattern}. Check the path.")
    return paths


def _in_folder(folder: str) -> list[str]:
    names = [name for name in storage.listing(folder) if not name.startswith("_")]  # As _SUCCESS
    for name in names:
        if "/" in name:
            inner = posixpath.join(folder, posixpath.dirname(name))
            raise InputError(f"{folder} holds folders. Name that of one table, as in {inner}.")
    for count in {int(shard[1]) for shard in map(naming.SHARD.fullmatch, names) if shard}:
        if lacking := {naming.shard_name(n, count) for n in range(count)}.difference(names):
            raise InputError(f"{folder} lacks {min(lacking)}. Dump or copy the table again.")
    return [posixpath.join(folder, name) for name in names]


def _fill(table: naming.Named, groups: Sequence[Sequence[str]]) -> dict[str, Any]:
    """Fills a table. Each of `groups` holds the files of one path or pattern."""
    layer = table.layer
    keys = keys_of(table, layer.directory if layer.dynamic else None)
    values = np.array(layer.embeddings)
    ledger = Ledger([path for paths in groups for path in paths], len(values))
    for paths in groups:
        for chunk in _read(paths, layer.width, keys):
            vectors, rows = _checked(chunk, layer.geometry), keys.rows(chunk)
            ledger.enter(chunk, rows)
            values[rows[rows != ABSENT]] = vectors[rows != ABSENT]
        ledger.check_matches(paths, keys)
    layer.embeddings.assign(values)
    if isinstance(keys, Directory):
        layer.directory.assign(keys.held)
    return ledger.summary()


def _read(paths: Sequence[str], width: int, keys: Keys) -> Iterator[chunks.RowChunk]:
    for path in paths:
        is_parquet = parquet.is_parquet(path)
        yield from parquet.read(path, width) if is_parquet else text.read(path, width, keys)


def _checked(chunk: chunks.RowChunk, geometry: str) -> np.ndarray:
    with np.errstate(over="ignore"):
        vectors = chunk.vectors.astype(np.float32)
    for at in np.flatnonzero(~np.isfinite(vectors).all(axis=1))[:1]:
        raise InputError(
            f"{chunk.place(at)}: the vector of {chunk.name(at)} is not finite in float32, or has "
            "a gap. Mend it, or drop it."
        )
    if geometry == "poincare":
        for at in np.flatnonzero(np.linalg.norm(chunk.vectors, axis=1) >= 1)[:1]:
            raise InputError(
                f"{chunk.place(at)}: the vector of {chunk.name(at)} lies outside the Poincaré "
                "ball. Its length must be below 1."
            )
    return vectors
