"""The `csv` source: cuts a file between records, and settles how all its pieces are read."""

import dataclasses
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager

import numpy as np

from pipeline import storage
from pipeline.sources import base
from pipeline.sources.base import MAX_ROW_BYTES, Column, Input, Rows
from pipeline.sources.csv import decimal_mark
from pipeline.sources.csv.dialect import HEAD_BYTES, too_long
from pipeline.sources.csv.header import Layout, find_layout, is_totals
from pipeline.sources.csv.keys import CsvKeys
from pipeline.sources.csv.quoting import QuotingEvidence, check_unclosed
from pipeline.sources.csv.records import Dialect, Records
from pipeline.sources.csv.rows import Piece, read_rows
from pipeline.sources.encoding import EncodingEvidence, Text, open_text
from pipeline.sources.values import DecimalMark

_DECIMAL_SAMPLE_BYTES = 1 << 18
_MARKUP = {
    rb"(?i)\s*<(!doctype|html|\?xml)": "an HTML or XML document. Export the table as CSV",
    rb'\s*(\[\s*)?\{\s*"[^"]*"\s*:': "JSON. Set data.source.format to jsonl",
}


class CsvSource(CsvKeys):
    """Delimited text."""

    def names(self, input: Input) -> list[str]:
        """The header's names. With no header and no `columns`, these are the first row's cells."""
        (path,) = input.paths
        with self._open(path) as text:
            head = text.peek(HEAD_BYTES)
        return [name for name in find_layout(path, head, self, []).names if name]

    def check(self, input: Input, columns: Sequence[Column]) -> None:
        (path,) = input.paths
        with self._open(path) as text:
            find_layout(path, text.peek(HEAD_BYTES), self, columns)

    def cut(self, input: Input, columns: Sequence[Column], scratch: str) -> Iterator[Piece]:
        """Yields nothing until the end of the file, whose last row can settle how all are read."""
        (path,) = input.paths
        numeric = [column for column in columns if column.kind in ("number", "integer")]
        pieces: list[Piece] = []
        decimal_matters, totals_line = False, None
        with self._open(path) as text:
            layout = find_layout(path, text.peek(HEAD_BYTES), self, columns)
            encodings, quoting = EncodingEvidence(), QuotingEvidence(path, layout)
            encodings.add(text.read(layout.start), 1)
            head = text.peek(_DECIMAL_SAMPLE_BYTES)
            position = layout.start
            for data, records, line in _blocks(text, layout):
                if text.offset is None:
                    stored, offset = f"{scratch}-{len(pieces):06d}.csv", 0
                    storage.write(stored, data)
                else:
                    stored, offset = path, text.offset + position
                pieces.append(Piece(path, stored, offset, len(data), line, layout))
                position += len(data)
                if len(last := np.flatnonzero(~records.blank)[-1:]):
                    alone = Records(records.raw(last[0]), layout.dialect)
                    sums_up = is_totals(alone.cells(np.arange(1))[0])
                    totals_line = line + int(records.lines[last[0]]) if sums_up else None
                if not text.is_utf8:
                    encodings.add(data, line)
                if not self.quote:
                    quoting.add(records, line)
                if numeric and not self.decimal:
                    decimal_matters = decimal_matters or decimal_mark.may_matter(records)

        encoding = "utf-8" if text.is_utf8 else encodings.verdict(path)
        if not self.quote:
            dialect = Dialect(layout.dialect.delimiter, quoting.verdict())
            layout = dataclasses.replace(layout, dialect=dialect)
        pieces = [dataclasses.replace(piece, layout=layout, encoding=encoding) for piece in pieces]
        decimal = _decimal_mark(pieces, head, numeric) if decimal_matters else self.decimal or "."
        for piece in pieces:
            yield dataclasses.replace(piece, decimal=decimal, totals_line=totals_line)

    def read(self, piece: Piece, columns: Sequence[Column]) -> Rows:
        return read_rows(piece, columns, self.missing)

    def _open(self, path: str) -> AbstractContextManager[Text]:
        return open_text(path, self.encoding, "delimited text", _MARKUP)


def _blocks(text: Text, layout: Layout) -> Iterator[tuple[bytes, Records, int]]:
    """The rest of the text in blocks of whole records, each with the line that it starts on."""
    line, rest, final = layout.line, b"", False
    while not final:
        # Doubling keeps the time linear while a long record is looked at again and again.
        size = max(base.PIECE_BYTES, len(rest))
        fresh = text.read(size)
        data, final = rest + fresh, len(fresh) < size
        records = Records(data, layout.dialect, final=final)
        data, rest = data[: len(records.data)], data[len(records.data) :]
        if len(long := np.flatnonzero(np.diff(records.bounds) > MAX_ROW_BYTES)):
            raise too_long(text.path, line + records.lines[long[0]])
        if len(rest) > 3 * MAX_ROW_BYTES:
            raise too_long(text.path, line + records.lines[-1])
        check_unclosed(text.path, records, line, layout.width, rest)
        if data:
            yield data, records, line
        line += int(records.lines[-1])


def _decimal_mark(pieces: list[Piece], head: bytes, columns: Sequence[Column]) -> DecimalMark:
    """Asks the start of the data, and only if that is not enough every piece."""
    first = pieces[0]
    evidence = decimal_mark.DecimalEvidence(columns)
    evidence.add(first, Records(head, first.layout.dialect, final=False).data)
    if not evidence.is_clear:
        evidence = decimal_mark.DecimalEvidence(columns)
        for piece in pieces:
            evidence.add(piece, piece.load())
    return evidence.verdict(first.path, first.layout.dialect.delimiter)
