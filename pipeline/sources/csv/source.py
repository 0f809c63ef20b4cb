"""Defines the `csv` source, which cuts a file between records and settles how all are read."""

import contextlib
import dataclasses
import io
import re
from collections.abc import Iterator, Sequence
from typing import Self

import numpy as np

from pipeline.prepared import manifest
from pipeline.sources import base
from pipeline.sources.base import MAX_ROW_BYTES, Column, Input, Rows
from pipeline.sources.csv import decimal_mark, dialect, header, workbook
from pipeline.sources.csv.header import CsvLayout, find_layout
from pipeline.sources.csv.keys import CsvKeys
from pipeline.sources.csv.quoting import QuotingEvidence, check_unclosed
from pipeline.sources.csv.records import NO_DELIMITER, Records
from pipeline.sources.csv.rows import CsvPiece, read_rows
from pipeline.sources.encoding import DecodedText, open_text
from pipeline.sources.spans import Span

_MARKUP = {
    rb"(?i)\s*<(!doctype|html|\?xml)": "an HTML or XML document. Export the table as CSV",
    rb'\s*(\[\s*)?\{\s*"[^"]*"\s*:': "JSON. Set data.source.format to jsonl",
}
_ARFF = re.compile(rb"(?is)(?:\s|%[^\n]*+)*+@relation\s.*?\n\s*@data[^\n]*\n")
_ATTRIBUTE = re.compile(r"""(?im)^\s*@attribute\s+(?:'([^']*)'|"([^"]*)"|(\S+))""")


class CsvSource(CsvKeys):
    """Reads delimited text, or a sheet of a workbook. A folder `name=value` adds a column."""

    spells_numbers = True

    def names(self, input: Input) -> list[str]:
        """Returns the header's names: with no header and no `columns`, the first row's cells."""
        layout = self.layout(input, [])
        return [*filter(None, layout.names), *layout.folders]

    def check(self, input: Input, columns: Sequence[Column]) -> None:
        self.layout(input, columns)

    def layout(self, input: Input, columns: Sequence[Column]) -> CsvLayout:
        with self._open(input.paths[0]) as (text, keys):
            return find_layout(text.path, text.peek(dialect.HEAD_BYTES), keys, columns)

    def cut(self, input: Input, columns: Sequence[Column], scratch: str) -> Iterator[CsvPiece]:
        """Yields nothing until the end of the file, whose last row can settle how all are read."""
        with self._open(input.paths[0]) as (text, keys):
            evidence = _Evidence(text, keys, columns)
            spans = list(evidence.spans(text, scratch, base.PIECE_BYTES))
        if spans:
            settled = evidence.settle(spans)
            yield from (dataclasses.replace(settled, span=span) for span in spans)

    def cut_start(
        self, input: Input, columns: Sequence[Column], scratch: str, size: int
    ) -> Iterator[CsvPiece]:
        with self._open(input.paths[0]) as (text, keys):
            evidence, settled = _Evidence(text, keys, columns), None
            for span in evidence.spans(text, scratch, size):
                settled = settled or evidence.settle([span])
                yield dataclasses.replace(settled, span=span)

    def dialect_of(self, piece: CsvPiece) -> manifest.Dialect:
        written = piece.layout.dialect
        return manifest.Dialect(
            delimiter=written.delimiter,
            quote=written.quote,
            decimal=piece.decimal,
            bare_na=written.bare_na,
            header=piece.layout.replaced,
        )

    def read(self, piece: CsvPiece, columns: Sequence[Column]) -> Rows:
        return read_rows(piece, columns, self)

    @contextlib.contextmanager
    def _open(self, path: str) -> Iterator[tuple[DecodedText, Self]]:
        """Yields the file's text, and the keys with what the file states of itself."""
        if workbook.is_workbook(path):
            content = io.BytesIO(workbook.as_csv(path, self.sheet))
            stated = {"delimiter": ",", "quote": '"', "decimal": "."}
            yield (
                DecodedText(path, content, "utf-8", in_place=False),
                self.model_copy(update=stated),
            )
            return
        with open_text(path, self.encoding, "delimited text", _MARKUP) as text:
            keys = self
            if arff := _ARFF.match(text.peek(dialect.HEAD_BYTES)):
                names = ["".join(each) for each in _ATTRIBUTE.findall(arff[0].decode())]
                top = {"columns": names, "skip_lines": arff[0].count(b"\n")}
                keys = self.model_copy(update={**top, "quote": self.quote or "'"})
                keys._is_arff = True
            yield text, keys


