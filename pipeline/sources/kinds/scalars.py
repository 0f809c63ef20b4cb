"""Text, numbers and integers."""

import pyarrow as pa

from pipeline.sources import values
from pipeline.sources.base import Column
from pipeline.sources.kinds import Spelling


def convert(cells: pa.Array, column: Column, spelling: Spelling) -> values.Converted:
    return values.convert(cells, column.kind, missing=spelling.missing, decimal=spelling.decimal)
