"""The values of a `format` key, and how each reads a column of text."""

import functools
from typing import Annotated

import pyarrow as pa
import pyarrow.compute as pc
import pydantic

from pipeline.errors import suggest
from pipeline.sources.base import Column
from pipeline.sources.kinds.times import dates, patterns

#: How many of each unit of Unix time make a second.
UNITS = {"seconds": 1, "milliseconds": 10**3, "microseconds": 10**6, "nanoseconds": 10**9}
NUMBER = r"^-?\d+(\.\d*)?([eE][+-]?\d+)?$"
#: The first second of the year 1 and the last of 9999.
_FIRST, _LAST = -62_135_596_800, 253_402_300_799


def check(format: str) -> str:
    """Raises ValueError for what is neither a format's name nor a pattern of strftime's."""
    names = [*patterns.ORDERS, *UNITS]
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
    """The `format` key within a feature, or else beside the key that names the column."""
    is_section = column.key.startswith("data.features.") or column.key.count(".") < 2
    return f"{column.key if is_section else column.key.rpartition('.')[0]}.format"


def read(text: pa.Array, format: str | None) -> pa.Array:
    """Seconds since 1970, or null. All formats but a pattern also read the plain spellings."""
    if format and "%" in format:
        return dates.read(text, [patterns.from_strftime(format)])
    if (seconds := dates.read_iso(text)) is not None:
        return seconds
    if format in UNITS:
        is_number = pc.match_substring_regex(text, NUMBER)
        written = dates.read(pc.if_else(is_number, None, text), patterns.PLAIN)
        return pc.coalesce(_unix(pc.if_else(is_number, text, None), UNITS[format]), written)
    if format:
        return dates.read(text, [patterns.ORDERS[format], *patterns.PLAIN])
    return pc.coalesce(dates.read(text, patterns.PLAIN), _read_alike(text))


def in_range(seconds: pa.Array) -> pa.Array:
    """Makes null of what is outside the years 1 to 9999, as milliseconds read as seconds are."""
    inside = pc.and_(pc.greater_equal(seconds, _FIRST), pc.less_equal(seconds, _LAST))
    return pc.if_else(inside, seconds, None)


def _read_alike(text: pa.Array) -> pa.Array:
    """The dates on which all orders that can read them agree."""
    readings = [dates.read(text, [pattern]) for pattern in patterns.ORDERS.values()]
    least = functools.reduce(pc.min_element_wise, readings)
    return pc.if_else(pc.equal(least, functools.reduce(pc.max_element_wise, readings)), least, None)


def _unix(numbers: pa.Array, per_second: int) -> pa.Array:
    # A float64 would round nanoseconds, at times into the next second.
    is_whole = pc.match_substring_regex(numbers, r"^-?[1-8]?\d{1,18}$")
    whole = dates.floor_divide(pc.if_else(is_whole, numbers, None).cast(pa.int64()), per_second)
    others = pc.if_else(is_whole, None, numbers).cast(pa.float64())
    others = pc.floor(pc.divide(others, float(per_second)))
    others = pc.if_else(pc.less(pc.abs(others), 2.0**53), others, None)
    return pc.coalesce(whole, others.cast(pa.int64()))
