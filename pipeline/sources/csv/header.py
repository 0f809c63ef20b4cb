"""Finds a file's header, its column names, and the place where its data starts."""

import dataclasses
import itertools
import re
import statistics
from collections.abc import Sequence

from pipeline.errors import InputError
from pipeline.sources.base import Column
from pipeline.sources.csv import dialect
from pipeline.sources.csv.dialect import Row, usual_width
from pipeline.sources.csv.keys import CsvKeys
from pipeline.sources.csv.records import Dialect
from pipeline.sources.names import locate, loose
from pipeline.sources.values import NOT_AVAILABLE

_MOST_TITLES = 10
_TWINS = (
    "Rename one, or skip the header with data.source.skip_lines and give other names in "
    "data.source.columns."
)
_TOTAL = re.compile(r"(?i)((grand )?totals?|sum):?")
_NUMBER = re.compile(r"[+-]?[.,]?\d[\d.,]*([eE][+-]?\d+)?")


@dataclasses.dataclass(frozen=True)
class Layout:
    """How a file's table is laid out.

    Attributes:
        names: The header's cells. Those of unnamed columns are empty.
        width: How many fields its rows have, empty ones at the end included.
        titles: The other lines above the data. They come again where files were joined.
        start: The offset of the data in the text.
        line: The line on which the data starts.
    """

    dialect: Dialect
    names: tuple[str, ...]
    width: int
    titles: tuple[str, ...]
    start: int
    line: int


def find_layout(path: str, head: bytes, keys: CsvKeys, columns: Sequence[Column]) -> Layout:
    """Reads the layout from `head`, the start of the file, and checks that it has `columns`."""
    sample = dialect.detect(path, head, keys, [column.name for column in columns])
    rows = sample.rows
    if keys.columns:
        names = [name.strip() for name in keys.columns]
        locate(columns, names, f"{path}: data.source.columns")
        header = next((i for i, row in enumerate(rows) if is_header(row.cells, names)), None)
        if header is not None and any(2 * row.used > len(names) for row in rows[:header]):
            header = None  # It came with a file that was joined to this one.
        if header is not None:
            check_order(f"{path}, line {rows[header].line}", rows[header].cells, names)
    else:
        header = _find_header(path, rows, columns)
        names = rows[header].cells
        locate(columns, names, f"{path}, line {rows[header].line}", _TWINS)

    titles = rows[: _count_titles(rows, len(names)) if header is None else header]
    data = rows[len(titles) + (header is not None) :]
    if header is not None and _starts_with_units(data):
        titles.append(data.pop(0))
    if not data and len(head) < dialect.HEAD_BYTES:
        raise InputError(
            f"{path} has a header but no rows. Fill it, or leave it out of data.source.files."
        )
    width = _data_width(path, data, names) if data else len(names)
    start, line = (data[0].start, data[0].line) if data else (rows[-1].end, rows[-1].next_line)
    above = tuple(filter(None, [sample.sep_line, *(row.text for row in titles)]))
    return Layout(sample.dialect, tuple(names), width, above, start, line)


def is_header(cells: Sequence[str], names: Sequence[str]) -> bool:
    """Whether the cells are the names, in any order."""
    return sorted(map(loose, filter(None, cells))) == sorted(map(loose, filter(None, names)))


def check_order(where: str, cells: Sequence[str], names: Sequence[str]) -> None:
    if any(loose(cell) != loose(name) for cell, name in zip(cells, names, strict=False)):
        raise InputError(
            f"{where}: this header has the columns in the order {', '.join(cells)[:200]}, not "
            f"{', '.join(names)[:200]}. List each table as a file of its own in "
            "data.source.files, and give data.source.columns only for files with no header."
        )