class _Evidence:
    """Gathers what a file's records show of how it is written, while it is cut."""

    def __init__(self, text: DecodedText, keys: CsvKeys, columns: Sequence[Column]) -> None:
        self._keys = keys
        layout = find_layout(text.path, text.peek(dialect.HEAD_BYTES), keys, columns)
        self._layout = dataclasses.replace(layout, first=[])  # It travels with every piece.
        self._numeric = [column for column in columns if column.kind in ("number", "integer")]
        self._quoting = QuotingEvidence(text.path, layout)
        self._has_marks, self._last_line, self._has_totals = False, 0, False
        # A file with another delimiter than train's was written by other rules.
        trained = keys._trained or manifest.Dialect()
        is_alike = layout.dialect.delimiter in (trained.delimiter, NO_DELIMITER)
        self._trained = trained if is_alike or not trained.delimiter else manifest.Dialect()

    def spans(self, text: DecodedText, scratch: str, size: int) -> Iterator[Span]:
        text.read(self._layout.start)
        line = self._layout.line
        while records := _peek(text, self._layout, size, line):
            if len(last := np.flatnonzero(~records.blank)[-1:]):
                alone = Records(records.raw(last[0]), records.dialect)
                self._has_totals = header.is_totals(alone.cells(np.arange(1))[0])
                self._last_line = line + int(records.lines[last[0]])
            if not self._keys.quote:
                self._quoting.add(records, line)
            if self._numeric and not self._keys.decimal:
                self._has_marks = self._has_marks or decimal_mark.may_matter(records)
            yield Span.take(text, len(records.data), line, scratch)
            line += int(records.lines[-1])

    def settle(self, spans: Sequence[Span]) -> CsvPiece:
        """Returns the first piece, read as all of the file's must be."""
        layout, trained = self._layout, self._trained
        if not self._keys.quote:
            written = dataclasses.replace(
                layout.dialect, quote=self._quoting.verdict(trained.quote)
            )
            layout = dataclasses.replace(layout, dialect=written)
        piece = CsvPiece(spans[0], layout, self._keys.decimal)
        if spans[-1].is_last:
            piece = dataclasses.replace(piece, last_line=self._last_line, totals=self._has_totals)
        if piece.decimal:
            return piece
        asked = spans if self._has_marks or trained.decimal == "," else []
        mark = decimal_mark.settle(piece, asked, self._numeric, trained.decimal)
        return dataclasses.replace(piece, decimal=mark)


def _peek(text: DecodedText, layout: CsvLayout, size: int, line: int) -> Records | None:
    """Returns the next whole records: about `size` bytes, and at least one."""
    while data := text.peek(size):
        records = Records(data, layout.dialect, final=len(data) < size)
        rest = data[len(records.data) :]
        if len(long := np.flatnonzero(np.diff(records.bounds) > MAX_ROW_BYTES)):
            raise dialect.too_long(text.path, line + records.lines[long[0]])
        if len(rest) > 3 * MAX_ROW_BYTES:
            raise dialect.too_long(text.path, line + records.lines[-1])
        check_unclosed(text.path, records, line, layout.width, rest)
        if records:
            return records
        size *= 2  # So the time stays linear while a long record is looked at again and again.
    return None
