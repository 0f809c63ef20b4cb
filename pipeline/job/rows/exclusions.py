"""`data.exclude_clients`: reads a file of ids, however it was saved, and finds their rows."""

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

from pipeline import counters, storage
from pipeline.errors import InputError
from pipeline.job.rows.batch import Tally
from pipeline.job.rows.loaded import Loaded
from pipeline.sections.client import ExcludeClients
from pipeline.sources.encoding import EncodingEvidence, open_text
from pipeline.sources.names import loose

MAX_BYTES = 64 << 20

_KEY = "data.exclude_clients"
_DELIMITERS = "\t;,|"
_REMARK = re.compile("#|sep=.$")
_LOOKALIKES = "excluded_client/lookalikes"


@dataclasses.dataclass(frozen=True)
class Exclusions:
    """`listed` has each `id`, and its `rough` spelling."""

    path: str
    listed: Loaded[pa.Table]

    @classmethod
    def open(cls, keys: ExcludeClients, client_column: str) -> Self:
        listed = Loaded(_KEY, functools.partial(_load, keys, client_column))
        listed.get()
        return cls(keys.file, listed)

    def passes(self, ids: pa.Array, tally: Tally) -> np.ndarray:
        """Which rows stay. It also counts those that stay and perhaps should not."""
        listed, rows = self.listed.get(), ids.dictionary_encode()
        excluded = _among(rows.dictionary, listed["id"])
        alike = pc.and_not(_among(_rough(rows.dictionary), listed["rough"]), excluded)
        suspects = ids.filter(alike.take(rows.indices))
        tally.counts[_LOOKALIKES] += len(suspects)
        if len(suspects):
            tally.firsts.setdefault(_LOOKALIKES, suspects[0].as_py()[:60])
        return ~np.asarray(excluded.take(rows.indices).fill_null(False))

    def review(self, tally: Tally) -> list[str]:
        """The warnings that the tally of all rows calls for."""
        ids, warnings = self.listed.get()["id"], []
        if not len(ids):
            warnings.append(f"{_KEY}: {self.path} lists no ids, so nobody was left out.")
        elif not tally.counts[counters.EXCLUDED_CLIENT]:
            warnings.append(
                f"{_KEY}: no client has an id from {self.path}, such as {ids[0].as_py()[:60]!r}, "
                "so nobody was left out."
            )
        if count := tally.counts[_LOOKALIKES]:
            warnings.append(
                f"{_KEY}: some ids differ from listed ones only in case, leading zeros or a final "
                f".0, such as {tally.firsts[_LOOKALIKES]!r}. Their rows ({count:,}) were not left "
                "out. If they are meant, list them as the data has them."
            )
        return warnings


def _among(few: pa.Array, many: pa.ChunkedArray) -> pa.Array:
    # The first search spares hashing the whole list for every batch.
    return pc.is_in(few, many.filter(pc.is_in(many, few)))


def _rough(ids: pa.Array) -> pa.Array:
    """What is left of an id after a spreadsheet has had its way with it."""
    return pc.replace_substring_regex(pc.utf8_lower(ids), r"^0*(\d+)(\.0+)?$", r"\1")


def _load(keys: ExcludeClients, client_column: str) -> pa.Table:
    try:
        cells = _parse(_text(keys), keys, client_column)
    except csv.Error as error:
        raise InputError(f"{_KEY}: {keys.file}: {error}. Check its quotes.") from None
    ids = pc.utf8_trim_whitespace(pa.array(cells, pa.string()))
    ids = ids.filter(pc.not_equal(ids, "")).unique()
    return pa.table({"id": ids, "rough": _rough(ids)})


def _text(keys: ExcludeClients) -> str:
    try:
        if not storage.size(keys.file):
            return ""
        with open_text(keys.file, keys.encoding) as text:
            data, encoding = text.read(MAX_BYTES + 1), "utf-8"
        if len(data) > MAX_BYTES:
            raise InputError(f"{keys.file} holds more than the limit of {MAX_BYTES >> 20} MiB.")
        if not text.is_utf8:
            evidence = EncodingEvidence()
            evidence.add(data, 1)
            encoding = evidence.verdict(keys.file)
        return data.decode(encoding).replace("\ufeff", "")  # Joined files have several marks.
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        cause = f"{keys.file}, line {line} is not {encoding} text. Set {_KEY}.encoding."
    except InputError as error:
        cause = str(error).replace("data.source.encoding", f"{_KEY}.encoding")
        cause = cause.replace("data.source.format", "the path")
    raise InputError(f"{_KEY}: {cause}")


def _parse(text: str, keys: ExcludeClients, client_column: str) -> list[str]:
    """The ids in a JSON list, a table with a header, one line of ids, or one id a line."""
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
    """The line without padding and quotes; None if it has several fields."""
    if _REMARK.match(line):  # It may be an id after all, and taking it for one does no harm.
        return line
    line = line.strip().rstrip("\t;, ")
    if (bare := _unquoted(line)) != line:
        return bare
    return None if any(mark in line for mark in "\t;,") else line


def _unquoted(cell: str) -> str:
    quote = cell[:1]
    if len(cell) < 2 or quote not in "\"'" or cell[-1] != quote:
        return cell
    inner = cell[1:-1]
    return cell if quote in inner.replace(quote * 2, "") else inner.replace(quote * 2, quote)
