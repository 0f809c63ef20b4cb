"""Reads the data rows of a piece, and rejects the unreadable ones singly."""

import dataclasses
import os
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pipeline.sources import kinds, values
from pipeline.sources.base import Column, Rows
from pipeline.sources.cells import RowBuilder
from pipeline.sources.csv import headings, workbook
from pipeline.sources.csv.header import CsvLayout
from pipeline.sources.csv.keys import CsvKeys
from pipeline.sources.csv.records import Records, literal
from pipeline.sources.encoding import NOT_TEXT
from pipeline.sources.names import locate
from pipeline.sources.spans import Span

#: How Hive, MySQL and PostgreSQL write a missing value, text too.
NULL = "\\N"


@dataclasses.dataclass(frozen=True)
class CsvPiece:
    """Holds a span, and how its file is read.

    Attributes:
        last_line: The line of the file's last row that is not blank.
        totals: Whether that row sums up the others.
    """

    span: Span
    layout: CsvLayout
    decimal: values.DecimalMark | None = None
    last_line: int = 0
    totals: bool = False


class Cells:
    """Holds the text of some columns of a piece.

    Attributes:
        is_data: Which of the records are data rows.
        kept: The records that split into the table's columns.
        faults: Why each other data row does not, by record.
        by_name: The cells of the kept records.
    """

    def __init__(self, piece: CsvPiece, data: bytes, columns: Sequence[Column]) -> None:
        layout = piece.layout
        self.records = records = Records(data, layout.dialect)
        self.lines = records.lines + piece.span.line
        repeats, self.faults = headings.find(records, layout, piece.span.path, self.lines)
        self.is_data = ~(self._gaps(piece) if layout.keeps_empty else records.blank) & ~repeats
        if layout.is_arff:
            self.is_data &= ~_mask(pc.starts_with(records.texts, "%"))
        keep = self.is_data.copy()
        keep[list(self.faults)] = False

        def reject(unfit: np.ndarray, reason: str) -> None:
            self.faults |= dict.fromkeys(unfit[keep[unfit]].tolist(), reason)
            keep[unfit] = False

        if 0 in records.data:
            reject(records.at(np.flatnonzero(np.frombuffer(records.data, np.uint8) == 0)), NOT_TEXT)
        if piece.totals:
            reject(np.flatnonzero(self.lines[:-1] == piece.last_line), "looks like a row of totals")

        places = locate(columns, [*layout.names, *layout.folders], piece.span.path)
        own = sorted({place for place in places.values() if place < len(layout.names)})
        cells = None
        if layout.width <= len(layout.names):
            cells = records.parse(keep, layout.width, own)
        if cells is None:
            unfit = keep & ~_fits(records, layout)
            for width in np.unique(records.widths[unfit]).tolist():
                reason = f"has {width} field{'s' * (width > 1)}, not {layout.width}"
                reason = "has a value beyond the last column" if width == layout.width else reason
                reject(np.flatnonzero(unfit & (records.widths == width)), reason)
            cells = [_fields(records, np.flatnonzero(keep), place) for place in own]
        if records.lines[-1] > len(records) and b"\r" in records.data:
            cells = [pc.replace_substring_regex(column, r"\r\n?", "\n") for column in cells]
        if workbook.LINE_BREAK.encode() in records.data:
            cells = [pc.replace_substring(column, workbook.LINE_BREAK, "\n") for column in cells]
        self.kept = np.flatnonzero(keep)
        by_place = dict(zip(own, cells, strict=True))
        for place, value in enumerate(layout.folders.values(), len(layout.names)):
            by_place[place] = pa.repeat(pa.scalar(value, pa.string()), len(self.kept))
        self.by_name = {name: by_place[place] for name, place in places.items()}

    def _gaps(self, piece: CsvPiece) -> np.ndarray:
        """Marks the lines that hold no field. In a single column, only those at the end do."""
        gaps = _mask(pc.match_substring_regex(self.records.texts, r"^[ \r\n\x1a]*$"))
        return gaps & (self.lines[:-1] > piece.last_line) if piece.layout.width == 1 else gaps


def read_rows(piece: CsvPiece, columns: Sequence[Column], keys: CsvKeys) -> Rows:
    cells = Cells(piece, piece.span.load(), columns)
    has_null = not keys._as_typed and b"\\" in cells.records.data
    spelling = kinds.Spelling(
        [*keys.markers, *[NULL] * has_null, *["?"] * piece.layout.is_arff],
        piece.decimal or ".",
        os.path.dirname(piece.span.path),
        either_mark=keys._trained is not None and not keys.decimal,
    )
    records = np.flatnonzero(cells.is_data)
    rows = RowBuilder(len(records), spelling)
    for record, reason in cells.faults.items():
        rows.reject(int(np.searchsorted(records, record)), reason)
    kept = np.searchsorted(records, cells.kept) if cells.faults else np.arange(len(records))
    for column in columns:
        rows.add_groups(column, [(kept, cells.by_name[column.name])])
    lines = cells.lines[records]
    return rows.finish(lines.__getitem__, lambda row: cells.records.raw(records[row]).decode())


def _fields(records: Records, kept: np.ndarray, place: int) -> pa.Array:
    """Returns the fields at `place`; null where a row has left out its empty last fields."""
    has_it = records.widths[kept] > place
    cells = records.fields(kept[has_it], place)
    return cells if has_it.all() else cells.take(pa.array(np.cumsum(has_it) - 1, mask=~has_it))


def _fits(records: Records, layout: CsvLayout) -> np.ndarray:
    """Marks the records that have the table's columns, give or take the empty last ones."""
    named = max(place for place, name in enumerate(layout.names, 1) if name)
    widths, header = records.widths, len(layout.names)
    fits = (widths == layout.width) | ((widths == header) & (header > named))
    # A short row that ends in a delimiter has more likely lost a field than its padding.
    short = np.flatnonzero((layout.least <= widths) & (widths <= named) & ~fits)
    last = pc.utf8_trim_whitespace(records.fields(short, widths[short] - 1))
    fits[short] = _mask(pc.not_equal(last, ""))
    if header < layout.width:
        delimiter = literal(layout.dialect.mark)
        padding = rf"""({delimiter}[\s"']*){{{min(layout.width - header, 1000)}}}$"""
        padded = pc.match_substring_regex(records.texts.view(pa.binary()), padding)
        fits &= (widths <= header) | _mask(padded)
    return fits


def _mask(booleans: pa.Array) -> np.ndarray:
    return booleans.to_numpy(zero_copy_only=False)
