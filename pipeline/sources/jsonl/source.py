"""Defines the `jsonl` source."""

import contextlib
import dataclasses
import itertools
from collections.abc import Iterator, Sequence

from pipeline.errors import InputError
from pipeline.sources import base, spans
from pipeline.sources.base import Column, Input, NoRows, Rows
from pipeline.sources.cells import RowBuilder
from pipeline.sources.encoding import DecodedText
from pipeline.sources.files import partitions
from pipeline.sources.jsonl import objects
from pipeline.sources.jsonl.columns import add_columns
from pipeline.sources.jsonl.keys import JsonKeys
from pipeline.sources.jsonl.layout import JsonLayout
from pipeline.sources.names import spell
from pipeline.sources.spans import Span

_HEAD_BYTES = 2 * base.MAX_ROW_BYTES


@dataclasses.dataclass(frozen=True)
class _JsonlPiece:
    span: Span
    layout: JsonLayout
    keys: dict[str, str]


class JsonlSource(JsonKeys):
    """Reads one row an object. A nested key is a column under its dotted name."""

    def names(self, input: Input) -> list[str]:
        with self._open(input.paths[0]) as text:
            head = _Head(text)
        names = (name for each in head.rows() for name in objects.names(each, leaves=True))
        return list(dict.fromkeys(names))[: base.MAX_COLUMNS]

    def check(self, input: Input, columns: Sequence[Column]) -> None:
        with self._open(input.paths[0]) as text:
            _Head(text).keys(columns, self.optional)

    def cut(self, input: Input, columns: Sequence[Column], scratch: str) -> Iterator[_JsonlPiece]:
        return self.cut_start(input, columns, scratch, base.PIECE_BYTES)

    def cut_start(
        self, input: Input, columns: Sequence[Column], scratch: str, size: int
    ) -> Iterator[_JsonlPiece]:
        with self._open(input.paths[0]) as text:
            head = _Head(text)
            keys = head.keys(columns, self.optional)
            for span in spans.cut(text, head.layout.framing, scratch, size=size):
                yield _JsonlPiece(span, head.layout, keys)

    def read(self, piece: _JsonlPiece, columns: Sequence[Column]) -> Rows:
        span = piece.span
        texts, lines = piece.layout.split(span.load(), span.path, span.line, span.is_last)
        rows = RowBuilder(len(texts), self._spelling(span.path))
        parsed, folders = [], partitions(span.path)
        for row, text in enumerate(texts):
            try:
                parsed.append(folders | objects.parse(text) if folders else objects.parse(text))
            except ValueError as error:
                parsed.append({})
                rows.reject(row, str(error))
        add_columns(rows, parsed, columns, piece.keys)
        return rows.finish(lines.__getitem__, lambda row: texts[row].decode())


class _Head:
    """Holds the first rows of a file."""

    def __init__(self, text: DecodedText) -> None:
        self._path = text.path
        self.layout = JsonLayout.detect(text.peek(_HEAD_BYTES))
        data = self.layout.framing.peek(text, _HEAD_BYTES, 1)
        self._texts, self._lines = self.layout.split(data, text.path, 1, is_last=False)
        if not self._texts:
            raise NoRows(f"{text.path} has no rows. Fill it, or leave it out of data.source.files.")
        if next(self.rows(), None) is None:
            try:
                objects.parse(self._texts[0])
            except ValueError as error:
                raise InputError(
                    f"{text.path}, line {self._lines[0]}: {spans.shown(self._texts[0][:60])!r} "
                    f"{error}. Write one JSON object a row, or change data.source.format."
                ) from None

    def rows(self) -> Iterator[objects.Object]:
        for text in itertools.islice(self._texts, base.HEAD_ROWS):
            with contextlib.suppress(ValueError):
                yield partitions(self._path) | objects.parse(text)

    def keys(self, columns: Sequence[Column], optional: Sequence[str]) -> dict[str, str]:
        """Returns each column's name as the file spells it."""
        if len(self._texts) == 1:
            self._refuse_wrapper(next(self.rows()), columns)
        rows = (objects.names(each, leaves=False) for each in self.rows())
        return spell(columns, rows, self._path, optional)

    def _refuse_wrapper(self, only: objects.Object, columns: Sequence[Column]) -> None:
        """Explains a file of one object that is not a row, but holds the rows."""
        if "user_data" in only:
            raise InputError(f"{self._path} is LEAF's JSON. Set data.source.format to leaf.")
        for key, value in only.items():
            first = value[0] if type(value) is list and value else None
            if type(first) is dict and any(c.name in first and c.name not in only for c in columns):
                raise InputError(
                    f"{self._path} is one object, with its rows under {key[:80]!r}. Write them "
                    "one a line (jq -c '.KEY[]'), or as an array with nothing around it."
                )
        if ("data" in only and "columns" in only) or all(map(_is_indexed, only.values())):
            raise InputError(
                f"{self._path} is one object that holds a whole table. In pandas, write it with "
                "to_json(orient='records')."
            )


def _is_indexed(value: object) -> bool:
    return type(value) is dict and len(value) > 1 and all(map(str.isdecimal, value))
