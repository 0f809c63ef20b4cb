"""Defines the `parquet` source. Small row groups are read in place; a large one is copied."""

import dataclasses
import json
from collections.abc import Iterator, Sequence
from typing import Any

import pyarrow as pa
import pydantic

from pipeline import schema, storage
from pipeline.errors import InputError
from pipeline.sources import base, kinds
from pipeline.sources.base import Column, Input, Rows
from pipeline.sources.cells import RowBuilder
from pipeline.sources.files import FileSource
from pipeline.sources.parquet.file import File, open_file


@dataclasses.dataclass(frozen=True)
class _ParquetPiece:
    """Names rows of `path` after the first `before`: row `groups`, or a `copy` of part of one."""

    path: str
    before: int
    groups: tuple[int, ...] = ()
    copy: str | None = None


class ParquetSource(FileSource):
    """Reads Parquet.

    A struct's field is a column under its dotted name, and so is a folder `name=value`.

    Attributes:
        missing: Further values that stand for no value.
    """

    missing: schema.OneOrMore[schema.Text] = pydantic.Field(default_factory=list)

    def names(self, input: Input) -> list[str]:
        with open_file(input.paths[0], []) as file:
            return [field.name for field in file.fields if field.is_leaf]

    def declares_classes(self, input: Input, name: str) -> bool:
        """Returns whether `name` is a ClassLabel of `datasets`, or a Categorical of pandas."""
        with open_file(input.paths[0], []) as file:
            notes = {key: _json(text) for key, text in (file.schema.metadata or {}).items()}
        features = notes.get(b"huggingface", {}).get("info", {}).get("features", {})
        types = {c["name"]: c["pandas_type"] for c in notes.get(b"pandas", {}).get("columns", ())}
        return "names" in features.get(name, ()) or types.get(name) == "categorical"

    def check(self, input: Input, columns: Sequence[Column]) -> None:
        (path,) = input.paths
        with open_file(path, columns) as file:
            self._rows(file, file.read(()), columns, 0)

    def cut(self, input: Input, columns: Sequence[Column], scratch: str) -> Iterator[_ParquetPiece]:
        (path,) = input.paths
        before = 0
        for count, rows in _parts(path, columns):
            if isinstance(rows, tuple):
                yield _ParquetPiece(path, before, groups=rows)
            else:
                yield _ParquetPiece(path, before, copy=_copy(rows, f"{scratch}-{before}.arrow"))
            before += count

    def read(self, piece: _ParquetPiece, columns: Sequence[Column]) -> Rows:
        with open_file(piece.path, columns) as file:
            if piece.copy:
                table = pa.ipc.open_stream(storage.read(piece.copy)).read_all()
            else:
                table = file.read(piece.groups)
        return self._rows(file, table, columns, piece.before)

    def _rows(self, file: File, table: pa.Table, columns: Sequence[Column], before: int) -> Rows:
        cells = file.cells(table)
        spelling = kinds.typed_spelling(self, file.path)
        rows = RowBuilder(len(table), spelling)
        for column in columns:
            try:
                rows.add(column, cells[column.name])
            except InputError as error:
                raise InputError(f"{file.path}: {error}") from None

        def text(row: int) -> str:
            shown = {name: _show(each[row]) for name, each in cells.items()}
            return json.dumps(shown, ensure_ascii=False)

        return rows.finish(lambda row: before + row + 1, text)


def _parts(
    path: str, columns: Sequence[Column]
) -> Iterator[tuple[int, tuple[int, ...] | pa.RecordBatch]]:
    """Yields runs of small row groups, and batches of the large ones, with their row counts."""
    run: list[int] = []
    rows = held = 0
    with open_file(path, columns) as file:
        for group, count, size in file.groups():
            if run and held + size > base.PIECE_BYTES:
                yield rows, tuple(run)
                run, rows, held = [], 0, 0
            if size <= 2 * base.PIECE_BYTES:
                run, rows, held = [*run, group], rows + count, held + size
            else:
                batches = file.batches(group, max(count * base.PIECE_BYTES // size, 1))
                yield from ((len(batch), batch) for batch in batches)
    if run:
        yield rows, tuple(run)


def _copy(batch: pa.RecordBatch, path: str) -> str:
    options = pa.ipc.IpcWriteOptions(compression="lz4", use_threads=False)
    with storage.create(path) as file, pa.ipc.new_stream(file, batch.schema, options=options) as to:
        to.write_batch(batch)
    return path


def _json(text: bytes) -> Any:
    try:
        return json.loads(text)
    except ValueError:
        return {}


def _show(cell: pa.Scalar) -> str | None:
    try:
        return str(cell)[:200] if cell.is_valid else None
    except (ValueError, OverflowError):  # Python has no such date or text.
        return "?"
