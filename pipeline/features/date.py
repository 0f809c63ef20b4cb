"""Defines `date` features: seconds since 1970 UTC, of which a model sees trend and calendar."""

import dataclasses
from collections.abc import Iterable
from typing import Annotated, Any, Self, get_args

import pyarrow as pa
import pyarrow.compute as pc
import pydantic

from pipeline import schema
from pipeline.features import public, spread
from pipeline.features.base import Feature
from pipeline.prepared.manifest import DatePart
from pipeline.sources.base import Column
from pipeline.sources.kinds.times import TimeFormat

DEFAULT_PARTS: list[DatePart] = ["trend", "month", "weekday", "hour"]
#: For each part that comes round again: how to find it, how many values it has, and their seconds.
CYCLES = {
    "month": (pc.month, 12, 365 * 86_400),
    "weekday": (pc.day_of_week, 7, 7 * 86_400),
    "hour": (pc.hour, 24, 86_400),
}
#: A value that this many rounds have not brought, such as a Sunday in an office, will not come.
_ROUNDS = 3


class Date(public.Scaling, Feature):
    """Turns a time into a trend and parts of the calendar.

    Attributes:
        format: How it is written, if the data leaves that open.
        parts: What a model sees of it. If absent: trend, month, weekday and hour, but under a
            split by time only those of which train has seen the values.
        missing_flag: Whether a model is told of a missing value. If absent, where train has any.
    """

    kind = "time"

    format: TimeFormat | None = None
    parts: Annotated[schema.OneOrMore[DatePart], pydantic.Field(min_length=1)] | None = None
    missing_flag: bool | None = None

    @property
    def _parts(self) -> list[DatePart]:
        return self.parts or DEFAULT_PARTS

    def ahead(self) -> "Date":
        """Returns the feature for a model that is scored on later times than it trained on."""
        return self if self.parts else _DateAhead.model_construct(**dict(self))

    @pydantic.model_validator(mode="after")
    def _check_trend(self) -> Self:
        if self.std and "trend" not in self._parts:
            raise schema.key_error("mean", "it scales the trend, which parts lacks. Remove it.")
        return self

    def column(self, name: str) -> Column:
        return dataclasses.replace(super().column(name), format=self.format)

    def summarize(self, stored: pa.Array) -> pa.Table:
        return pa.Table.from_pylist([spread.summary(stored)])

    def describe(self, summaries: Iterable[pa.Table], source_type: pa.DataType) -> dict[str, Any]:
        rows = (row for summary in summaries for row in summary.to_pylist())
        total, _ = spread.total(rows, needs_float64=False)
        parts = [part for part in get_args(DatePart) if part in self._parts]
        given = {"mean": self.mean, "std": self.std, "missing_flag": self.missing_flag}
        scaling = total.scaling(is_given=bool(self.std)) if "trend" in parts else {}
        return {"statistics": total.whole.statistics(0), "parts": parts, **scaling, **given}

    def left_to_train(self) -> list[str]:
        scaling = ("mean", "std") if "trend" in self._parts else ()
        return public.absent(self, *scaling, "missing_flag")


class _DateAhead(Date):
    """Leaves out a part that the future may give a new value, whose weights would be untrained."""

    def summarize(self, stored: pa.Array) -> pa.Table:
        times = stored.drop_null().cast(pa.timestamp("s"))
        seen = {part: find(times).unique().to_pylist() for part, (find, _, _) in CYCLES.items()}
        return super().summarize(stored).append_column("seen", pa.array([seen]))

    def describe(self, summaries: Iterable[pa.Table], source_type: pa.DataType) -> dict[str, Any]:
        summaries = list(summaries)
        fields = super().describe(summaries, source_type)
        usual = fields.get("inliers") or fields["statistics"]  # One 9999-12-31 is no long span.
        span = usual.max - usual.min
        for part, (_, values, seconds) in CYCLES.items():
            seen = {value for each in summaries for value in each["seen"][0][part].as_py()}
            if len(seen) < values and span < _ROUNDS * seconds:
                fields["parts"].remove(part)
        return fields
