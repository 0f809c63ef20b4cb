"""Opens a source with the columns asked of it, as the one reader of `init`, the job and `predict`.

What the config leaves open is settled once, so that all pieces read alike.
"""

import dataclasses
import functools
import tempfile
from collections.abc import Iterator, Sequence
from typing import Any, Self, TypeVar

import numpy as np
import pyarrow as pa

from pipeline import spellings
from pipeline.errors import InputError
from pipeline.prepared.manifest import Dialect
from pipeline.sources import image_parts, kinds
from pipeline.sources.base import Column, Input, OptionalColumn, Rejected, Rows, Source
from pipeline.sources.kinds import images

#: What the config leaves open is settled by this many values, however the files are cut.
SAMPLE_VALUES = 10_000

_SAMPLE_BYTES, _GLANCE_BYTES = 1 << 18, 1 << 16
_MOST_SAMPLED = 32

_T = TypeVar("_T")


@dataclasses.dataclass(frozen=True)
class TablePiece:
    """Holds the source's `own` piece, and the style to give each column that differs in it."""

    own: Any
    styles: dict[Column, str]


@dataclasses.dataclass(frozen=True)
class SourceTable:
    """Cuts and reads a source, with what the config left open settled.

    Attributes:
        settled: Maps each column as the config gives it to the column as it is read.
        styles: For columns of text that hold whole numbers or booleans, how all files' are written.
    """

    source: Source
    settled: dict[Column, Column]
    styles: dict[Column, str] = dataclasses.field(default_factory=dict)

    @classmethod
    def open(cls, source: Source, inputs: Sequence[Input], columns: Sequence[Column]) -> Self:
        """Looks at the start of each input. Raises InputError for a plain mistake."""
        for input in inputs:
            source.check(input, image_parts.undecoded(columns))
        first = functools.cache(functools.partial(sample, source, inputs))
        settled = {column: kinds.settle(column, first) for column in columns}
        return cls(source, settled, _shared_styles(source, inputs, list(settled.values())))

    def cut(self, input: Input, scratch: str, size: int | None = None) -> Iterator[TablePiece]:
        """Yields the source's pieces; with images, parts of them whose pixels fit in memory.

        Args:
            size: For a caller that wants only the input's start: about how much a piece holds.
        """
        if scratch.startswith(f"{input.paths[0]}/"):
            raise InputError(
                f"The output is inside {input.paths[0]}, whose files must not change. Give another "
                "output."
            )
        source, columns = self.source, self._columns
        own_styles = _styles(source, input, list(self.styles))
        styles = {
            c: self.styles[c] for c in own_styles if own_styles[c] not in (None, self.styles[c])
        }
        asked = input, image_parts.undecoded(columns), scratch
        has_images = any(column.kind in images.KINDS for column in columns)
        for number, own in enumerate(
            source.cut_start(*asked, size) if size else source.cut(*asked)
        ):
            parts = image_parts.cut(source, own, columns, f"{scratch}rows-{number}")
            yield from (TablePiece(part, styles) for part in (parts if has_images else [own]))

    def read(self, piece: TablePiece) -> Rows:
        """Returns the piece's rows, under the columns as the config gives them."""
        if isinstance(piece.own, image_parts.ImagePart):
            rows = image_parts.read(self.source, piece.own, self._columns)
        else:
            rows = self.source.read(piece.own, self._columns)
        read = {c: self.canonical(cells, c) for c, cells in rows.columns.items()}
        read |= {c: spellings.in_style(read[c], style) for c, style in piece.styles.items()}
        return dataclasses.replace(rows, columns={a: read[c] for a, c in self.settled.items()})

    def canonical(self, cells: pa.Array, column: Column) -> pa.Array:
        """Gives text its one spelling, except in an optional column, which may hold paths."""
        is_text = column.kind in ("text", "texts") and not isinstance(column, OptionalColumn)
        if not is_text or self.source._as_typed:
            return cells
        return spellings.canonical(cells, verbatim=bool(column.verbatim))

    def keeping(self, inputs: Sequence[Input], columns: Sequence[OptionalColumn]) -> Self:
        """Returns the table with further columns, for `copy`."""
        for input in inputs if columns else ():
            self.source.check(input, columns)
        return dataclasses.replace(self, settled=self.settled | {c: c for c in columns})

    def copy(
        self, piece: TablePiece, columns: Sequence[OptionalColumn], count: int
    ) -> dict[str, np.ndarray]:
        """Returns cells as typed, for each of the piece's `count` rows, unreadable or not."""
        copies = {column.name: np.full(count, None) for column in columns}
        if columns:
            own, part = _within(piece)
            source = self.source.model_copy(update={"missing": []})
            rows = source.read(own, columns)
            places = rows.numbers - part.start
            meant = (places >= 0) & (places < count)
            for column, cells in rows.columns.items():
                copies[column.name][places[meant]] = cells.to_numpy(zero_copy_only=False)[meant]
        return copies

    def files_of(self, piece: TablePiece) -> list[str] | None:
        own, rows = _within(piece)
        files = self.source.files_of(own)
        return files and files[rows]

    def dialect_of(self, piece: TablePiece) -> Dialect | None:
        return self.source.dialect_of(_within(piece)[0])

    @property
    def _columns(self) -> list[Column]:
        return list(dict.fromkeys(self.settled.values()))


