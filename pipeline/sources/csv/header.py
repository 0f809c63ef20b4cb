"""Finds a file's header, its column names, and the place where its data starts."""

import dataclasses
import itertools
import re
import statistics
from collections.abc import Collection, Sequence

import numpy as np

from pipeline.errors import InputError
from pipeline.sources.base import Column, NoRows
from pipeline.sources.csv import dialect
from pipeline.sources.csv.dialect import NUMBER, RecordSample, Row, usual_width
from pipeline.sources.csv.keys import CsvKeys
from pipeline.sources.csv.records import CsvDialect, Records
from pipeline.sources.files import partitions
from pipeline.sources.names import locate, loose
from pipeline.sources.values import MARKERS, NOT_AVAILABLE

_MOST_TITLES, _MOST_COMMENTS = 10, 1000
_SAME_NAME_REMEDY = (
    "Rename one, or skip the header with data.source.skip_lines and give other names in "
    "data.source.columns."
)
_TOTAL = re.compile(r"(?i)((grand )?totals?|sum):?")
_NUMBER_OR_TIME = re.compile(r"[+-]?[.,]?\d[\d.,:/ T-]*([eE][+-]?\d+|Z|%)?")
_QUOTED = re.compile(r'"(?:[^"]|"")*"')
_BARE_WORD = re.compile(r"(?<![\w.])(?!(?:NA|NaN|Inf|TRUE|FALSE)\b)[^\W\d]")


@dataclasses.dataclass(frozen=True)
class CsvLayout:
    """Describes how a file's table is laid out.

    Attributes:
        names: The header's cells. Those of unnamed columns are empty.
        width: How many fields its rows have, empty ones at the end included.
        least: How many a row needs. It may leave out the others, which are nearly always empty.
        folders: The further columns that the names of the file's folders give.
        first: The cells of the first rows of data.
        keeps_empty: Whether a row of empty cells is a row, as it is among those to predict on.
        is_arff: Whether `?` is missing, and a line that starts with `%` a comment.
        replaced: The header that `columns` replaces, if `skip_lines` ends with one.
        titles: The other lines above the data. They come again where files were joined.
        start: The offset of the data in the text.
        line: The line on which the data starts.
    """

    dialect: CsvDialect
    names: tuple[str, ...]
    width: int
    least: int
    folders: dict[str, str | None]
    first: list[list[str]]
    keeps_empty: bool
    is_arff: bool
    replaced: tuple[str, ...] | None
    titles: tuple[str, ...]
    start: int
    line: int


def find_layout(path: str, head: bytes, keys: CsvKeys, columns: Sequence[Column]) -> CsvLayout:
    """Reads the layout from `head`, the start of the file, and checks that it has `columns`."""
    folders, is_new = partitions(path), keys._trained is not None
    own = [column for column in columns if loose(column.name) not in map(loose, folders)]
    sample = dialect.detect(path, head, keys, [column.name for column in own])
    rows = _with_commented_header(sample, keys.columns or [column.name for column in own])
    if not rows:
        raise NoRows(f"{path} holds only comments. Fill it, or leave it out of data.source.files.")
    if keys.columns:
        names = [name.strip() for name in keys.columns]
        locate(own, names, f"{path}: data.source.columns")
        header = next((i for i, row in enumerate(rows) if is_header(row.cells, names)), None)
        if header is not None and any(2 * row.used > len(names) for row in rows[:header]):
            header = None  # It came with a file that was joined to this one.
        if header is not None:
            check_order(f"{path}, line {rows[header].line}", rows[header].cells, names)
    else:
        header = _find_header(path, rows, own)
        names = rows[header].cells
        if _lacks_row_names(rows[header], rows[header + 1 :]):
            names = ["", *names]
        locate(own, names, f"{path}, line {rows[header].line}", _SAME_NAME_REMEDY)

    count = _count_titles(rows, len(names)) if header is None else header
    if is_new and header is None:  # A row to predict on must not vanish for looking like a title.
        count = len(list(itertools.takewhile(lambda row: row.text[0] in "#%|", rows[:count])))
    titles, data = rows[:count], rows[count + (header is not None) :]
    has_units = header is not None and not is_new and _starts_with_units(data)
    titles += [data.pop(0)] if has_units else []
    if not data and len(head) < dialect.HEAD_BYTES and not is_new:
        raise NoRows(
            f"{path} has a header but no rows. Fill it, or leave it out of data.source.files."
        )
    above = rows[: len(rows) - len(data)]
    start, line = max([(sample.start, sample.line), *((row.end, row.next_line) for row in above)])
    bare_na = _quotes_all_text(rows[count:])
    if keys._trained:  # No other row may decide how one to predict on is read.
        shown = header is not None and _quotes_all_text([rows[header]])
        bare_na = shown if keys._trained.bare_na is None else keys._trained.bare_na
    return CsvLayout(
        dataclasses.replace(sample.dialect, bare_na=None if keys._as_typed else bare_na),
        tuple(names),
        _data_width(path, data, names) if data else len(names),
        _least_width(data, names),
        {name: value for name, value in folders.items() if loose(name) not in map(loose, names)},
        [row.cells for row in data],
        is_new,
        keys._is_arff,
        _replaced_header(sample, keys),
        tuple(filter(None, [*sample.above[-_MOST_COMMENTS:], *(row.text for row in titles)])),
        start,
        line,
    )


def has_header(layout: CsvLayout, named: Collection[str] = ()) -> bool:
    """Returns whether the supposed header differs from the rows. The user has `named` some."""
    top = list(layout.names)
    return _differs(
        top, [row for row in layout.first if len(row) >= len(top) and row != top], named
    )


