"""Reads written dates as seconds since 1970 UTC, a whole column at a time.

Arrow reads ISO 8601. The other spellings are ours, as dateutil takes many times as long and makes
dates of junk: see `python -m benchmarks.data libraries`.
"""

import contextlib
import re
from collections.abc import Callable, Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pipeline.sources.kinds.scalars import TICKS_A_SECOND
from pipeline.sources.kinds.times.patterns import MONTHS, ZONES


def read(text: pa.Array, patterns: Iterable[str]) -> pa.Array:
    """Returns the seconds of each cell; null if no pattern matches, or there is no such time."""
    distinct = text.dictionary_encode()
    cells = pc.utf8_lower(distinct.dictionary)
    seconds, is_read = np.zeros(len(cells), np.int64), np.zeros(len(cells), bool)
    for pattern in patterns:
        rest = np.flatnonzero(~is_read)
        parts = pc.extract_regex(cells.take(rest), pattern)
        matched = rest[np.asarray(parts.is_valid())]
        if len(matched):
            seconds[matched], is_read[matched] = _seconds(parts.drop_null())
    return pa.array(seconds, mask=~is_read).take(distinct.indices)


def read_iso(text: pa.Array) -> pa.Array | None:
    """Does what `read` does, many times faster, if all cells are ISO 8601 of the same sort."""
    for zone in (None, "UTC"):
        with contextlib.suppress(pa.ArrowInvalid):
            # A cast that fails is slow, as it words an error for each cell.
            text[:100].cast(pa.timestamp("us", zone))
            return from_arrow(text.cast(pa.timestamp("us", zone)))
    return None


def from_arrow(times: pa.Array) -> pa.Array:
    """Returns the seconds since 1970 of Arrow's timestamps or dates."""
    if pa.types.is_date(times.type):
        times = times.cast(pa.timestamp("ms"))
    return floor_divide(times.cast(pa.int64()), TICKS_A_SECOND[times.type.unit])


def floor_divide(counts: pa.Array, divisor: int) -> pa.Array:
    # Arrow's division rounds towards zero, which would move times before 1970 forward.
    return pa.array(counts.fill_null(0).to_numpy() // divisor, mask=np.asarray(counts.is_null()))


def _seconds(parts: pa.StructArray) -> tuple[np.ndarray, np.ndarray]:
    """Returns the time that each row's groups give, and whether it exists."""

    def part(name: str, default: int, value: Callable[[str], int] = int) -> np.ndarray:
        if parts.type.get_field_index(name) < 0:
            return np.full(len(parts), default)
        # A part has few different values, so that Python can afford to look at each.
        distinct = parts.field(name).dictionary_encode()
        values = [value(text) if text else default for text in distinct.dictionary.to_pylist()]
        return np.array(values, np.int64)[distinct.indices.to_numpy()]

    year, month, day = part("Y", 0, _year), part("m", 1, _month), part("d", 1)
    hour, minute, second = part("H", 0), part("M", 0), part("S", 0)
    half, east = part("p", -1, "ap".index), part("z", 0, _offset)

    months = (12 * (year - 1970) + month - 1).astype("datetime64[M]")
    first, following = (m.astype("datetime64[D]").astype(np.int64) for m in (months, months + 1))
    exists = (month >= 1) & (month <= 12) & (day >= 1) & (day <= following - first)
    exists &= (half < 0) | (hour <= 12)
    hour = np.where(half < 0, hour, hour % 12 + 12 * half)
    clock = 3600 * hour + 60 * minute + second
    # ISO 8601 allows 24:00:00, and a leap second.
    exists &= (clock <= 86_400) & (minute < 60) & (second < 60 + (minute == 59))
    return 86_400 * (first + day - 1) + clock - east, exists & (np.abs(east) < 86_400)


def _year(text: str) -> int:
    """Two digits stand for 1969 to 2068, as in POSIX."""
    return int(text) if len(text) == 4 else 1969 + (int(text) - 69) % 100


def _month(text: str) -> int:
    return int(text) if text.isdigit() else MONTHS.index(text[:3]) + 1


def _offset(zone: str) -> int:
    """Returns seconds east of UTC; a whole day for an offset that no clock has."""
    if zone in ZONES:
        return 3600 * ZONES[zone]
    ((sign, hours, minutes),) = re.findall(r"([+-])(\d\d?):?(\d\d)?$", zone)
    if int(minutes or 0) >= 60:
        return 86_400
    return int(f"{sign}1") * (3600 * int(hours) + 60 * int(minutes or 0))