def _within(piece: TablePiece) -> tuple[Any, slice]:
    """Returns the source's piece, and which of its data rows are meant."""
    if isinstance(piece.own, image_parts.ImagePart):
        return piece.own.piece, slice(piece.own.numbers.start, piece.own.numbers.stop)
    return piece.own, slice(0, None)


def evenly_spaced(inputs: Sequence[_T]) -> list[_T]:
    """Returns the few of `inputs` that are sampled, evenly spaced."""
    return list(inputs[:: -(-len(inputs) // _MOST_SAMPLED)])


def starts(table: SourceTable, inputs: Sequence[Input], size: int) -> Iterator[tuple[Input, Rows]]:
    """Yields the inputs' rows, about `size` bytes at a time, and no more than the caller takes."""
    with tempfile.TemporaryDirectory(prefix="fedbeam-") as scratch:
        for input in inputs:
            for piece in table.cut(input, f"{scratch}/{input.rank}-", size):
                yield input, table.read(piece)


def sample(source: Source, inputs: Sequence[Input], column: Column) -> pa.Array:
    """Returns the first values of a column in the inputs that feed train."""
    train = [input for input in inputs if input.split in (None, "train")]
    parts: list[pa.Array] = []
    rejected: list[tuple[Input, Rejected]] = []
    for input, rows in starts(SourceTable(source, {column: column}), train, _SAMPLE_BYTES):
        parts.append(rows.columns[column].drop_null())
        if column.kind in images.KINDS and not any(map(len, parts)):
            rejected += ((input, row) for row in rows.rejected)
        if max(sum(map(len, parts)), len(rejected)) >= SAMPLE_VALUES:
            break
        if column.verbatim and len(parts[-1]):
            break  # One piece shows whether a label's values are characters.
    if rejected and not any(map(len, parts)):
        raise _no_image(column, *rejected[0])
    return pa.concat_arrays(parts)[:SAMPLE_VALUES] if parts else pa.nulls(0)


def _shared_styles(
    source: Source, inputs: Sequence[Input], columns: Sequence[Column]
) -> dict[Column, str]:
    """Where each file writes all its values one way, one file's `1.0` or `TRUE` is another's.

    Where all files agree, or one mixes two ways, nothing shows that, and values stay as typed.
    """
    if len(inputs) < 2 or not source.spells_numbers:
        return {}
    texts = (c for c in columns if c.kind == "text" and not (c.verbatim or c.is_settled))
    seen: dict[Column, list[str]] = {column: [] for column in texts}
    for input in evenly_spaced(inputs):
        for column, style in _styles(source, input, list(seen)).items():
            if style:
                seen[column].append(style)
            else:
                del seen[column]
    is_partial = len(inputs) > _MOST_SAMPLED
    differing = {c: own for c, own in seen.items() if len(set(own)) > 1 or (own and is_partial)}
    return {c: "7" if own[0] == "7.0" else own[0] for c, own in differing.items()}


def _styles(source: Source, input: Input, columns: Sequence[Column]) -> dict[Column, str | None]:
    """Returns the style of each column that has a value in the input's first rows."""
    table = SourceTable(source, {column: column for column in columns})
    for _, rows in starts(table, [input], _GLANCE_BYTES) if columns else ():
        present = {c: cells for c, cells in rows.columns.items() if cells.null_count < len(cells)}
        return {column: spellings.style_of(cells) for column, cells in present.items()}
    return {}


def _no_image(column: Column, input: Input, row: Rejected) -> InputError:
    """A wrong folder fails every row, and should not take a pass over them all to show."""
    return InputError(
        f"{column.key}: none of the first images can be read. {input.paths[0]}, line {row.line}: "
        f"{row.reason}. Check the files, and for a column of paths the feature's root."
    )
