"""Turns cells, as a format holds them, into the kind that a `Column` asks for.

Each module here has `convert`. One whose columns leave something to the data also has `settle`.
"""

import dataclasses
import importlib
import os
from collections.abc import Callable, Sequence
from types import ModuleType

import pyarrow as pa

from pipeline.sources.base import Column, OptionalColumn, Source
from pipeline.sources.values import Converted, DecimalMark

_MODULES = {
    "text": "scalars",
    "number": "scalars",
    "integer": "scalars",
    "time": "times",
    "texts": "lists",
    "numbers": "lists",
    "image": "images",
    "image_shape": "images",
}

#: Gives a column's values in the first train rows, without the missing and the unreadable.
Sample = Callable[[Column], pa.Array]


@dataclasses.dataclass(frozen=True)
class Spelling:
    """Describes how one file writes its cells.

    Attributes:
        missing: What stands for no value, beside the empty cell.
        folder: Where a relative path in a cell starts.
        either_mark: Whether a number may show that it has the other decimal mark.
        comma_first: Whether a comma is that mark wherever it can be, as it was in train.
    """

    missing: Sequence[str] = ()
    decimal: DecimalMark = "."
    folder: str = ""
    either_mark: bool = False
    comma_first: bool = False


def typed_spelling(source: Source, path: str) -> Spelling:
    """Returns the spelling of a format whose typed numbers have a decimal point."""
    trained = source._trained
    comma_first = trained is not None and trained.decimal == ","
    return Spelling(source.markers, ".", os.path.dirname(path), trained is not None, comma_first)


def convert(cells: pa.Array, column: Column, spelling: Spelling) -> Converted:
    """Reads cells of any Arrow type. Raises InputError for a type that cannot hold the kind."""
    return _module(column).convert(cells, column, spelling)


def settle(column: Column, sample: Sample) -> Column:
    """Returns the column, with what the config left open filled in from the data."""
    module = _module(column)
    is_open = hasattr(module, "settle") and not column.is_settled
    return module.settle(column, sample) if is_open else column


def _module(column: Column) -> ModuleType:
    name = "spare" if isinstance(column, OptionalColumn) else _MODULES[column.kind]
    return importlib.import_module(f"{__name__}.{name}")
