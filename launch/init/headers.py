"""Tells whether a delimited file starts with a header or with data."""

import re
from collections.abc import Collection, Sequence

from launch.init.profile import MARKERS
from pipeline.sources.csv import dialect
from pipeline.sources.csv.header import find_layout
from pipeline.sources.csv.keys import CsvKeys
from pipeline.sources.encoding import open_text
from pipeline.sources.values import NOT_AVAILABLE

_NUMBER = re.compile(r"[+-]?[.,]?\d[\d.,:/ T-]*([eE][+-]?\d+|Z)?")  # Or a date.
_ABSENT = {"", *NOT_AVAILABLE, *MARKERS}


def first_rows(path: str, keys: CsvKeys) -> list[list[str]]:
    """The row that the source would take for a header, and some of those below it."""
    head = _head(path, keys)
    layout = find_layout(path, head, keys, [])
    below = (row for row in dialect.detect(path, head, keys, []).rows if row.line >= layout.line)
    top = list(layout.names)
    return [top, *(row.cells for row in below if len(row.cells) >= len(top) and row.cells != top)]


def has_header(rows: Sequence[Sequence[str]], named: Collection[str]) -> bool:
    """Whether the first row differs from the others. The user has `named` some columns."""
    top = list(rows[0])
    if len(top) > 2 and [cell for cell in top if cell] == list(
        map(str, range(sum(map(bool, top))))
    ):
        return True  # As pandas numbers the columns that have no names.
    evidence = 0
    for name, *cells in zip(*rows, strict=False):
        cells = [cell for cell in cells if cell.lower() not in _ABSENT]
        if name.lower() in _ABSENT or not cells:
            continue
        if name in named and name not in cells:
            return True
        if name in cells or _NUMBER.fullmatch(name):
            evidence -= 1
        elif sum(bool(_NUMBER.fullmatch(c)) for c in cells) > 0.9 * len(cells):
            return True
        elif 4 * len(set(cells)) <= len(cells):  # The others repeat, and this one does not.
            evidence += 1
    return evidence >= 0


def is_even(path: str, keys: CsvKeys) -> bool:
    """Whether nearly all of the first rows have one number of fields, and more than one."""
    sample = dialect.detect(path, _head(path, keys), keys, [])
    width = dialect.usual_width(sample.rows)
    return width > 1 and sum(len(row.cells) == width for row in sample.rows) > 0.8 * len(
        sample.rows
    )


def _head(path: str, keys: CsvKeys) -> bytes:
    with open_text(path, keys.encoding) as text:
        return text.peek(dialect.HEAD_BYTES)
