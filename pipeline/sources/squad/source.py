"""Reads the list of articles under `data`, a few at a time.

{"data": [{"title": ..., "paragraphs": [{"context": ..., "qas": [...]}, ...]}, ...]}
"""

import dataclasses
import json
import re
from collections.abc import Iterator, Sequence

from pipeline.errors import InputError
from pipeline.sources import base, spans
from pipeline.sources.base import Column, Input, Rows
from pipeline.sources.cells import RowBuilder
from pipeline.sources.encoding import DecodedText
from pipeline.sources.jsonl import brackets, objects
from pipeline.sources.jsonl.columns import add_columns
from pipeline.sources.jsonl.keys import JsonKeys
from pipeline.sources.names import spell
from pipeline.sources.spans import Framing, Span
from pipeline.sources.squad import articles

MAX_ARTICLE_BYTES = 64 << 20

_HEAD_BYTES = 1 << 18
_DATA = re.compile(rb'"data"\s*:\s*\[')
_BETWEEN, _END = re.compile(rb"\s*,?\s*"), re.compile(rb"\s*,?\s*\]")
_FORM = 'It should be {"data": [{"title": ..., "paragraphs": [...]}, ...]}.'


def _bounds(data: bytes) -> Iterator[tuple[int, int]]:
    """Yields where each whole article starts and ends, up to the end of their list."""
    previous = 0
    for start, end in zip(*brackets.outer_objects(data), strict=True):
        if _END.match(data, previous):
            return
        yield start, (previous := end)


_ARTICLES = Framing(
    lambda data: max((end for _, end in _bounds(data)), default=0),
    "Check that its quotes and braces are closed, or divide its paragraphs among several.",
    "article",
    MAX_ARTICLE_BYTES,
)


@dataclasses.dataclass(frozen=True)
class _SquadPiece:
    span: Span
    keys: dict[str, str]


@dataclasses.dataclass(frozen=True)
class _Article:
    """Holds an article that starts on `line`, and its `text` in the file."""

    line: int
    text: bytes
    keys: objects.Object

    def line_of(self, entry: articles.SquadRow) -> int:
        """Returns the line of the question's id, or else the article's own."""
        id = entry.raw.get("id") if type(entry.raw) is dict else None
        spelt = re.escape(str(id).encode(errors="replace"))
        match = id and re.search(rb'"id"\s*:\s*"?%b["\s,}]' % spelt, self.text)
        return self.line + spans.count_lines(self.text[: match.start() if match else 0])


class SquadSource(JsonKeys):
    """Reads one row a question, with the usual columns and any key of its article or paragraph."""

    def names(self, input: Input) -> list[str]:
        names = (n for row in self._first(input) for n in objects.names(row, leaves=True))
        return list(dict.fromkeys([*articles.USUAL, *names]))[: base.MAX_COLUMNS]

    def check(self, input: Input, columns: Sequence[Column]) -> None:
        self._keys(input, columns)

    def cut(self, input: Input, columns: Sequence[Column], scratch: str) -> Iterator[_SquadPiece]:
        keys = self._keys(input, columns)
        with self._open(input.paths[0]) as text:
            for span in spans.cut(text, _ARTICLES, scratch, _skip_to_articles(text)):
                yield _SquadPiece(span, keys)

    def read(self, piece: _SquadPiece, columns: Sequence[Column]) -> Rows:
        span = piece.span
        # Settled columns are those of rows to predict on, whose answers do not matter.
        with_answers = not any(column.is_settled for column in columns)
        entries = [
            (article, entry)
            for article in _articles(span.load(), span.path, span.line, span.is_last)
            for entry in articles.entries(article.keys, with_answers=with_answers)
        ]
        rows = RowBuilder(len(entries), self._spelling(span.path))
        for row, (_, entry) in enumerate(entries):
            if entry.fault:
                rows.reject(row, entry.fault)
        add_columns(rows, [entry.cells for _, entry in entries], columns, piece.keys)
        return rows.finish(
            lambda row: entries[row][0].line_of(entries[row][1]),
            lambda row: json.dumps(entries[row][1].raw, ensure_ascii=False),
        )

    def _keys(self, input: Input, columns: Sequence[Column]) -> dict[str, str]:
        rows = (objects.names(row, leaves=False) for row in self._first(input))
        return spell(columns, [articles.USUAL, *rows], input.paths[0], self.optional)

    def _first(self, input: Input) -> list[objects.Object]:
        """Returns the rows of the first articles."""
        (path,) = input.paths
        with self._open(path) as text:
            line = _skip_to_articles(text)
            data = _ARTICLES.peek(text, _HEAD_BYTES, line)
            is_last = len(text.peek(len(data) + 1)) == len(data)
        first = [a.keys for a in _articles(data, path, line, is_last)]
        if not first:
            raise InputError(f"{path} has no articles. Fill it, or drop it from data.source.files.")
        if not any("paragraphs" in article for article in first):
            raise InputError(f"{path} is not SQuAD's JSON: its data has no 'paragraphs'. {_FORM}")
        rows = (e.cells for a in first for e in articles.entries(a, with_answers=False))
        return list(rows)[: base.HEAD_ROWS]


def _skip_to_articles(text: DecodedText) -> int:
    """Reads up to the first article, and returns the line there."""
    if not (match := _DATA.search(text.peek(_HEAD_BYTES))):
        raise InputError(f"{text.path} is not SQuAD's JSON: it has no list under 'data'. {_FORM}")
    return 1 + spans.count_lines(text.read(match.end()))


def _articles(data: bytes, path: str, line: int, is_last: bool) -> Iterator[_Article]:
    previous = 0
    for start, end in _bounds(data):
        line += spans.count_lines(gap := data[previous:start])
        if not _BETWEEN.fullmatch(gap):
            raise _malformed(path, line, gap)
        if end - start > _ARTICLES.limit:
            raise _ARTICLES.too_long(path, line)
        try:
            keys = objects.parse(text := data[start:end])
        except ValueError as error:  # How many questions are lost cannot be known, so we stop.
            raise InputError(f"{path}, line {line}: the article {error}. Mend the file.") from None
        yield _Article(line, text, keys)
        line, previous = line + spans.count_lines(text), end
    rest = data[previous:]
    if is_last and not _END.match(rest):
        raise _malformed(path, line + spans.count_lines(rest[: -len(rest.lstrip())]), rest)
    if b'"paragraphs"' in rest:
        raise InputError(f"{path} has articles after its list 'data'. Keep each SQuAD file apart.")


def _malformed(path: str, line: int, text: bytes) -> InputError:
    shown = repr(spans.shown(b" ".join(text[:999].split())[:60])) if text.strip() else "nothing"
    return InputError(
        f"{path}, line {line}: expected a whole article or the end of the list, but found {shown}. "
        "Mend it, or copy the file again if it is cut short."
    )
