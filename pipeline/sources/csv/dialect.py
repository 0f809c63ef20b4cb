"""Chooses a file's delimiter from its first records."""

import collections
import dataclasses
import functools
import re
from collections.abc import Sequence

import numpy as np

from pipeline.errors import InputError
from pipeline.sources.base import MAX_COLUMNS, MAX_ROW_BYTES
from pipeline.sources.csv.keys import CsvKeys
from pipeline.sources.csv.records import NO_DELIMITER, Dialect, Records
from pipeline.sources.encoding import readable
from pipeline.sources.names import loose

#: How much of a file its layout is judged by, at most.
HEAD_BYTES = 2 * MAX_ROW_BYTES
_SAMPLE_BYTES = 1 << 19
_SAMPLE_RECORDS = 200
_FEWEST_RECORDS = 10
#: These do not occur in ordinary values, so they win a tie.
_UNMISTAKABLE = ("\t", "::", "||", "\x01", "\x1f")
_DELIMITERS = (*_UNMISTAKABLE, ",", ";", "|")
_LINE = re.compile(rb"[^\r\n]*(?:\r\n?|\n|\Z)")
_SEP_LINE = re.compile(rb'(?i)"?sep=([^\r\n"]{1,4}?)"?[,;\t]*(?:\r\n?|\n)')


@dataclasses.dataclass(frozen=True)
class Row:
    """A record near the start of a file. `start` and `end` are offsets, `line` counts from 1."""

    cells: list[str]
    text: str
    start: int
    end: int
    line: int
    next_line: int

    @functools.cached_property
    def used(self) -> int:
        """The number of cells, but for the empty ones at the end."""
        return next(place for place in range(len(self.cells), 0, -1) if self.cells[place - 1])


@dataclasses.dataclass(frozen=True)
class Sample:
    """The first records that are not blank, as one dialect splits them, below any `sep_line`."""

    dialect: Dialect
    rows: list[Row]
    sep_line: str = ""

    def share_of_width(self, width: int) -> float:
        fitting = sum(row.used <= width <= len(row.cells) for row in self.rows)
        return fitting / len(self.rows)


def usual_width(rows: Sequence[Row]) -> int:
    counts = collections.Counter(len(row.cells) for row in rows)
    return max(counts, key=lambda width: (counts[width], width))


def detect(path: str, head: bytes, keys: CsvKeys, needed: Sequence[str]) -> Sample:
    """Splits `head`, the start of a file, by the delimiter that brings out the needed names."""
    start, line = 0, 1
    while line <= keys.skip_lines and start < len(head) and (match := _LINE.match(head, start)):
        start, line = match.end(), line + 1
    stated, sep_line = keys.delimiter, ""
    if match := _SEP_LINE.match(head, start):
        start, line, stated = match.end(), line + 1, stated or readable(match[1])
        sep_line = readable(match[0]).strip()
    top = head[start : start + _SAMPLE_BYTES]
    present = [delimiter for delimiter in _DELIMITERS if delimiter.encode() in top]
    samples = [
        _sample(path, head, start, line, Dialect(delimiter, keys.quote_mark))
        for delimiter in ([stated] if stated else [NO_DELIMITER, *present])
    ]
    if not all(sample.rows for sample in samples):
        after = " after the lines that data.source.skip_lines skips" if keys.skip_lines else ""
        raise InputError(f"{path} is empty{after}. Fill it, or leave it out of data.source.files.")
    if keys.columns:
        best = _by_width(path, samples, len(keys.columns))
    else:
        best = max(samples, key=lambda sample: _header_score(sample, needed))
    return dataclasses.replace(best, sep_line=sep_line)


def too_long(path: str, line: int) -> InputError:
    return InputError(
        f"{path}, line {line}: the row is longer than the limit of {MAX_ROW_BYTES >> 20} MiB. "
        "Shorten it, or check that the file is delimited text."
    )


