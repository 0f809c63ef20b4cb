"""Puts the source, its joins and its transform together."""

import dataclasses
import functools
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

import pyarrow as pa

from pipeline import storage
from pipeline.errors import InputError
from pipeline.job.rows import joins, transform
from pipeline.job.rows.batch import RowBatch, Tally
from pipeline.job.rows.catalog import ColumnCatalog
from pipeline.job.rows.exclusions import Exclusions
from pipeline.job.rows.joins import SideTable
from pipeline.job.rows.loaded import Loaded
from pipeline.plugins import neighbours
from pipeline.plugins.user_code import UserCode
from pipeline.prepared.manifest import CLIENT_ID, SourceFile, TimeSpelling
from pipeline.prepared.source_files import fingerprint
from pipeline.sections.client import ClientByColumn
from pipeline.sections.data_config import DataConfig
from pipeline.sources import base, kinds
from pipeline.sources.base import Column, Input, Rows
from pipeline.sources.table import SAMPLE_VALUES, SourceTable, starts


@dataclasses.dataclass(frozen=True)
class RowSteps:
    """Holds what a job does to the source's rows before it filters them.

    Attributes:
        files: The files that the config names for these steps.
        imports: The modules that the transform imports from its folder.
    """

    sides: Sequence[SideTable] = ()
    transformer: transform.Transformer | None = None
    exclusions: Exclusions | None = None
    files: Sequence[SourceFile] = ()
    imports: Sequence[SourceFile] = ()

    def apply(self, rows: Rows, most_bytes: int, tally: Tally) -> Iterator[RowBatch]:
        """Yields the rows with every column that the config names, in non-empty batches."""
        whole = RowBatch(rows.columns, rows.numbers)
        # Joined columns and decoded images can dwarf a piece, so it grows a slice at a time.
        added = sum(step.row_bytes for step in (*self.sides, self.transformer) if step)
        length = max(int(most_bytes / added) if added else len(whole), 1)
        for start in range(0, len(whole), length):
            batch = whole[start : start + length]
            for side in self.sides:
                batch = side.extend(batch, tally)
            kept = self.transformer.apply(batch, tally) if batch and self.transformer else batch
            if kept:
                yield kept

    def settled(self, table: SourceTable) -> dict[Column, Column]:
        """Returns each column as it is read, from `table` or by one of the steps."""
        joined = {asked: read for side in self.sides for asked, read in side.settled.items()}
        return table.settled | joined | dict(self.transformer.wanted if self.transformer else {})

    def transform_times(self, table: SourceTable) -> dict[str, TimeSpelling]:
        """Returns how the transform's times are read, which new rows must not settle anew."""
        read = dataclasses.replace(self, transformer=None).settled(table)
        return {
            column.name: TimeSpelling(format=read[column].format, is_recent=read[column].is_recent)
            for column in (self.transformer.given if self.transformer else ())
            if column.kind == "time"
        }

    def review(self, tally: Tally) -> list[str]:
        """Completes the tally of all rows, and returns the warnings that it calls for."""
        warnings = [warning for side in self.sides for warning in side.review(tally)]
        return warnings + (self.exclusions.review(tally) if self.exclusions else [])


def paths(config: DataConfig) -> list[str]:
    """Returns the files that the steps depend on."""
    files = []
    for name, join in (config.join or {}).items():
        with joins.naming_join_in_errors(name):
            files += [path for input in join.source.inputs() for path in input.paths]
    own = {
        "data.exclude_clients": config.exclude_clients and config.exclude_clients.file,
        transform.KEY: config.transform and config.transform.path,
    }
    for key, path in own.items():
        if path and storage.match(path) != [path]:
            raise InputError(f"{key}: there is no file {path}. Check the path.")
        files += [path] if path else []
    return list(dict.fromkeys(files))


