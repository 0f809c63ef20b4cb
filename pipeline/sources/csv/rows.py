"""Reads the data rows of a piece, and rejects the unreadable ones singly."""

import dataclasses
import os
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pipeline import storage
from pipeline.sources import kinds, values
from pipeline.sources.base import Column, Rejected, Rows
from pipeline.sources.csv import headings
from pipeline.sources.csv.header import Layout
from pipeline.sources.csv.records import Records, literal
from pipeline.sources.encoding import to_utf8
from pipeline.sources.names import locate


@dataclasses.dataclass(frozen=True)
class Piece:
    """Whole records of the file `path` from `line` on, kept as a byte range of `stored`.

    Attributes:
        totals_line: The line of the file's last row, if that sums up the others.
    """

    path: str
    stored: str
    offset: int
    size: int
    line: int
    layout: Layout
    encoding: str = "utf-8"
    decimal: values.DecimalMark = "."
    totals_line: int | None = None

    def load(self) -> bytes:
        return storage.read_range(self.stored, self.offset, self.size)


class Cells:
    """The text of some columns of a piece.

    Attributes:
        is_data: Which of the records are data rows.
        kept: The records that split into the table's columns.
        faults: Why each other data row does not, by record.
        by_name: The cells of the kept records.
    """

    def __init__(self, piece: Piece, data: bytes, columns: Sequence[Column]) -> None:
        layout = piece.layout
        self.records = records = Records(to_utf8(data, piece.encoding), layout.dialect)
        self.lines = records.lines + piece.line
        repeats, self.faults = headings.find(records, layout, piece.path, self.lines)
        self.is_data = ~records.blank & ~repeats
        keep = self.is_data.copy()
        keep[list(self.faults)] = False

        if b"\0" in records.data:
            damaged = records.at(np.flatnonzero(np.frombuffer(records.data, np.uint8) == 0))
            reason = f"has a NUL or a byte that is not {piece.encoding} (data.source.encoding)"
            self.faults |= dict.fromkeys(damaged[keep[damaged]].tolist(), reason)
            keep[damaged] = False

        if piece.totals_line:
            for record in np.flatnonzero(keep & (self.lines[:-1] == piece.totals_line)).tolist():
                self.faults[record] = "looks like a row of totals"
                keep[record] = False

        places = locate(columns, layout.names, piece.path)
        distinct = sorted(set(places.values()))
        cells = None
        if layout.width <= len(layout.names):
            cells = records.parse(keep, layout.width, distinct)
        if cells is None:
            for record in np.flatnonzero(keep & ~_fits(records, layout)).tolist():
                width = records.widths[record]
                self.faults[record] = f"has {width} field{'s' * int(width > 1)}, not {layout.width}"
                keep[record] = False
            cells = [records.fields(np.flatnonzero(keep), place) for place in distinct]
        if records.lines[-1] > len(records) and b"\r" in records.data:
            cells = [pc.replace_substring_regex(column, r"\r\n?", "\n") for column in cells]
        by_place = dict(zip(distinct, cells, strict=True))
        self.by_name = {name: by_place[place] for name, place in places.items()}
        self.kept = np.flatnonzero(keep)


def read_rows(piece: Piece, columns: Sequence[Column], missing: Sequence[str]) -> Rows:
    cells = Cells(piece, piece.load(), columns)
    faults = dict(cells.faults)
    readable = np.ones(len(cells.kept), bool)
    arrays = {}
    spelling = kinds.Spelling(missing, piece.decimal, os.path.dirname(piece.path))
    for column in columns:
        converted = kinds.convert(cells.by_name[column.name], column, spelling)
        arrays[column] = converted.values
        for row, reason in converted.failures.items():
            faults.setdefault(int(cells.kept[row]), f"{column.name}: {reason}")
            readable[row] = False
    if not readable.all():
        arrays = {column: array.filter(readable) for column, array in arrays.items()}
    rejected = [
        Rejected(
            int(cells.lines[record]),
            reason,
            cells.records.raw(record).decode().replace("\0", "\ufffd"),
        )
        for record, reason in sorted(faults.items())
    ]
    numbers = np.cumsum(cells.is_data) - 1
    return Rows(arrays, numbers[cells.kept[readable]], rejected)


def _fits(records: Records, layout: Layout) -> np.ndarray:
    """Which records have the table's columns, give or take the empty ones at its end."""
    named = max(place for place, name in enumerate(layout.names, 1) if name)
    widths, header = records.widths, len(layout.names)
    fits = (widths == layout.width) | ((widths == header) & (header > named))
    if named < layout.width:
        # A short row that ends in a delimiter has more likely lost a field than its padding.
        bare = np.flatnonzero((widths == named) & ~fits)
        last = pc.utf8_trim_whitespace(records.fields(bare, named - 1))
        fits[bare] = _mask(pc.not_equal(last, ""))
    if header < layout.width:
        delimiter = literal(layout.dialect.delimiter.encode())
        padding = rf"""({delimiter}[\s"']*){{{min(layout.width - header, 1000)}}}$"""
        padded = pc.match_substring_regex(records.texts.view(pa.binary()), padding)
        fits &= (widths <= header) | _mask(padded)
    return fits


def _mask(booleans: pa.Array) -> np.ndarray:
    return booleans.to_numpy(zero_copy_only=False)
