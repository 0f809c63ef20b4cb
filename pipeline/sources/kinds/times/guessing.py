"""Finds the format of a column of times from its first values, or says why they leave it open."""

import datetime

import pyarrow as pa
import pyarrow.compute as pc

from pipeline.errors import InputError
from pipeline.sources.base import Column
from pipeline.sources.kinds.times import dates, formats, patterns

#: Fewer than this share of the values may be mistyped, and so prove nothing.
_STRAYS = 0.01
#: Dates in digits alone, by their length.
_COMPACT = {8: "%Y%m%d", 10: "%Y%m%d%H", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}


def guess(text: pa.Array, column: Column) -> str | None:
    """Returns the format of a column of times, or None where each value speaks for itself."""
    numbers = text.filter(pc.match_substring_regex(text, formats.NUMBER))
    readings = {name: dates.read(text, [pattern]) for name, pattern in patterns.ORDERS.items()}
    counts = {name: len(text) - seconds.null_count for name, seconds in readings.items()}
    if max(len(numbers), *counts.values()) <= _STRAYS * len(text):
        return None
    if len(numbers) > max(counts.values()):
        return _of_numbers(numbers, column)
    best, *others = sorted(counts, key=lambda name: -counts[name])
    for other in others:
        only_other = pc.and_not(readings[other].is_valid(), readings[best].is_valid())
        against = only_other.true_count
        lead = counts[best] - counts[other]
        if lead < _STRAYS * counts[best] or against > _STRAYS * lead:
            raise _two_orders(text, column, {name: readings[name] for name in (best, other)})
    return best


def _two_orders(text: pa.Array, column: Column, readings: dict[str, pa.Array]) -> InputError:
    one, other = readings.values()
    remedy = f"Set {formats.key_of(column)} to {' or '.join(readings)}."
    alone = [
        text.filter(pc.and_not(a.is_valid(), b.is_valid())) for a, b in ((one, other), (other, one))
    ]
    if all(map(len, alone)):
        return InputError(
            f"{column.key}: '{column.name}' has dates in two orders, as {alone[0][0].as_py()!r} "
            f"and {alone[1][0].as_py()!r}. Mend the file, or choose one order. {remedy}"
        )
    differs = pc.not_equal(one, other)
    row = pc.index(differs, differs.true_count > 0).as_py()
    first, second = (_day(seconds[row].as_py()) for seconds in (one, other))
    doubt = f"may be {first} or {second}" if first != second else "does not show which is the day"
    return InputError(
        f"{column.key}: {text[row].as_py()!r} {doubt}, and the first values of '{column.name}' "
        f"do not settle it. {remedy}"
    )


def _day(seconds: int) -> str:
    day = datetime.date(1970, 1, 1) + datetime.timedelta(seconds=seconds)
    return f"{day.day} {day:%B %Y}"


def _of_numbers(numbers: pa.Array, column: Column) -> str | None:
    # A time before 1970 shows its unit as well as any.
    dated, *unix = formats.by_size(pc.utf8_ltrim(numbers, "-"))
    in_unit = {u: numbers.filter(s.is_valid()) for u, s in zip(formats.UNITS, unix, strict=True)}
    units = [name for name, fitting in in_unit.items() if len(fitting) > _STRAYS * len(numbers)]
    key, example = formats.key_of(column), numbers[0].as_py()[:40]
    for length, format in _COMPACT.items():
        has_length = pc.match_substring_regex(numbers, rf"^\d{{{length}}}\b")
        if pc.and_(dated.is_valid(), has_length).true_count > len(numbers) / 2:
            if not units:
                return None if length == 8 else format
            raise InputError(
                f"{column.key}: {example!r} may be a date's digits or Unix time. "
                f'Set {key} to "{format}" or {units[0]}.'
            )
    if len(units) > 1:
        one, other = (in_unit[name][0].as_py() for name in units[:2])
        raise InputError(
            f"{column.key}: {one!r} looks like Unix time in {units[0]}, and {other!r} in "
            f"{units[1]}. Mend the file, or set {key} to the unit of all."
        )
    if not units:
        raise InputError(
            f"{column.key}: numbers such as {example!r} do not show what time they stand for. "
            f"Set {key} to a unit since 1970 (days, {', '.join(formats.UNITS)}), to excel for a "
            'spreadsheet\'s days, or to a pattern such as "%Y" or "%d%m%Y".'
        )
    return units[0]