def _find_header(path: str, rows: list[Row], columns: Sequence[Column]) -> int:
    """The first row with the most of the needed names, or else the first as wide as the table."""
    wanted = {loose(column.name) for column in columns}
    width = usual_width(rows)
    found = [len(wanted.intersection(map(loose, row.cells))) for row in rows]
    used = statistics.median_low(row.used for row in rows)
    header = max(range(len(rows)), key=lambda i: (found[i], rows[i].used >= used))
    row = rows[header]
    if wanted and not found[header] and any(map(_NUMBER.fullmatch, row.cells)):
        raise InputError(
            f"{path}, line {row.line}: {row.text[:80]!r} looks like data, and no line names the "
            f"column '{columns[0].name}'. If the file has no header, name its {width} columns in "
            "data.source.columns."
        )
    if wanted and not found[header]:
        try:
            locate(columns, row.cells, f"{path}, line {row.line}")
        except InputError as error:
            raise InputError(
                f"{error} If the file has no header, name its columns in data.source.columns. "
                "If its fields are split wrongly, set data.source.delimiter."
            ) from None
    if found[header] == len(wanted):
        _check_titles(path, rows[:header], row, rows[header + 1 :])
    return header


def _check_titles(path: str, titles: list[Row], header: Row, data: list[Row]) -> None:
    """Refuses to pass over lines above the header that look like the rows below it."""
    shapes = {(row.used, _shape(row)) for row in data}
    alike = [row for row in titles if (row.used, _shape(row)) in shapes]
    if len(alike) > 2 or any(row.used > 2 and any(_shape(row)) for row in alike):
        raise InputError(
            f"{path}, line {alike[0].line}: {alike[0].text[:80]!r} looks like data, but the header "
            f"seems to be line {header.line}. Set data.source.skip_lines to {header.line - 1} to "
            "ignore what is above it, or name the columns in data.source.columns to read it."
        )


def _shape(row: Row) -> tuple[bool, ...]:
    return tuple(bool(_NUMBER.fullmatch(cell)) for cell in row.cells)


def _starts_with_units(data: list[Row]) -> bool:
    """Whether the first row has words just where the next has numbers, and no other text."""
    if len(data) < 2 or len(data[0].cells) != len(data[1].cells):
        return False
    cells = list(zip(data[0].cells, data[1].cells, _shape(data[1]), strict=True))
    return (
        any(below and not is_number for _, below, is_number in cells)
        and all(is_number or not cell for cell, _, is_number in cells)
        and not any(map(str.isdigit, data[0].text))
        and not any(cell.lower() in (*NOT_AVAILABLE, "?") for cell in data[0].cells)
    )


def is_totals(cells: Sequence[str]) -> bool:
    """Whether the cells are the word "Total" and numbers, as in a spreadsheet's last row."""
    label, *sums = [cell for cell in cells if cell] or [""]
    return bool(_TOTAL.fullmatch(label) and sums and all(map(_NUMBER.fullmatch, sums)))


def _count_titles(rows: list[Row], width: int) -> int:
    """How many rows at the top of a file with no header are titles. In doubt, a row is data."""
    for count, (row, below) in enumerate(itertools.pairwise(rows)):
        if len(row.cells) < width:
            is_title = row.used == 1 or row.text.startswith("#") or below.line > row.next_line
        else:  # A spreadsheet pads its title with empty cells.
            is_title = row.used == 1 and width > 2 and " " in row.cells[0]
            is_title = is_title and all(other.used > 1 for other in rows[count + 3 :])
        if not is_title or any(_shape(row)) or count == _MOST_TITLES:
            return count
    return len(rows) - 1


def _data_width(path: str, data: list[Row], names: Sequence[str]) -> int:
    """The width of the rows, which differs from the header's only by empty cells at the end."""
    width = usual_width(data)
    usual = [row for row in data if len(row.cells) == width]
    named = max(place for place, name in enumerate(names, 1) if name)
    if width < named or 2 * len(usual) <= len(data):
        return len(names)
    if 2 * sum(row.used > len(names) for row in usual) <= len(usual):
        return width
    if len(usual) < len(data):
        return len(names)
    raise InputError(
        f"{path}, line {usual[0].line}: rows such as {usual[0].text[:80]!r} have {width} fields, "
        f"but the header has {len(names)}. Skip it with data.source.skip_lines and name every "
        "column in data.source.columns."
    )
