"""Defines what passes between a table and its files, a bounded piece at a time."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa

#: What a row's key is: a feature's value, its hash, its bucket's number, or the row's own number.
VALUE, HASH, BUCKET, ROW = "value", "hash", "bucket", "row"
#: The two rows that have no key.
UNKNOWN, MISSING = "unknown", "missing"
KINDS = (VALUE, HASH, BUCKET, ROW, UNKNOWN, MISSING)

_NUMBERS, _KEY_NUMBERS = 1 << 20, 16


@dataclasses.dataclass(frozen=True)
class RowChunk:
    """Holds rows of one file, whose keys are of one kind.

    Attributes:
        unit: What the file's `places` count, from 1: `line` or `row`.
        keys: Strings.
        about: What a file of ours says of its table.
    """

    path: str
    unit: str
    places: np.ndarray
    kind: str
    keys: pa.Array
    vectors: np.ndarray
    about: Mapping[str, Any] = dataclasses.field(default_factory=dict)

    def place(self, index: int) -> str:
        return f"{self.path}, {self.unit} {self.places[index]}"

    def name(self, index: int) -> str:
        key = self.keys[index].as_py()
        return f"the {self.kind} row" if self.kind in (UNKNOWN, MISSING) else repr(key[:60])


def rows_per_chunk(width: int) -> int:
    return max(_NUMBERS // (width + _KEY_NUMBERS), 1)


def wrong_width(place: str, given: int, width: int) -> str:
    return (
        f"{place}: the vector has a width of {given}, and the table's rows have {width}. "
        "Mend the file, or set the model's embedding_size or the slot's width to suit it."
    )
