"""`date` features: seconds since 1970 UTC, of which a model sees the trend and the calendar."""

import dataclasses
from collections.abc import Iterable
from typing import Any, get_args

import pyarrow as pa
import pydantic

from pipeline import schema
from pipeline.features import moments
from pipeline.features.base import Feature
from pipeline.features.moments import Moments
from pipeline.manifest import DatePart
from pipeline.sources.base import Column
from pipeline.sources.kinds.times import TimeFormat


class Date(Feature):
    kind = "time"

    format: TimeFormat | None = None
    parts: schema.OneOrMore[DatePart] = pydantic.Field(
        default=["trend", "month", "weekday", "hour"], min_length=1
    )

    def column(self, name: str) -> Column:
        return dataclasses.replace(super().column(name), format=self.format)

    def summarize(self, stored: pa.Array) -> pa.Table:
        return pa.Table.from_pylist([Moments.of(stored.drop_null().to_numpy()[:, None]).to_row()])

    def describe(self, summaries: Iterable[pa.Table], source_type: pa.DataType) -> dict[str, Any]:
        (statistics,) = moments.total(summaries).statistics()
        parts = [part for part in get_args(DatePart) if part in self.parts]
        return {"statistics": statistics, "parts": parts}
