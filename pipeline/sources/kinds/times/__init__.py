"""Times, as whole seconds since 1970 UTC. A time without a zone is taken to be in UTC."""

import dataclasses

import pyarrow as pa
import pyarrow.compute as pc

from pipeline.errors import InputError
from pipeline.sources import kinds
from pipeline.sources.base import Column
from pipeline.sources.kinds.times import dates, formats, guessing, patterns
from pipeline.sources.kinds.times.formats import TimeFormat
from pipeline.sources.values import NOT_AVAILABLE, Converted

__all__ = ["TimeFormat", "convert", "settle"]

#: Beside those of numbers, what pandas and MySQL write for no time.
_NO_TIME = (*NOT_AVAILABLE, "nat", "0000-00-00", "0000-00-00 00:00:00")


def convert(cells: pa.Array, column: Column, spelling: kinds.Spelling) -> Converted:
    if pa.types.is_dictionary(cells.type):
        cells = cells.dictionary_decode()
    if pa.types.is_timestamp(cells.type) or pa.types.is_date(cells.type):
        seconds = dates.from_arrow(cells)
        values = formats.in_range(seconds)
        rows = _lost(seconds, values).to_pylist()
        return Converted(values, dict.fromkeys(rows, "is outside the years 1 to 9999"))
    if pa.types.is_integer(cells.type) or pa.types.is_floating(cells.type):
        cells = cells.cast(pa.string())
    as_text = kinds.convert(cells, _as_text(column), spelling)
    text = _present(as_text.values)
    values = formats.in_range(formats.read(text, column.format))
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
    return dataclasses.replace(column, format=guessing.guess(text, column))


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
    if "%" not in (column.format or ""):
        plain = pc.match_substring_regex(pc.utf8_lower(failed), "|".join(patterns.PLAIN))
        reasons = pc.if_else(plain, "is a day or a time that does not exist", reasons)
    shown = pc.utf8_slice_codeunits(failed, 0, 40).to_pylist()
    return [f"{cell!r} {reason}" for cell, reason in zip(shown, reasons.to_pylist(), strict=True)]
