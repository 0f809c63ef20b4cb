"""`date` features: seconds since 1970 UTC, of which a model sees the trend and the calendar."""

import dataclasses
from collections.abc import Iterable
from typing import Any, Self, get_args

import pyarrow as pa
import pydantic

from pipeline import schema
from pipeline.features import public, spread
from pipeline.features.base import Feature
from pipeline.manifest import DatePart
from pipeline.sources.base import Column
from pipeline.sources.kinds.times import TimeFormat


class Date(public.Scaling, Feature):
    """
    Attributes:
        format: How it is written, if the data leaves that open.
        parts: What a model sees of it.
        missing_flag: Whether a model is told of a missing value. If absent, where train has any.
    """

    kind = "time"

    format: TimeFormat | None = None
    parts: schema.OneOrMore[DatePart] = pydantic.Field(
        default=["trend", "month", "weekday", "hour"], min_length=1
    )
    missing_flag: bool | None = None

    @pydantic.model_validator(mode="after")
    def _check_trend(self) -> Self:
        if self.std and "trend" not in self.parts:
            raise schema.key_error("mean", "it scales the trend, which parts lacks. Remove it.")
        return self

    def column(self, name: str) -> Column:
        return dataclasses.replace(super().column(name), format=self.format)

    def summarize(self, stored: pa.Array) -> pa.Table:
        return pa.Table.from_pylist([spread.summary(stored)])

    def describe(self, summaries: Iterable[pa.Table], source_type: pa.DataType) -> dict[str, Any]:
        rows = (row for summary in summaries for row in summary.to_pylist())
        found, _ = spread.total(rows, needs_float64=False)
        parts = [part for part in get_args(DatePart) if part in self.parts]
        given = {"mean": self.mean, "std": self.std, "missing_flag": self.missing_flag}
        scaling = found.scaling(is_given=bool(self.std)) if "trend" in parts else {}
        return {"statistics": found.whole.statistics(0), "parts": parts, **scaling, **given}

    def left_to_train(self) -> list[str]:
        scaling = ("mean", "std") if "trend" in self.parts else ()
        return public.absent(self, *scaling, "missing_flag")
