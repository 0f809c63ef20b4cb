"""`categorical` features, and their vocabularies."""

from collections.abc import Iterable
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from pipeline import schema
from pipeline.features.base import Feature


class Categorical(Feature):
    """The vocabulary holds the `max_size` commonest values that occur `min_count` times or more."""

    kind = "text"

    max_size: schema.Count = 10_000
    min_count: schema.Count = 1

    def summarize(self, stored: pa.Array) -> pa.Table:
        values, counts = stored.drop_null().value_counts().flatten()
        return pa.table({"value": values.cast(pa.large_string()), "count": counts})

    def describe(self, summaries: Iterable[pa.Table], source_type: pa.DataType) -> dict[str, Any]:
        parts: list[pa.Table] = []
        for summary in summaries:
            parts.append(summary)
            # Adding up only once the rest outgrows the total keeps time and memory linear.
            if sum(map(len, parts[1:])) >= len(parts[0]):
                parts = [_add_up(parts)]
        counts = _add_up(parts).filter(pc.field("count") >= self.min_count)
        commonest = counts.sort_by([("count", "descending"), ("value", "ascending")])
        return {"vocabulary": commonest["value"][: self.max_size].to_pylist()}


def _add_up(parts: list[pa.Table]) -> pa.Table:
    by_value = pa.concat_tables(parts).group_by("value", use_threads=False)
    return by_value.aggregate([("count", "sum")]).rename_columns({"count_sum": "count"})
