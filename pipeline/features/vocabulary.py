"""Counts values shard by shard, and ranks them."""

from collections.abc import Iterable

import pyarrow as pa
import pyarrow.compute as pc


def count(values: pa.Array) -> pa.Table:
    distinct, counts = values.drop_null().value_counts().flatten()
    table = pa.table({"value": distinct.cast(pa.large_string()), "count": counts})
    return table.filter(pc.not_equal(table["value"], ""))


def ranked(shards: Iterable[pa.Table]) -> pa.Table:
    """Returns the `total`, commonest first. Ties break by value."""
    return total(shards).sort_by([("count", "descending"), ("value", "ascending")])


def total(shards: Iterable[pa.Table]) -> pa.Table:
    """Returns the sum of each shard's `count`."""
    parts: list[pa.Table] = []
    for shard in shards:
        parts.append(shard.select(["value", "count"]))
        # Adding up only once the rest outgrows the total keeps time and memory linear.
        if sum(map(len, parts[1:])) >= len(parts[0]):
            parts = [_add_up(parts)]
    return _add_up(parts) if len(parts) > 1 else parts[0]


def _add_up(parts: list[pa.Table]) -> pa.Table:
    by_value = pa.concat_tables(parts).group_by("value", use_threads=False)
    return by_value.aggregate([("count", "sum")]).rename_columns({"count_sum": "count"})
