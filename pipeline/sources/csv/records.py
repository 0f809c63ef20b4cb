"""Finds the records and fields of a block of text, without a loop over either.

Arrow parses the fields, but must be told where records end: after a stray quote it loses the rest.
"""

import codecs
import dataclasses
import functools
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from pipeline.sources.base import MAX_COLUMNS, MAX_ROW_BYTES
from pipeline.sources.csv.quotes import NO_QUOTES, find_quotes, runs, without_backslashes

#: The delimiter of a file with one column. No row that is read holds it.
NO_DELIMITER = "\0"
#: The delimiter of aligned columns: any run of spaces and tabs.
WHITESPACE = "whitespace"


@dataclasses.dataclass(frozen=True)
class CsvDialect:
    """Describes how fields are written.

    Attributes:
        quote: Empty where quotes are ordinary characters.
        backslash: Whether a quote within a field may have one before it, in place of a second.
        bare_na: Whether an NA without quotes is a missing value. None where nothing is quoted.
    """

    delimiter: str
    quote: str
    backslash: bool = True
    bare_na: bool | None = None

    @property
    def mark(self) -> bytes:
        """Returns what stands between two fields."""
        return b" " if self.delimiter == WHITESPACE else self.delimiter.encode()


class Records:
    """Splits a block that starts with a record into records: lines, or several if quoted.

    Attributes:
        data: The block, as far as its records go.
        bounds: Where each record starts, and then where the last one ends.
        lines: For each bound, how many lines lie before it.
    """

    def __init__(self, data: bytes, dialect: CsvDialect, *, final: bool = True) -> None:
        """Unless the block is `final`, leaves out the records that what follows could change."""
        self.dialect = dialect
        if not final:  # A CR at the very end may be half of a CRLF.
            data = data[: max(data.rfind(b"\n"), data.rfind(b"\r", 0, -1)) + 1]
        elif data and not data.endswith((b"\n", b"\r")):
            data += b"\n"
        data = _blank_out_marks(data)
        if dialect.delimiter == WHITESPACE:
            data = data.replace(b"\t", b" ")
        if dialect.quote and dialect.backslash:
            data = without_backslashes(data, dialect.quote.encode(), dialect.mark, final=final)
        array = np.frombuffer(data, np.uint8)

        is_end = array == 10
        if b"\r" in data:
            is_end |= (array == 13) & ~np.append(is_end[1:], False)
        ends = np.flatnonzero(is_end)

        quotes = NO_QUOTES
        if dialect.quote and dialect.quote.encode() in data:
            quotes = find_quotes(array, ord(dialect.quote), dialect.mark, MAX_ROW_BYTES)
        outside = np.flatnonzero(~quotes.cover(ends))
        undecided = quotes.unclosed[quotes.unclosed + MAX_ROW_BYTES >= len(data)]
        if not final and len(undecided):
            outside = outside[ends[outside] < undecided[0]]

        self.bounds = np.append(0, ends[outside] + 1)
        self.lines = np.append(0, outside + 1)
        self.data = data[: self.bounds[-1]]
        self.quotes = quotes.before(len(self.data))

    def __len__(self) -> int:
        return len(self.bounds) - 1

    def at(self, offsets: np.ndarray) -> np.ndarray:
        """Returns the record that each offset lies in."""
        return np.searchsorted(self.bounds, offsets, "right") - 1

    def raw(self, record: int) -> bytes:
        return self.data[self.bounds[record] : self.bounds[record + 1]].rstrip(b"\r\n")

    @functools.cached_property
    def texts(self) -> pa.Array:
        """Returns the records as strings, with their line ends. Nothing is copied."""
        return _slices(self.data, self.bounds)

    @property
    def whole(self) -> pa.Array:
        """Returns all the records as one string. Nothing is copied."""
        return _slices(self.data, self.bounds[[0, -1]])

    @functools.cached_property
    def blank(self) -> np.ndarray:
        """Marks the records with no value: empty lines, and a spreadsheet's empty `,,,`."""
        delimiter, quote = self.dialect.mark, self.dialect.quote.encode()
        first = np.frombuffer(self.data, np.uint8)[self.bounds[:-1]]
        blank = np.isin(first, list(b" \t\r\n\x1a" + delimiter[:1] + quote))
        if blank.any():
            empty = rf"[\s\x1a]*({literal(quote)}\s*{literal(quote)}\s*)?"
            pattern = rf"^{empty}({literal(delimiter)}{empty})*$"
            texts = self.texts.view(pa.binary()).filter(blank)
            blank[blank] = pc.match_substring_regex(texts, pattern).to_numpy(zero_copy_only=False)
        return blank

    @functools.cached_property
    def all_delimiters(self) -> np.ndarray:
        """Returns the offsets of the delimiters, quoted ones included."""
        delimiter, data = self.dialect.mark, self.data
        if self.dialect.delimiter == WHITESPACE:
            array = np.frombuffer(data, np.uint8)
            starts, ends = runs(array == 32)
            line_ends = list(b"\r\n")  # The block ends in one, so offset -1 is one too.
            return starts[~np.isin(array[starts - 1], line_ends) & ~np.isin(array[ends], line_ends)]
        if len(delimiter) > 1:  # `replace` settles overlaps, as in `:::`, from the left.
            marker = b"\n".ljust(len(delimiter))
            data, delimiter = data.replace(b"\n", b"\r").replace(delimiter, marker), b"\n"
        return np.flatnonzero(np.frombuffer(data, np.uint8) == delimiter[0])

    @functools.cached_property
    def hidden(self) -> np.ndarray:
        """Returns which of `all_delimiters` are within quotes."""
        return self.quotes.cover(self.all_delimiters)

    @functools.cached_property
    def _delimiters(self) -> np.ndarray:
        return self.all_delimiters[~self.hidden]

    @functools.cached_property
    def _delimiters_before(self) -> np.ndarray:
        return np.searchsorted(self._delimiters, self.bounds)

    @functools.cached_property
    def widths(self) -> np.ndarray:
        """Returns the number of fields in each record."""
        return np.diff(self._delimiters_before) + 1

    def fields(self, records: np.ndarray, places: np.ndarray | int) -> pa.Array:
        """Returns the field at each place of each record, unquoted. They exist, in order."""
        delimiters = self._delimiters if len(self._delimiters) else np.zeros(1, np.int64)
        after = self._delimiters_before[records] + places
        size = len(self.dialect.mark)
        starts = delimiters.take(after - 1, mode="clip") + size
        starts = np.where(places == 0, self.bounds[records], starts)
        is_last = places == self.widths[records] - 1
        line_ends = self.bounds[records + 1] - 1
        before = np.frombuffer(self.data, np.uint8).take(line_ends - 1, mode="clip")
        line_ends -= (before == 13) & (line_ends > starts)
        ends = np.where(is_last, line_ends, delimiters.take(after, mode="clip"))

        field = np.searchsorted(self.quotes.opens, starts)
        quoted = field < np.searchsorted(self.quotes.opens, ends)
        starts[quoted] = self.quotes.opens[field[quoted]] + 1
        ends[quoted] = self.quotes.closes[field[quoted]]
        with_gaps = _slices(self.data, np.append(np.stack([starts, ends], 1), len(self.data)))
        cells = with_gaps.take(np.arange(0, 2 * len(starts), 2))
        if quoted.any():
            quote = self.dialect.quote
            cells = pc.if_else(quoted, pc.replace_substring(cells, quote * 2, quote), cells)
        if self.dialect.bare_na:
            is_na = np.asarray(pc.equal(pc.ascii_trim_whitespace(cells), "NA"))
            cells = pc.if_else(is_na & ~quoted, "", cells)
        return cells

    def cells(self, records: np.ndarray) -> list[list[str]]:
        """Returns each record's fields, trimmed."""
        if not len(records):  # Spares the search for every delimiter of the block.
            return []
        widths = np.minimum(self.widths[records], MAX_COLUMNS + 1)
        starts = np.cumsum(widths) - widths
        places = np.arange(widths.sum()) - np.repeat(starts, widths)
        fields = self.fields(np.repeat(records, widths), places)
        cells = [field.strip() for field in fields.to_pylist()]
        return [cells[start : start + width] for start, width in zip(starts, widths, strict=True)]

    def parse(self, keep: np.ndarray, width: int, places: Sequence[int]) -> list[pa.Array] | None:
        """Returns whole columns of the kept records, by Arrow's parser.

        Returns None unless all have `width` fields and Arrow would split them as `fields` does.
        """
        delimiter = self.dialect.delimiter
        if not (keep.any() and places and self.quotes.conventional):
            return None
        if len(delimiter.encode()) > 1 or delimiter == NO_DELIMITER:
            return None
        texts = self.texts if keep.all() else self.texts.filter(keep)
        size = int(np.diff(self.bounds)[keep].sum())
        names = [str(place) for place in places]
        try:
            table = pyarrow.csv.read_csv(
                pa.BufferReader(texts.buffers()[2][:size]),
                pyarrow.csv.ReadOptions(
                    use_threads=False,
                    block_size=size + 1,
                    column_names=[str(place) for place in range(width)],
                ),
                pyarrow.csv.ParseOptions(
                    delimiter=delimiter,
                    quote_char=self.dialect.quote or False,
                    newlines_in_values=True,
                ),
                pyarrow.csv.ConvertOptions(
                    check_utf8=False,
                    null_values=["NA"],
                    strings_can_be_null=bool(self.dialect.bare_na),
                    quoted_strings_can_be_null=False,
                    include_columns=names,
                    column_types=dict.fromkeys(names, pa.string()),
                ),
            )
        except pa.ArrowInvalid:
            return None
        return [column.combine_chunks() for column in table.columns]


def literal(data: bytes) -> str:
    """Returns a pattern for just these bytes, for Arrow's regular expressions on binary."""
    return "".join(rf"\x{byte:02x}" for byte in data)


def _blank_out_marks(data: bytes) -> bytes:
    """Replaces the byte-order marks of joined files by spaces, which keep every offset."""
    mark = codecs.BOM_UTF8
    if mark[:1] not in data or mark not in data:
        return data
    data = b"\n" + data
    return data.replace(b"\n" + mark, b"\n   ").replace(b"\r" + mark, b"\r   ")[1:]


def _slices(data: bytes, offsets: np.ndarray) -> pa.Array:
    buffers = [None, pa.py_buffer(offsets.astype(np.int32)), pa.py_buffer(data)]
    return pa.Array.from_buffers(pa.string(), len(offsets) - 1, buffers)
