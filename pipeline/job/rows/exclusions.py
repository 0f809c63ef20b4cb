"""Applies `data.exclude_clients`: reads a file of ids, however saved, and finds their rows."""

import csv
import dataclasses
import functools
import io
import json
import re
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pipeline import spellings
from pipeline.errors import InputError
from pipeline.job.rows.batch import Tally
from pipeline.job.rows.loaded import Loaded
from pipeline.prepared import counters
from pipeline.sections.client import ExcludeClients
from pipeline.sources.csv import workbook
from pipeline.sources.encoding import read_text
from pipeline.sources.names import loose

MAX_BYTES = 64 << 20

_KEY = "data.exclude_clients"
_DELIMITERS = "\t;,|"
_REMARK = re.compile("#|sep=.$")
#: What a spreadsheet makes of a long number, whose last digits are then lost.
_ROUNDED = r"^\d[.,]\d+E\+\d+$"


@dataclasses.dataclass(frozen=True)
class Exclusions:
    """Holds the ids that the file at `path` lists."""

    path: str
    listed: Loaded[spellings.NamedValues]

    @classmethod
    def open(cls, keys: ExcludeClients, client_column: str) -> Self:
        listed = Loaded(_KEY, functools.partial(_load, keys, client_column))
        listed.get()
        return cls(keys.file, listed)

    def passes(self, ids: pa.Array) -> np.ndarray:
        """Returns which rows stay."""
        return np.asarray(self.listed.get().find(spellings.canonical(ids)).is_null())

    def review(self, tally: Tally) -> list[str]:
        """Returns the warnings that the tally of all rows calls for."""
        if not len(ids := self.listed.get().values):
            return [f"{_KEY}: {self.path} lists no ids, so nobody was left out."]
        if tally.counts[counters.EXCLUDED_CLIENT]:
            return []
        return [
            f"{_KEY}: no client has an id from {self.path}, such as {ids[0].as_py()[:60]!r}, so "
            "nobody was left out."
        ]


def _load(keys: ExcludeClients, client_column: str) -> spellings.NamedValues:
    try:
        if workbook.is_workbook(keys.file):
            text = workbook.as_csv(keys.file, None).decode()
        else:
            text = read_text(keys.file, keys.encoding, MAX_BYTES)
    except InputError as error:
        cause = str(error).replace("data.source.encoding", f"{_KEY}.encoding")
        cause = cause.replace("Choose one with data.source.sheet", "Keep only the one with the ids")
        raise InputError(f"{_KEY}: {cause.replace('data.source.format', 'the path')}") from None
    try:
        cells = _parse(text.replace("\ufeff", ""), keys, client_column)  # Joined files have marks.
    except csv.Error as error:
        raise InputError(f"{_KEY}: {keys.file}: {error}. Check its quotes.") from None
    # A comment may follow an id. The whole line stays too, as it may be one.
    cells += [re.split(r"\s#", cell)[0] for cell in cells if "#" in cell[1:]]
    ids = spellings.canonical(pc.utf8_trim_whitespace(pa.array(cells, pa.string())))
    ids = ids.filter(pc.not_equal(ids, "")).unique()
    if not keys.exact and len(rounded := ids.filter(pc.match_substring_regex(ids, _ROUNDED))):
        raise InputError(
            f"{_KEY}: {keys.file} lists {rounded[0].as_py()!r}, as a spreadsheet writes a long id "
            "that it has rounded. Export the ids again, as text."
        )
    return spellings.NamedValues(ids, f"{_KEY}: {keys.file}", keys.exact, f"{_KEY}.exact")


def _parse(text: str, keys: ExcludeClients, client_column: str) -> list[str]:
    """Parses the ids in a JSON list, a table with a header, one line of ids, or one id a line."""
    if (ids := _json_list(text)) is not None:
        return ids
    lines = [line.strip(" \n") for line in io.StringIO(text, newline=None)]
    content = [(n, line) for n, line in enumerate(lines, 1) if line and not _REMARK.match(line)]
    if not content:
        return lines
    (start, first), wanted = content[0], loose(keys.column or client_column)
    delimiter = next((mark for mark in _DELIMITERS if mark in first), ",")
    header = next(csv.reader([first], delimiter=delimiter, skipinitialspace=True))
    if wanted in (names := list(map(loose, header))):
        if len(header) > 1:
            return _column(text, start, delimiter, names.index(wanted))
        lines[start - 1] = ""
    elif keys.column:
        raise InputError(
            f"{_KEY}.column: {keys.file} has no column '{keys.column}'. It starts with "
            f"{first[:80]!r}."
        )
    elif len(content) == 1 and _one_id(first) is None:
        return [_unquoted(cell.strip()) for cell in header]
    for number, line in enumerate(lines, 1):
        if (id_ := _one_id(line)) is None:
            raise InputError(
                f"{_KEY}: {keys.file}, line {number}: {line[:80]!r} has several fields. If the "
                f"file is a table, name its column of ids in {_KEY}.column. If the line is one "
                "id, put it in double quotes."
            )
        lines[number - 1] = id_
    return lines


def _json_list(text: str) -> list[str] | None:
    if not text.lstrip().startswith("["):
        return None
    try:
        ids = json.loads(text, parse_int=str, parse_float=str)
    except (ValueError, RecursionError):
        return None
    return ids if all(isinstance(id_, str) for id_ in ids) else None


def _column(text: str, header_line: int, delimiter: str, place: int) -> list[str]:
    lines = io.StringIO(text, newline=None).readlines()[header_line:]
    # Strictly, since an unclosed quote would swallow the ids below it.
    rows = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    return [row[place] for row in rows if len(row) > place]


def _one_id(line: str) -> str | None:
    """Returns the line without padding and quotes; None if it has several fields."""
    if _REMARK.match(line):  # It may be an id after all, and taking it for one does no harm.
        return line
    line = line.strip().rstrip("\t;, ")
    if commented := re.fullmatch(r"([^\t;,]+?)\s+#.*", line):
        return f"{_unquoted(commented[1])}{line[commented.end(1) :]}"
    if (bare := _unquoted(line)) != line:
        return bare
    return None if any(mark in line for mark in "\t;,") else line


def _unquoted(cell: str) -> str:
    quote = cell[:1]
    if len(cell) < 2 or quote not in "\"'" or cell[-1] != quote:
        return cell
    inner = cell[1:-1]
    return cell if quote in inner.replace(quote * 2, "") else inner.replace(quote * 2, quote)
