"""`numeric` and `integer` features: standardized, on a log scale, or in quantile buckets."""

from collections.abc import Iterable
from typing import Annotated, Any, Literal, Self

import numpy as np
import pyarrow as pa
import pydantic

from pipeline import schema
from pipeline.features.base import Feature
from pipeline.features.moments import Moments
from pipeline.features.quantiles import Sketch

MAX_BUCKETS = 1000


class _Number(Feature):
    scale: Literal["standard", "log", "none"] = "standard"
    buckets: Annotated[schema.Whole, pydantic.Field(ge=2, le=MAX_BUCKETS)] | None = None

    @pydantic.model_validator(mode="after")
    def _scale_or_buckets(self) -> Self:
        if self.buckets and self.scale != "standard":
            raise schema.key_error("scale", "buckets go by rank, which no scale moves. Remove one.")
        return self

    def summarize(self, stored: pa.Array) -> pa.Table:
        values = stored.drop_null().to_numpy().astype(np.float64)
        logs = [np.sign(values) * np.log1p(np.abs(values))] if self.scale == "log" else []
        row = Moments.of(np.stack([values, *logs]).T).to_row()
        if self.buckets:
            sketch = Sketch.of(values)
            row |= {"points": sketch.points, "weights": sketch.weights}
        return pa.Table.from_pylist([row])

    def describe(self, summaries: Iterable[pa.Table], source_type: pa.DataType) -> dict[str, Any]:
        moments, sketch = Moments.of(np.empty((0, 2))), Sketch(np.empty(0), np.empty(0))
        for summary in summaries:
            (row,) = summary.to_pylist()
            moments = moments.merge(Moments.from_row(row))
            if self.buckets:
                sketch = sketch.merge(Sketch(np.array(row["points"]), np.array(row["weights"])))
        statistics = moments.statistics()
        return {
            "statistics": statistics[0],
            "scale": None if self.scale == "standard" else self.scale,
            "log_statistics": statistics[1] if self.scale == "log" else None,
            "boundaries": sketch.boundaries(self.buckets) if self.buckets else None,
        }


class Numeric(_Number):
    kind = "number"

    def store(self, column: pa.Array) -> pa.Array:
        return column.cast(pa.float32())


class Integer(_Number):
    kind = "integer"
