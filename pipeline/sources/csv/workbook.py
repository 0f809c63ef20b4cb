"""Converts a workbook's sheet to delimited text, so its titles and totals are found as a CSV's."""

import contextlib
import csv
import functools
import io
import re
import zipfile
from collections.abc import Iterator
from typing import Any

from pipeline import storage
from pipeline.errors import InputError, suggest

MAX_BYTES = 256 << 20
#: Stands for a line break within a cell, so that a row's line is its number in the sheet.
LINE_BREAK = "\v"

_MARKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_NO_RESULT = re.compile(rb'<c r="([A-Z]+)(\d+)"(?: s="\d+")?><f>[^<]*</f>(?:<v ?/>|<v></v>)?</c>')


def is_workbook(path: str) -> bool:
    return storage.read_range(path, 0, 4) in _MARKS


def as_csv(path: str, sheet: str | None) -> bytes:
    if storage.size(path) > MAX_BYTES:
        raise InputError(
            f"{path} is above the limit of {MAX_BYTES >> 20} MiB for a workbook. Save it as CSV."
        )
    return _as_csv(path, sheet, storage.stamp(path))


@functools.lru_cache(maxsize=1)
def _as_csv(path: str, sheet: str | None, stamp: str | None) -> bytes:
    import python_calamine as calamine

    try:
        content = io.BytesIO(storage.read(path))
        book = calamine.CalamineWorkbook.from_filelike(content)
        shown = calamine.SheetVisibleEnum.Visible, calamine.SheetTypeEnum.WorkSheet
        names = [each.name for each in book.sheets_metadata if (each.visible, each.typ) == shown]
        if sheet is not None and sheet not in book.sheet_names:
            raise InputError(f"{path} has no sheet '{sheet}'. {suggest(sheet, book.sheet_names)}")
        sheets = [book.get_sheet_by_name(name) for name in ([sheet] if sheet else names)]
    except calamine.CalamineError as error:
        raise InputError(
            f"{path} is no workbook that can be read ({error}). If it is an archive, end its name "
            "in .zip."
        ) from None
    filled = [each for each in sheets if each.height]
    if len(filled) > 1:
        listed = ", ".join(repr(each.name) for each in filled[:10])
        raise InputError(f"{path} has the sheets {listed}. Choose one with data.source.sheet.")
    rows: list[list[Any]] = filled[0].to_python(skip_empty_area=False) if filled else []
    # A cell that is merged with those below it holds the value of them all.
    for (top, left), (bottom, _) in (filled and filled[0].merged_cell_ranges) or ():
        for below in rows[top + 1 : bottom + 1]:
            below[left : left + 1] = rows[top][left : left + 1]
    for row, column in _uncomputed(content, book.sheet_names.index(filled[0].name)) if rows else ():
        if row < len(rows):  # It must not pass for an empty cell.
            rows[row] += [""] * (column + 1 - len(rows[row]))
            rows[row][column] = "=a formula that no spreadsheet has computed"
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(map(_spell, row) for row in rows)
    return text.getvalue().encode()


def _uncomputed(content: io.BytesIO, sheet: int) -> Iterator[tuple[int, int]]:
    """Yields the row and column of each formula with no result, as openpyxl writes them."""
    with contextlib.suppress(zipfile.BadZipFile, KeyError):
        cells = zipfile.ZipFile(content).read(f"xl/worksheets/sheet{sheet + 1}.xml")
        for letters, number in _NO_RESULT.findall(cells) if b"</f>" in cells else ():
            column = functools.reduce(lambda left, letter: 26 * left + letter - 64, letters, 0)
            yield int(number) - 1, column - 1


def _spell(cell: Any) -> str:
    if type(cell) is str:
        return cell.replace("\r\n", "\n").replace("\r", "\n").replace("\n", LINE_BREAK)
    return str(cell).upper() if type(cell) is bool else str(cell).removesuffix(".0")
