"""Adds up tables by key."""

from collections.abc import Iterable

import pyarrow as pa


def add_up(tables: Iterable[pa.Table], *keys: str) -> pa.Table:
    """Returns a row for each value of `keys`, summing the other columns. It needs one table."""
    held: list[pa.Table] = []
    waiting = 0
    for table in tables:
        held.append(table)
        waiting += len(table)
        # Merging only once the rest outgrows the total keeps time and memory linear.
        if waiting >= len(held[0]):
            held, waiting = [_merge(held, keys)], 0
    return _merge(held, keys) if waiting else held[0]


def _merge(tables: list[pa.Table], keys: tuple[str, ...]) -> pa.Table:
    names = tables[0].column_names
    others = [name for name in names if name not in keys]
    by_key = pa.concat_tables(tables).group_by(keys, use_threads=False)
    totals = by_key.aggregate([(name, "sum") for name in others])
    return totals.rename_columns({f"{name}_sum": name for name in others}).select(names)