def _sample(path: str, head: bytes, start: int, line: int, dialect: Dialect) -> Sample:
    size = 1 << 15
    while True:
        whole = start + size >= len(head)
        final = whole and len(head) < HEAD_BYTES
        records = Records(head[start : start + size], dialect, final=final)
        filled = np.flatnonzero(~records.blank)[:_SAMPLE_RECORDS]
        if whole or len(filled) >= (_SAMPLE_RECORDS if size < _SAMPLE_BYTES else _FEWEST_RECORDS):
            break
        size *= 4
    if not len(filled) and not final and len(head) - start - len(records.data) > MAX_ROW_BYTES:
        raise too_long(path, line + records.lines[-1])

    too_wide = filled[records.widths[filled] > MAX_COLUMNS]
    if len(too_wide) and 2 * len(too_wide) >= len(filled):
        raise InputError(
            f"{path}, line {line + records.lines[too_wide[0]]}: {records.widths[too_wide[0]]:,} "
            f"columns are more than the limit of {MAX_COLUMNS:,}. Drop those that are not needed, "
            f"or set data.source.delimiter if it is not {dialect.delimiter!r}."
        )

    rows = []
    bounds, lines = records.bounds + start, records.lines + line
    for index, cells in zip(filled.tolist(), records.cells(filled), strict=True):
        if bounds[index + 1] - bounds[index] > MAX_ROW_BYTES:
            raise too_long(path, lines[index])
        if any(cells):
            text = readable(records.raw(index)).strip()
            span = (*bounds[index : index + 2].tolist(), *lines[index : index + 2].tolist())
            rows.append(Row(cells, text, *span))
    return Sample(dialect, rows)


def _header_score(sample: Sample, needed: Sequence[str]) -> tuple[int, bool, float, int]:
    """Names found count first, then how evenly the delimiter splits the rows, then how early.

    Decimal commas split the rows of `a;b` evenly too, but leave its header over as a title.
    """
    wanted = {loose(name) for name in needed}
    found = [len(wanted.intersection(map(loose, row.cells))) for row in sample.rows]
    scores = [(0, False, 0.0, 0)]
    for index in np.flatnonzero(np.equal(found, max(found)))[:_FEWEST_RECORDS]:
        width = sample.rows[index].used
        share = Sample(sample.dialect, sample.rows[index:]).share_of_width(width)
        splits = len(sample.rows[index].cells) > 1 and (index == 0 or share > 0.5)
        scores.append((found[index], splits, share, -index))
    return max(scores)


def _by_width(path: str, samples: list[Sample], width: int) -> Sample:
    """The sample whose rows have as many fields as `columns` has names."""

    def fit(sample: Sample) -> tuple[float, bool]:
        return sample.share_of_width(width), usual_width(sample.rows) > 1

    def evenness(sample: Sample) -> tuple[bool, float]:
        usual = usual_width(sample.rows)
        return usual > 1, sample.share_of_width(usual)

    best, *others = sorted(samples, key=fit, reverse=True)
    even = max(samples, key=evenness)
    # Any file splits into one column, so that fit proves nothing.
    unsplit = best.dialect.delimiter == NO_DELIMITER and evenness(even) == (True, 1.0)
    split = [row for row in best.rows if len(row.cells) > 1 or width == 1]
    if unsplit or not split or Sample(best.dialect, split).share_of_width(width) < 0.25:
        usual = usual_width(even.rows)
        row = next(row for row in even.rows if len(row.cells) == usual)
        raise InputError(
            f"{path}, line {row.line}: {row.text[:80]!r} has {usual} field(s), but "
            f"data.source.columns names {width}. Name every column, or set data.source.delimiter."
        )
    rivals = [best, *(other for other in others if fit(other)[0] >= 0.9 * fit(best)[0])]
    if len(rivals) == 1 or width == 1:
        return best
    for rival in rivals:
        if rival.dialect.delimiter in _UNMISTAKABLE:
            return rival
    first, second = (rival.dialect.delimiter for rival in rivals[:2])
    row = best.rows[-1]
    raise InputError(
        f"{path}, line {row.line}: both {first!r} and {second!r} split rows such as "
        f"{row.text[:80]!r} into {width} fields. Set data.source.delimiter to the right one."
    )
