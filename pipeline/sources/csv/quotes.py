"""Finds the quoted fields of a block of text, with array operations only.

A field is quoted if it starts and ends with a quote, spaces aside, and every quote between is
doubled. Any other quote is a stray: an ordinary character, which hides no delimiter or line end.
"""

import dataclasses
import re

import numpy as np


@dataclasses.dataclass(frozen=True)
class Quotes:
    """Holds the offsets of a block's quotes, each array ascending.

    Attributes:
        opens, closes: The outer quotes of each quoted field.
        strays: Each run of quotes that is no part of a quoted field.
        unclosed: Strays that start a field and have no undoubled quote within reach after them.
        conventional: Whether a reader that takes just the quotes at a field's first byte as
            opening would find the same fields.
    """

    opens: np.ndarray
    closes: np.ndarray
    strays: np.ndarray
    unclosed: np.ndarray
    conventional: bool

    def cover(self, offsets: np.ndarray) -> np.ndarray:
        """Returns which of the offsets lie within a quoted field."""
        if not len(self.opens):
            return np.zeros(len(offsets), bool)
        field = np.searchsorted(self.opens, offsets) - 1
        return (field >= 0) & (offsets < self.closes[field])

    def before(self, end: int) -> "Quotes":
        arrays = (self.opens, self.closes, self.strays, self.unclosed)
        opens, closes, strays, unclosed = (array[array < end] for array in arrays)
        return Quotes(opens, closes, strays, unclosed, self.conventional)


_NOWHERE = np.empty(0, np.int64)
NO_QUOTES = Quotes(_NOWHERE, _NOWHERE, _NOWHERE, _NOWHERE, conventional=True)


def find_quotes(array: np.ndarray, quote: int, delimiter: bytes, reach: int) -> Quotes:
    """Finds the quotes in `array`, which holds whole lines. No quoted field exceeds `reach`."""
    starts, ends = runs(array == quote)
    left, right = (starts, ends) if b" " in delimiter else _over_spaces(array, starts, ends)
    may_open = (left == 0) | _at_separator(array, left, delimiter, backwards=True)
    may_close = _at_separator(array, right, delimiter, backwards=False)

    # Within a field, a run of even length is doubled quotes. So a field that an odd run opens
    # can only end at the next odd run.
    is_odd = (ends - starts) & 1 == 1
    odd = np.flatnonzero(is_odd)
    near = np.append(np.diff(starts[odd]) <= reach, False)[: len(odd)]
    pairs = may_open[odd] & near & np.roll(may_close[odd], -1)
    # A run that closes one field cannot open the next: of neighbouring pairs, every other holds.
    place = np.arange(len(odd))
    pairs &= (place - np.maximum.accumulate(np.where(pairs, -1, place))) & 1 == 1
    first, last = odd[pairs], odd[np.flatnonzero(pairs) + 1]

    depth = np.zeros(len(starts) + 1, np.int8)
    depth[first] = 1
    depth[last + 1] -= 1
    free = np.cumsum(depth[:-1]) == 0
    alone = free & ~is_odd & may_open & may_close  # Such as "" and """".
    stray = free & ~alone
    opening, closing = alone.copy(), alone.copy()
    opening[first] = closing[last] = True
    far = odd[~near]
    return Quotes(
        opens=starts[opening],
        closes=ends[closing] - 1,
        strays=starts[stray],
        unclosed=starts[far[stray[far] & may_open[far]]],
        conventional=not (stray & may_open).any() and not (opening & (left < starts)).any(),
    )


def without_backslashes(data: bytes, quote: bytes, delimiter: bytes, *, final: bool) -> bytes:
    """Doubles the quotes that Spark and R escape with a backslash. Every offset stays as it is."""
    if b"\\" not in data or b"\\" + quote not in data:
        return data
    mark = re.escape(delimiter)
    start, end = rb"(?:^|(?<=[\r\n])|(?<=%b))" % mark, rb"(?= *(?:%b|[\r\n]))" % mark
    # A field that the block's end cuts short must look open, so that it waits for the next block.
    escaped = rb'"((?:[^"\\]|\\.)*+)(?:(")%b%b)' % (end, b"" if final else rb"|\Z")
    doubled = rb'"(?:[^"]|"")*+"%b' % end

    def respell(field: re.Match[bytes]) -> bytes:
        if not field[1] or b"\\" + quote not in field[1]:
            return field[0]
        inner = re.sub(rb"\\([\\%b])" % quote, rb"\1", field[1]).replace(quote, quote * 2)
        return (quote + inner + (field[2] or b"")).ljust(len(field[0]))

    either = rb"(?s)%b(?:%b|%b)" % (start, escaped, doubled)
    return re.sub(either.replace(b'"', quote), respell, data)


def runs(mask: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns where each stretch of true values starts, and where it ends."""
    edges = np.flatnonzero(np.diff(mask, prepend=False, append=False))
    return edges[0::2], edges[1::2]


def _over_spaces(
    array: np.ndarray, starts: np.ndarray, ends: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Widens each range over the spaces beside it."""
    before, after = array.take(starts - 1, mode="clip") == 32, array[ends] == 32
    if not (before.any() or after.any()):
        return starts, ends
    space_starts, space_ends = runs(array == 32)
    starts, ends = starts.copy(), ends.copy()
    starts[before] = space_starts[np.searchsorted(space_ends, starts[before])]
    ends[after] = space_ends[np.searchsorted(space_starts, ends[after])]
    return starts, ends


def _at_separator(
    array: np.ndarray, offsets: np.ndarray, delimiter: bytes, *, backwards: bool
) -> np.ndarray:
    """Returns whether a delimiter or a line end starts at each offset, or ends there."""
    byte = array.take(offsets - backwards, mode="clip")
    start = offsets - backwards * len(delimiter)
    matches = start >= 0
    for index, expected in enumerate(delimiter):
        matches &= array.take(start + index, mode="clip") == expected
    return matches | (byte == 10) | (byte == 13)
