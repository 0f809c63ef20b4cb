"""`vector` features: the same count of numbers in every example."""

import dataclasses
from collections.abc import Iterable
from typing import Annotated, Any, Literal

import pyarrow as pa
import pydantic

from pipeline import schema
from pipeline.features import moments
from pipeline.features.base import Feature, Separator
from pipeline.features.moments import Moments
from pipeline.sources.base import Column
from pipeline.sources.kinds.lists import MAX_NUMBERS


class Vector(Feature):
    """`length` defaults to the commonest among the first train rows."""

    kind = "numbers"

    length: Annotated[schema.Count, pydantic.Field(le=MAX_NUMBERS)] | None = None
    separator: Separator | None = None
    scale: Literal["standard", "none"] = "standard"

    def column(self, name: str) -> Column:
        shape = (self.length,) if self.length else None
        return dataclasses.replace(super().column(name), separator=self.separator, shape=shape)

    def store(self, column: pa.Array) -> pa.Array:
        return column.cast(pa.list_(pa.float32(), column.type.list_size))

    def summarize(self, stored: pa.Array) -> pa.Table:
        rows = stored.flatten().to_numpy().reshape(-1, stored.type.list_size)
        return pa.Table.from_pylist([Moments.of(rows).to_row()])

    def describe(self, summaries: Iterable[pa.Table], source_type: pa.DataType) -> dict[str, Any]:
        components = moments.total(summaries).statistics()
        return {
            "scale": None if self.scale == "standard" else self.scale,
            "means": [each.mean for each in components],
            "stds": [each.std for each in components],
        }
