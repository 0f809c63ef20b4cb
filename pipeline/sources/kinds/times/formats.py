"""Defines the values of a `format` key, and reads a column of text by each."""

import re
from typing import Annotated

import pyarrow as pa
import pyarrow.compute as pc
import pydantic

from pipeline.errors import suggest
from pipeline.sources.base import Column
from pipeline.sources.kinds.times import dates, patterns

#: How many of each unit of Unix time make a second.
UNITS = {"seconds": 1, "milliseconds": 10**3, "microseconds": 10**6, "nanoseconds": 10**9}
#: What 1 January 1970 is in each count of days: R's and Arrow's, and a spreadsheet's.
DAY_COUNTS = {"days": 0, "excel": 25_569}
NUMBER = r"^-?\d+(\.\d*)?([eE][+-]?\d+)?$"
#: In seconds, 1973 to 2286. Within that, no number is a time in two units.
USUAL = 10**8, 10**10 - 1
#: The first second of the year 1 and the last of 9999.
_CALENDAR = -62_135_596_800, 253_402_300_799


def check(format: str) -> str:
    """Raises ValueError for what is neither a format's name nor a pattern of strftime's."""
    names = [*patterns.ORDERS, *UNITS, *DAY_COUNTS]
    if "%" in format:
        patterns.from_strftime(format)
    elif format not in names:
        raise ValueError(
            f"unknown format '{format}'. {suggest(format, names)} "
            'A pattern such as "%d/%m/%Y %H:%M" will also do.'
        )
    return format


#: The type of a config's `format` key.
TimeFormat = Annotated[str, pydantic.AfterValidator(check)]


def key_of(column: Column) -> str:
    """Returns the `format` key: within a feature, or else beside the key naming the column."""
    is_section = column.key.startswith("data.features.") or column.key.count(".") < 2
    return f"{column.key if is_section else column.key.rpartition('.')[0]}.format"


def read(text: pa.Array, column: Column) -> pa.Array:
    """Returns seconds since 1970, or null. Each depends on its own cell and `column` alone."""
    seconds = within(_in_format(text, column.format))
    doubted = pa.repeat(False, len(text))
    if column.is_recent and column.format in UNITS:
        # Seconds among milliseconds are a day in 1970, but so is the time of a reset clock.
        odd = pc.if_else(pc.is_null(within(seconds, USUAL)), text, None)
        if odd.null_count < len(odd):
            doubted = pc.and_(seconds.is_valid(), pc.coalesce(*by_size(odd)).is_valid())
    if column.is_settled and seconds.null_count > text.null_count:
        rest = pc.if_else(seconds.is_null(), text, None)
        seconds = pc.coalesce(seconds, within(_self_evident(rest, column.format)))
    return pc.if_else(doubted, None, seconds)


def within(seconds: pa.Array, span: tuple[int, int] = _CALENDAR) -> pa.Array:
    """Makes null of what is outside `span`, as milliseconds read as seconds are."""
    inside = pc.and_(pc.greater_equal(seconds, span[0]), pc.less_equal(seconds, span[1]))
    return pc.if_else(inside, seconds, None)


def by_size(text: pa.Array) -> list[pa.Array]:
    """Reads numbers as a date's digits, and then in each of `UNITS` that their size suits."""
    numbers = pc.if_else(pc.match_substring_regex(text, NUMBER), text, None)
    unix = (within(_unix(numbers, per_second), USUAL) for per_second in UNITS.values())
    return [dates.read(numbers, [patterns.DIGITS]), *unix]


def _in_format(text: pa.Array, format: str | None) -> pa.Array:
    """All formats but a pattern also read the plain spellings."""
    if format and "%" in format:
        return dates.read(text, [patterns.from_strftime(format)])
    if (seconds := dates.read_iso(text)) is not None:
        return seconds
    if format in patterns.ORDERS:
        return dates.read(text, [patterns.ORDERS[format], *patterns.PLAIN])
    if not format:
        return pc.coalesce(dates.read(text, patterns.PLAIN), _read_alike(text))
    is_number = pc.match_substring_regex(text, NUMBER)
    numbers = pc.if_else(is_number, text, None)
    counted = _unix(numbers, UNITS[format]) if format in UNITS else _days(numbers, format)
    return pc.coalesce(counted, dates.read(pc.if_else(is_number, None, text), patterns.PLAIN))


def _self_evident(text: pa.Array, format: str | None) -> pa.Array:
    """Reads what new rows may hold beside train's `format`.

    A date in another order is not read: were 31/12 followed, 01/02 would be misread unseen.
    """
    if format and "%" in format:
        return dates.read(text, [] if re.search("%Y.*%d.*%m", format) else [patterns.ISO])
    number = _agreed(by_size(text))
    return number if format in patterns.ORDERS else pc.coalesce(number, _read_alike(text))


def _read_alike(text: pa.Array) -> pa.Array:
    """Returns the dates on which all orders that can read them agree."""
    return _agreed([dates.read(text, [pattern]) for pattern in patterns.ORDERS.values()])


def _agreed(readings: list[pa.Array]) -> pa.Array:
    least = pc.min_element_wise(*readings)
    return pc.if_else(pc.equal(least, pc.max_element_wise(*readings)), least, None)


def _days(numbers: pa.Array, format: str) -> pa.Array:
    days = pc.subtract(numbers.cast(pa.float64()), DAY_COUNTS[format])
    return _integers(pc.round(pc.multiply(days, 86_400)))  # A fraction only comes near its second.


def _unix(numbers: pa.Array, per_second: int) -> pa.Array:
    # A float64 would round nanoseconds, at times into the next second.
    is_whole = pc.match_substring_regex(numbers, r"^-?[1-8]?\d{1,18}$")
    whole = dates.floor_divide(pc.if_else(is_whole, numbers, None).cast(pa.int64()), per_second)
    others = pc.if_else(is_whole, None, numbers).cast(pa.float64())
    return pc.coalesce(whole, _integers(pc.floor(pc.divide(others, float(per_second)))))


def _integers(floats: pa.Array) -> pa.Array:
    return pc.if_else(pc.less(pc.abs(floats), 2.0**53), floats, None).cast(pa.int64())
