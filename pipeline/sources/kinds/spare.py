"""Makes text of whatever an `OptionalColumn` holds."""

import json

import pyarrow as pa

from pipeline.errors import InputError
from pipeline.sources.base import Column
from pipeline.sources.kinds import Spelling, scalars
from pipeline.sources.values import Converted


def convert(cells: pa.Array, column: Column, spelling: Spelling) -> Converted:
    try:
        return Converted(scalars.convert(cells, column, spelling).values, {})
    except InputError:
        return Converted(pa.array(map(_as_json, cells.to_pylist()), pa.string()), {})


def _as_json(value: object) -> str | None:
    try:
        return None if value is None else json.dumps(value, ensure_ascii=False, default=_decode)
    except (TypeError, UnicodeDecodeError):
        return None


def _decode(value: object) -> str:
    return value.decode() if isinstance(value, bytes) else str(value)