def _differs(top: Sequence[str], rows: Sequence[Sequence[str]], named: Collection[str]) -> bool:
    filled = [cell for cell in top if cell]
    if len(top) > 2 and filled == list(map(str, range(len(filled)))):
        return True  # As pandas numbers the columns that have no names.
    evidence, absent = 0, {"", *NOT_AVAILABLE, *MARKERS}
    for name, *cells in zip(top, *rows, strict=False):
        cells = [cell for cell in cells if cell.lower() not in absent]
        if name.lower() in absent or not cells:
            continue
        if name in named and name not in cells:
            return True
        if name in cells or _NUMBER_OR_TIME.fullmatch(name):
            evidence -= 1
        elif sum(bool(_NUMBER_OR_TIME.fullmatch(cell)) for cell in cells) > 0.9 * len(cells):
            return True
        elif 4 * len(set(cells)) <= len(cells):  # The others repeat, and this one does not.
            evidence += 1
    return evidence >= 0


def _with_commented_header(sample: RecordSample, names: Sequence[str]) -> list[Row]:
    """Puts the last comment before the rows, if it names their columns and the first does not."""
    comment, rows = sample.comment, sample.rows
    if not comment or not rows:
        return rows
    if names:
        wanted = set(map(loose, names))
        above, below = (len(wanted.intersection(map(loose, r.cells))) for r in (comment, rows[0]))
        return [comment, *rows] if above > below else rows
    fits = len(comment.cells) == usual_width(rows) > 1 and not any(_shape(comment))
    is_data = not _differs(rows[0].cells, [row.cells for row in rows[1:]], ())
    return [comment, *rows] if fits and is_data else rows


def _replaced_header(sample: RecordSample, keys: CsvKeys) -> tuple[str, ...] | None:
    records = Records(sample.skipped, sample.dialect)
    for cells in records.cells(np.arange(len(records))) if keys.columns else ():
        if len(cells) == len(keys.columns or ()) and not any(map(NUMBER.fullmatch, cells)):
            return tuple(cells)
    return None


def _lacks_row_names(header: Row, data: Sequence[Row]) -> bool:
    """R's write.table starts each row with its name in quotes, and gives that column none."""
    named = {row.cells[0] for row in data if row.text[0] == '"'}
    widths = {len(row.cells) for row in data}
    return header.text[0] == '"' and len(named) == len(data) and widths == {len(header.cells) + 1}


def _quotes_all_text(rows: Sequence[Row]) -> bool | None:
    """R quotes text that needs no quotes, and so tells the text NA from a missing value."""
    is_needless = any(field[1:-1].isalnum() for row in rows for field in _QUOTED.findall(row.text))
    has_bare = any(_BARE_WORD.search(_QUOTED.sub("", row.text)) for row in rows)
    return not has_bare if is_needless else None


def _least_width(data: Sequence[Row], names: Sequence[str]) -> int:
    """A spreadsheet leaves out the delimiters before a last column where that is empty for long."""
    named = max(place for place, name in enumerate(names, 1) if name)
    used = sorted(row.used for row in data if len(row.cells) >= named)
    return min(used[len(used) * 9 // 10], named) if used else named


def is_header(cells: Sequence[str], names: Sequence[str]) -> bool:
    """Returns whether the cells are the names, in any order."""
    wanted, filled = sorted(map(loose, filter(None, names))), list(filter(None, cells))
    return bool(filled) and loose(filled[0]) in wanted and sorted(map(loose, filled)) == wanted


def check_order(where: str, cells: Sequence[str], names: Sequence[str]) -> None:
    if any(loose(cell) != loose(name) for cell, name in zip(cells, names, strict=False)):
        raise InputError(
            f"{where}: this header has the columns in the order {', '.join(cells)[:200]}, not "
            f"{', '.join(names)[:200]}. List each table as a file of its own in "
            "data.source.files, and give data.source.columns only for files with no header."
        )


def _find_header(path: str, rows: list[Row], columns: Sequence[Column]) -> int:
    """Finds the first row with the most needed names, or else the first as wide as the table."""
    wanted = {loose(column.name) for column in columns}
    width = usual_width(rows)
    hits = [len(wanted.intersection(map(loose, row.cells))) for row in rows]
    used = statistics.median_low(row.used for row in rows)
    header = max(range(len(rows)), key=lambda i: (hits[i], rows[i].used >= used))
    row = rows[header]
    if wanted and not hits[header] and any(map(NUMBER.fullmatch, row.cells)):
        raise InputError(
            f"{path}, line {row.line}: {row.text[:80]!r} looks like data, and no line names the "
            f"column '{columns[0].name}'. If the file has no header, name its {width} columns in "
            "data.source.columns."
        )
    if wanted and not hits[header]:
        try:
            locate(columns, row.cells, f"{path}, line {row.line}")
        except InputError as error:
            raise InputError(
                f"{error} If the file has no header, name its columns in data.source.columns. "
                "If its fields are split wrongly, set data.source.delimiter."
            ) from None
    if hits[header] == len(wanted):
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
    return tuple(bool(NUMBER.fullmatch(cell)) for cell in row.cells)


def _starts_with_units(data: list[Row]) -> bool:
    """Returns whether the first row has words only, just where the next has numbers."""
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
    """Returns whether the cells are "Total" and numbers, as in a spreadsheet's last row."""
    label, *sums = [cell for cell in cells if cell] or [""]
    return bool(_TOTAL.fullmatch(label) and sums and all(map(NUMBER.fullmatch, sums)))


def _count_titles(rows: list[Row], width: int) -> int:
    """Counts the title rows at the top of a file with no header. In doubt, a row is data."""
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
    """Returns the rows' width, which differs from the header's only by empty last cells."""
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
