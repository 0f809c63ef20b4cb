"""`numeric` and `integer` features, and their statistics."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np
import pyarrow as pa

from pipeline.features.base import Feature
from pipeline.manifest import Statistics


class _Number(Feature):
    def summarize(self, stored: pa.Array) -> pa.Table:
        values = stored.drop_null().to_numpy().astype(np.float64)
        if not len(values):
            return pa.table({})
        mean = values.mean()
        return pa.table(
            {
                "count": [len(values)],
                "mean": [mean],
                "squares": [np.square(values - mean).sum()],
                "min": [values.min()],
                "max": [values.max()],
            }
        )

    def describe(self, summaries: Iterable[pa.Table], source_type: pa.DataType) -> dict[str, Any]:
        parts = [part for summary in summaries for part in summary.to_pylist()]
        if not parts:
            return {"statistics": Statistics(count=0, mean=0, std=0, min=0, max=0)}
        count = sum(part["count"] for part in parts)
        low, high = min(part["min"] for part in parts), max(part["max"] for part in parts)
        if low == high:  # Rounding must not give a constant a spread to divide by.
            return {"statistics": Statistics(count=count, mean=low, std=0, min=low, max=high)}
        # Squares about each shard's own mean stay accurate where the mean dwarfs the spread.
        mean = math.fsum(part["count"] * part["mean"] for part in parts) / count
        squares = math.fsum(p["squares"] + p["count"] * (p["mean"] - mean) ** 2 for p in parts)
        std = math.sqrt(squares / count)
        return {"statistics": Statistics(count=count, mean=mean, std=std, min=low, max=high)}


class Numeric(_Number):
    kind = "number"

    def store(self, column: pa.Array) -> pa.Array:
        return column.cast(pa.float32())


class Integer(_Number):
    kind = "integer"
