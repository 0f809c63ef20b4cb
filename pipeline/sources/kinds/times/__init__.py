"""Reads times as whole seconds since 1970 UTC. A time without a zone is taken to be in UTC."""

import dataclasses
from collections.abc import Iterator

import pyarrow as pa
import pyarrow.compute as pc

from pipeline.errors import InputError
from pipeline.sources import kinds
from pipeline.sources.base import Column
from pipeline.sources.kinds.times import dates, formats, guessing, patterns
from pipeline.sources.kinds.times.formats import TimeFormat
from pipeline.sources.values import NOT_AVAILABLE, Converted

__all__ = ["TimeFormat", "convert", "is_recent", "settle"]

#: Beside those of numbers, what pandas and MySQL write for no time.
_NO_TIME = (*NOT_AVAILABLE, "nat", str(-(2**63)), "0000-00-00", "0000-00-00 00:00:00")


def convert(cells: pa.Array, column: Column, spelling: kinds.Spelling) -> Converted:
    if pa.types.is_dictionary(cells.type):
        cells = cells.dictionary_decode()
    if pa.types.is_timestamp(cells.type) or pa.types.is_date(cells.type):
        markers = dates.read(pa.array(spelling.missing, pa.string()), patterns.PLAIN)
        seconds = dates.from_arrow(cells)
        seconds = pc.if_else(pc.is_in(seconds, markers), None, seconds)
        values = formats.within(seconds)
        rows = _lost(seconds, values).to_pylist()
        return Converted(values, dict.fromkeys(rows, "is outside the years 1 to 9999"))
    if pa.types.is_integer(cells.type) or pa.types.is_floating(cells.type):
        cells = cells.cast(pa.string())
    as_text = kinds.convert(cells, _as_text(column), spelling)
    text = _present(as_text.values)
    values = formats.read(text, column)
    rows = _lost(text, values)
    reasons = _explain(text.take(rows), column) if len(rows) else []
    return Converted(values, as_text.failures | dict(zip(rows.to_pylist(), reasons, strict=True)))


def settle(column: Column, sample: kinds.Sample) -> Column:
    if column.format is not None:
        try:
            formats.check(column.format)
        except ValueError as error:
            raise InputError(f"{formats.key_of(column)}: {error}") from None
        return column
    text = _present(sample(_as_text(column)).cast(pa.string())).drop_null()
    column = dataclasses.replace(column, format=guessing.guess(text, column))
    if column.format not in formats.UNITS:
        return column
    seconds = formats.read(text, column).drop_null().to_numpy()
    return dataclasses.replace(column, is_recent=is_recent(seconds.mean(), seconds.std()))


def is_recent(mean: float, std: float) -> bool:
    """Returns whether times with these statistics, in seconds, keep well away from 1970."""
    return bool(mean - 3 * std > formats.USUAL[0])


def _as_text(column: Column) -> Column:
    return Column(column.name, "text", column.key)


def _present(text: pa.Array) -> pa.Array:
    return pc.if_else(pc.is_in(pc.ascii_lower(text), pa.array(_NO_TIME)), None, text)


def _lost(before: pa.Array, after: pa.Array) -> pa.Array:
    return pc.indices_nonzero(pc.and_(before.is_valid(), after.is_null()))


def _explain(failed: pa.Array, column: Column) -> list[str]:
    key = formats.key_of(column)
    if column.format:
        reasons = pa.repeat(f"is not a time in the format {column.format} ({key})", len(failed))
    else:
        reasons = pa.repeat(f"is not a time, or needs {key} to say how to read it", len(failed))
    for is_meant, reason in _near_misses(failed, column):
        reasons = pc.if_else(is_meant, reason, reasons)
    shown = pc.utf8_slice_codeunits(failed, 0, 40).to_pylist()
    return [f"{cell!r} {reason}" for cell, reason in zip(shown, reasons.to_pylist(), strict=True)]


def _near_misses(failed: pa.Array, column: Column) -> Iterator[tuple[pa.Array, str]]:
    """Yields each more telling reason, with its cells. The last that applies counts."""
    format, key = column.format or "", formats.key_of(column)
    if "%" not in format:
        plain = pc.match_substring_regex(pc.utf8_lower(failed), "|".join(patterns.PLAIN))
        yield plain, "is a day or a time that does not exist"
    if format in patterns.ORDERS:
        other = dates.read(failed, patterns.ORDERS.values()).is_valid()
        yield other, f"is not {format}. If the file's other dates are not either, set {key}"
    if format in formats.UNITS:
        names = ["a date's digits", *formats.UNITS]
        for name, seconds in zip(names, formats.by_size(failed), strict=True):
            yield seconds.is_valid(), f"looks like {name}, among times in {format}. Set {key}"
