"""Reads text, numbers and integers. A typed cell reads as it would if written out in a CSV."""

import dataclasses
import uuid
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pipeline import spellings
from pipeline.errors import InputError
from pipeline.sources import values
from pipeline.sources.base import Column
from pipeline.sources.kinds import Sample, Spelling
from pipeline.sources.values import Converted

#: For each of Arrow's units of time.
TICKS_A_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
#: With fewer, a space among single characters is how SPSS and SAS write a missing grade or flag.
_FEWEST_CHARACTERS = 10


def convert(cells: pa.Array, column: Column, spelling: Spelling) -> Converted:
    if pa.types.is_string(cells.type) and _is_utf8(cells):
        if column.verbatim:
            return Converted(values.verbatim(cells, spelling.missing), {})
        if spelling.comma_first and column.kind != "text":
            cells = values.with_point(cells)
        marks: dict[str, Any] = {"decimal": spelling.decimal, "either_mark": spelling.either_mark}
        return values.convert(cells, column.kind, missing=spelling.missing, **marks)
    cells = _unwrap(cells)
    if pa.types.is_nested(cells.type):
        raise _not_single(cells.type, column)
    if _is_text(cells.type):
        text = decode(cells)
        converted = convert(text.values, column, spelling)
        return Converted(converted.values, converted.failures | text.failures)
    if column.kind != "text":
        cells = _as_quantity(cells)
        if (plain := _cast(cells, column.kind)) is not None:
            return Converted(values.without_markers(plain, spelling.missing), {})
    return values.convert(_spell(cells), column.kind, missing=spelling.missing)


def settle(column: Column, sample: Sample) -> Column:
    """Keeps the spaces of a column whose values are the characters of a text."""
    if column.verbatim is not None:
        return column
    cells = sample(dataclasses.replace(column, verbatim=True))
    return dataclasses.replace(column, verbatim=are_characters(cells))


def are_characters(cells: pa.Array) -> bool:
    distinct = cells.drop_null().unique().to_pylist()
    letters = sum(not value.isdigit() for value in distinct)
    return letters > _FEWEST_CHARACTERS and all(len(value) == 1 for value in distinct)


def decode(cells: pa.Array) -> Converted:
    """Converts strings or bytes of any layout to strings. Those that are not UTF-8 fail."""
    raw = cells.cast(pa.large_binary())
    try:
        return Converted(raw.cast(pa.string()), {})
    except pa.ArrowInvalid:
        texts, failures = raw.to_pylist(), {}
    for row, cell in enumerate(texts):
        try:
            texts[row] = cell and cell.decode()
        except UnicodeDecodeError:
            texts[row], failures[row] = None, f"{cell[:20]!r} is not UTF-8 text"
    return Converted(pa.array(texts, pa.string()), failures)


def _unwrap(cells: pa.Array) -> pa.Array:
    if pa.types.is_dictionary(cells.type):
        return _unwrap(cells.dictionary_decode())
    if cells.type == pa.uuid():
        ids = (raw and str(uuid.UUID(bytes=raw)) for raw in cells.storage.to_pylist())
        return pa.array(ids, pa.string())
    if isinstance(cells.type, pa.BaseExtensionType):
        return _unwrap(cells.storage)
    return cells.cast(pa.float32()) if pa.types.is_float16(cells.type) else cells


def _is_utf8(cells: pa.Array) -> bool:
    """Validates strings, as Arrow takes a Parquet file's word for them."""
    if spellings.is_ascii(cells):
        return True
    try:
        cells.validate(full=True)
    except pa.ArrowInvalid:
        return False
    return True


def _is_text(type: pa.DataType) -> bool:
    strings = (pa.string(), pa.large_string(), pa.string_view())
    binaries = (pa.binary(), pa.large_binary(), pa.binary_view())
    return type in strings + binaries or pa.types.is_fixed_size_binary(type)


def _as_quantity(cells: pa.Array) -> pa.Array:
    """Makes seconds of dates, timestamps and durations, and 0 or 1 of booleans."""
    if pa.types.is_date(cells.type):
        cells = cells.cast(pa.timestamp("s"), safe=False)
    if pa.types.is_timestamp(cells.type) or pa.types.is_duration(cells.type):
        ticks, a_second = cells.cast(pa.int64()), TICKS_A_SECOND[cells.type.unit]
        seconds, rest = np.divmod(ticks.fill_null(0).to_numpy(), a_second)
        return pa.array(seconds + rest / a_second, mask=np.asarray(ticks.is_null()))
    return cells.cast(pa.int8()) if pa.types.is_boolean(cells.type) else cells


def _cast(cells: pa.Array, kind: str) -> pa.Array | None:
    """Casts numbers quickly. None if it takes their digits to get each value or reason right."""
    # A float32 needs its digits: widened, its 0.1 would fail a filter's `max: 0.1`.
    if not (pa.types.is_integer(cells.type) or pa.types.is_float64(cells.type)):
        return None
    if pa.types.is_float64(cells.type):
        cells = pc.if_else(pc.is_nan(cells), None, cells)
        limit = values.FLOAT32_OVERFLOW if kind == "number" else 2.0**53
        if (pc.max(pc.abs(cells)).as_py() or 0) >= limit:
            return None
    try:
        return cells.cast(pa.float64(), safe=False) if kind == "number" else cells.cast(pa.int64())
    except pa.ArrowInvalid:
        return None


def _spell(cells: pa.Array) -> pa.Array:
    if pa.types.is_duration(cells.type):
        cells = _as_quantity(cells)
    if pa.types.is_floating(cells.type):
        # Ids become floats wherever pandas meets a gap, and Arrow would write 1e+10.
        wide = cells.cast(pa.float64())
        whole = pc.and_(pc.equal(pc.floor(wide), wide), pc.less(pc.abs(wide), 2.0**53))
        digits = pc.if_else(whole, wide, None).cast(pa.int64()).cast(pa.string())
        return pc.coalesce(digits, pc.if_else(pc.is_nan(cells), None, cells).cast(pa.string()))
    if pa.types.is_timestamp(cells.type) or pa.types.is_time(cells.type):
        # The unit that a file happens to count in must not show.
        return pc.replace_substring_regex(
            cells.cast(pa.string()), r"(?:\.0+|(\.\d*[1-9])0*)(\D|$)", r"\1\2"
        )
    return cells.cast(pa.string())


def _not_single(type: pa.DataType, column: Column) -> InputError:
    place = f"{column.key}: " if column.key else ""
    if pa.types.is_struct(type) and type.num_fields:
        remedy = f"Name one of its fields, as in '{column.name}.{type.field(0).name}'."
        return InputError(f"{place}'{column.name}' has fields, not one value. {remedy}")
    return InputError(
        f"{place}'{column.name}' holds lists, not single values. Read it as a feature of type "
        "multi or vector."
    )
