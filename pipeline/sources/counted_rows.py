"""Makes `Rows` of an input that has no lines, so that a row's count stands for its line."""

from collections.abc import Callable, Mapping

import numpy as np
import pyarrow as pa

from pipeline.sources import kinds
from pipeline.sources.base import Column, Rejected, Rows


def convert(
    cells: Mapping[Column, pa.Array],
    counts: range,
    text: Callable[[int], str] = lambda row: "",
    faults: Mapping[int, str] | None = None,
) -> Rows:
    """Converts each column's cells, and rejects the rows in which one fails.

    Args:
        counts: The rows' places in their input, from 0.
        text: What to show of a rejected row, by its place among these rows.
        faults: Why rows are unreadable already, by the same place.
    """
    reasons, arrays = dict(faults or {}), {}
    for column, array in cells.items():
        converted = kinds.convert(array, column, kinds.Spelling())
        arrays[column] = converted.values
        for row, reason in converted.failures.items():
            reasons.setdefault(row, f"{column.name}: {reason}")
    readable = np.ones(len(counts), bool)
    readable[list(reasons)] = False
    if reasons:
        arrays = {column: array.filter(readable) for column, array in arrays.items()}
    rejected = [Rejected(counts[row] + 1, reasons[row], text(row)) for row in sorted(reasons)]
    return Rows(arrays, np.flatnonzero(readable), rejected)
