"""Chooses a file's delimiter from its first records."""

import collections
import contextlib
import dataclasses
import functools
import re
from collections.abc import Sequence

import numpy as np

from pipeline.errors import InputError
from pipeline.sources.base import MAX_COLUMNS, MAX_ROW_BYTES, NoRows
from pipeline.sources.csv.keys import CsvKeys
from pipeline.sources.csv.records import NO_DELIMITER, WHITESPACE, CsvDialect, Records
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
#: Or an empty line. `#ff0000,red` is a row.
_COMMENT = re.compile(rb"(?:[#%](?:[ \t#%][^\r\n]*|[^\r\n,;|\t]*))?(?:\r\n?|\n)")
NUMBER = re.compile(r"[+-]?[.,]?\d[\d.,]*([eEdD][+-]?\d+)?")
_SEP_LINE = re.compile(rb'(?i)"?sep=([^\r\n"]{1,4}?)"?[,;\t]*(?:\r\n?|\n)')


@dataclasses.dataclass(frozen=True)
class Row:
    """Holds a record near a file's start. `start` and `end` are offsets; `line` counts from 1."""

    cells: list[str]
    text: str
    start: int
    end: int
    line: int
    next_line: int

    @functools.cached_property
    def used(self) -> int:
        """Returns the number of cells, but for the empty ones at the end."""
        return next(place for place in range(len(self.cells), 0, -1) if self.cells[place - 1])


@dataclasses.dataclass(frozen=True)
class RecordSample:
    """Holds the first records that are not blank, as one dialect splits them.

    Attributes:
        above: Any `sep=` line, and the comments that open the file.
        start, line: Where the lines below those start.
        comment: The last of the comments, which may be the header, as NumPy writes it.
        skipped: The last of the lines that `skip_lines` skips.
    """

    dialect: CsvDialect
    rows: list[Row]
    above: Sequence[str] = ()
    start: int = 0
    line: int = 1
    comment: Row | None = None
    skipped: bytes = b""

    def share_of_width(self, width: int) -> float:
        fitting = sum(row.used <= width <= len(row.cells) for row in self.rows)
        return fitting / len(self.rows)

    def is_even(self) -> bool:
        """Returns whether most rows have one number of fields, and more than one."""
        width = usual_width(self.rows) if self.rows else 0
        return width > 1 and 3 * sum(len(row.cells) == width for row in self.rows) >= 2 * len(
            self.rows
        )


def usual_width(rows: Sequence[Row]) -> int:
    counts = collections.Counter(len(row.cells) for row in rows)
    return max(counts, key=lambda width: (counts[width], width))


def detect(path: str, head: bytes, keys: CsvKeys, needed: Sequence[str]) -> RecordSample:
    """Splits `head`, the start of a file, by the delimiter that brings out the needed names."""
    start, line, skipped = 0, 1, b""
    while line <= keys.skip_lines and start < len(head) and (match := _LINE.match(head, start)):
        start, line, skipped = match.end(), line + 1, match[0]
    stated, above = keys.delimiter, []
    if match := _SEP_LINE.match(head, start):
        start, line, stated = match.end(), line + 1, stated or match[1].decode()
        above.append(match[0].decode().strip())
    last = None
    while len(keys.columns or "") != 1 and (match := _COMMENT.match(head, start)):
        if not match[0].strip() and not last:
            break
        if match[0].strip(b"#% \r\n"):
            last = start, line
        above.append(match[0].decode().strip())
        start, line = match.end(), line + 1
    first, first_line = last or (start, line)
    top = head[start : start + _SAMPLE_BYTES] or head[first:start]
    present = [delimiter for delimiter in _DELIMITERS if delimiter.encode() in top]
    samples = [
        _sample(
            path, head, first, first_line, CsvDialect(each, keys.quote_mark, not keys._as_typed)
        )
        for each in ([stated] if stated else [NO_DELIMITER, *present])
    ]
    if not stated and len(keys.columns or "") != 1 and not any(map(RecordSample.is_even, samples)):
        aligned = dataclasses.replace(samples[0].dialect, delimiter=WHITESPACE)
        with contextlib.suppress(InputError):  # A long text has too many words.
            samples += filter(_holds_numbers, [_sample(path, head, first, first_line, aligned)])
    if not all(sample.rows for sample in samples):
        after = " after the lines that data.source.skip_lines skips" if keys.skip_lines else ""
        raise NoRows(f"{path} is empty{after}. Fill it, or leave it out of data.source.files.")
    if keys.columns:
        best = _by_width(path, samples, len(keys.columns))
    else:
        best = max(samples, key=lambda sample: _header_score(sample, needed))
    comment = best.rows[0] if last and best.rows[0].line < line else None
    return RecordSample(
        best.dialect, best.rows[bool(comment) :], above, start, line, comment, skipped
    )