def open_rows(config: DataConfig, inputs: Sequence[Input]) -> tuple[SourceTable, RowSteps]:
    """Opens the source with the columns that it must provide, and the steps for the rest."""
    files = list(map(fingerprint, paths(config)))
    modules = neighbours.of(Path(config.transform.path)) if config.transform else []
    imports = [fingerprint(str(module)) for module in modules]
    wanted, steps = config.columns(), RowSteps()
    if config.transform:
        table, steps = _open_transformed(config, inputs, wanted)
    elif config.join:
        table, steps = _open_joined(config, inputs, wanted, ColumnCatalog(config, inputs))
    else:
        table = SourceTable.open(config.source, inputs, wanted)
    if config.exclude_clients:
        client = config.client.column if isinstance(config.client, ClientByColumn) else CLIENT_ID
        exclusions = Exclusions.open(config.exclude_clients, client)
        steps = dataclasses.replace(steps, exclusions=exclusions)
    return table, dataclasses.replace(steps, files=files, imports=imports)


def _open_joined(
    config: DataConfig, inputs: Sequence[Input], columns: Sequence[Column], catalog: ColumnCatalog
) -> tuple[SourceTable, RowSteps]:
    owned: dict[str | None, dict[Column, Column]] = {None: {}}
    owned |= {name: {} for name in config.join or {}}

    def ask(column: Column, without: Sequence[str] = ()) -> None:
        entry = catalog.find(column, without)
        if entry and entry.join:
            owned[entry.join][column] = dataclasses.replace(column, name=entry.own_name)
        else:
            owned[None][column] = column

    for column in columns:
        ask(column)
    each_join = list((config.join or {}).items())
    for place, (name, join) in enumerate(each_join):
        for column in joins.key_columns(name, join):
            ask(column, without=[later for later, _ in each_join[place:]])
    try:
        table = SourceTable.open(config.source, inputs, list(owned[None]))
    except InputError:
        if config.join and (unknown := [c for c in owned[None] if not catalog.find(c)]):
            raise catalog.lacks(unknown[0]) from None
        raise
    sides = [SideTable.open(n, join, owned[n], config.max_rejected) for n, join in each_join]
    return table, RowSteps(sides)


def _open_transformed(
    config: DataConfig, inputs: Sequence[Input], wanted: Sequence[Column]
) -> tuple[SourceTable, RowSteps]:
    keys = config.transform
    assert keys is not None
    code = transform.TransformCode(keys, UserCode.read(keys.path, transform.KEY))
    function = Loaded(transform.KEY, code.bind)
    function.get()
    catalog = ColumnCatalog(config, inputs)
    given, provided = transform.plan(keys, wanted, catalog)
    given = list(map(config.as_trained, given))
    table, steps = _open_joined(config, inputs, [*given, *provided], catalog)

    def giving(columns: dict[Column, Column]) -> RowSteps:
        folder = os.path.dirname(inputs[0].paths[0])
        transformer = transform.Transformer(keys, function, given, columns, folder, table.canonical)
        return dataclasses.replace(steps, transformer=transformer)

    @functools.cache
    def sample(column: Column) -> pa.Array:
        return _sample(table, giving({column: column}), inputs, column)

    read = steps.settled(table)
    return table, giving({c: read[c] if c in read else kinds.settle(c, sample) for c in wanted})


def _sample(
    table: SourceTable, steps: RowSteps, inputs: Sequence[Input], column: Column
) -> pa.Array:
    """Returns a transform's first values for train, which settle how they all are read."""
    parts: list[pa.Array] = []
    train = [input for input in inputs if input.split in (None, "train")]
    for _, rows in starts(table, train, base.PIECE_BYTES):
        batches = steps.apply(rows, base.PIECE_BYTES, Tally())
        parts += (batch.columns[column].drop_null() for batch in batches)
        if sum(map(len, parts)) >= SAMPLE_VALUES:
            break
    return pa.concat_arrays(parts)[:SAMPLE_VALUES] if parts else pa.nulls(0)