def _holds_numbers(sample: RecordSample) -> bool:
    """Spaces part words too, so they are a delimiter only between numbers or quoted fields."""
    rows = sample.rows[-_FEWEST_RECORDS:]
    words = sum(not NUMBER.fullmatch(cell) for row in rows[1:] for cell in row.cells)
    quoted = sum(row.text.count('" ') + row.text.endswith('"') for row in rows[1:])
    return 2 * (words - quoted) < sum(len(row.cells) for row in rows[1:]) and sample.is_even()


def too_long(path: str, line: int) -> InputError:
    return InputError(
        f"{path}, line {line}: the row is longer than the limit of {MAX_ROW_BYTES >> 20} MiB. "
        "Shorten it, or check that the file is delimited text."
    )


def _sample(path: str, head: bytes, start: int, line: int, dialect: CsvDialect) -> RecordSample:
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
        if any(cells) and cells != ["#"]:
            text = records.raw(index).decode().strip()
            cells = cells[1:] if dialect.delimiter == WHITESPACE and text[:2] == "# " else cells
            span = (*bounds[index : index + 2].tolist(), *lines[index : index + 2].tolist())
            rows.append(Row(cells, text, *span))
    return RecordSample(dialect, rows)


def _header_score(sample: RecordSample, needed: Sequence[str]) -> tuple[int, bool, float, int]:
    """Ranks by names matched, then by how evenly the delimiter splits the rows, then how early.

    Decimal commas split the rows of `a;b` evenly too, but leave its header over as a title.
    """
    wanted = {loose(name) for name in needed}
    hits = [len(wanted.intersection(map(loose, row.cells))) for row in sample.rows]
    scores = [(0, False, 0.0, 0)]
    best = np.flatnonzero(np.equal(hits, max(hits))).tolist()
    plain = [index for index in best if not sample.rows[index].text.startswith("#")]
    for index in {*best[:_FEWEST_RECORDS], *plain[:_FEWEST_RECORDS]}:
        width = sample.rows[index].used
        share = RecordSample(sample.dialect, sample.rows[index:]).share_of_width(width)
        is_top = index == 0 and not sample.rows[0].text.startswith("#")
        splits = len(sample.rows[index].cells) > 1 and (is_top or share > 0.5)
        scores.append((hits[index], splits, share, -index))
    return max(scores)


def _by_width(path: str, samples: list[RecordSample], width: int) -> RecordSample:
    """Returns the sample whose rows have as many fields as `columns` has names."""

    def fit(sample: RecordSample) -> tuple[float, bool]:
        return sample.share_of_width(width), usual_width(sample.rows) > 1

    def evenness(sample: RecordSample) -> tuple[bool, float]:
        usual = usual_width(sample.rows)
        return usual > 1, sample.share_of_width(usual)

    best, *others = sorted(samples, key=fit, reverse=True)
    even = max(samples, key=evenness)
    # Any file splits into one column, so that fit proves nothing.
    unsplit = best.dialect.delimiter == NO_DELIMITER and evenness(even) == (True, 1.0)
    split = [row for row in best.rows if len(row.cells) > 1 or width == 1]
    if unsplit or not split or RecordSample(best.dialect, split).share_of_width(width) < 0.25:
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
