"""Makes Arrow cells of parsed JSON values, whose shape may change from row to row."""

import collections
import contextlib
import itertools
from collections.abc import Mapping, Sequence
from types import NoneType
from typing import Any

import numpy as np
import pyarrow as pa

from pipeline.sources.base import Column
from pipeline.sources.cells import Group, RowBuilder
from pipeline.sources.jsonl import objects


def add_columns(
    rows: RowBuilder,
    parsed: Sequence[objects.Object],
    columns: Sequence[Column],
    keys: Mapping[str, str],
) -> None:
    """Adds `columns` to `rows`. `keys` holds their names as the file spells them."""
    for column in columns:
        values = objects.column(parsed, keys[column.name])
        rows.add_groups(column, _groups(values, column, rows))


def _groups(values: list[Any], column: Column, rows: RowBuilder) -> list[Group]:
    """Groups by each value's own shape, so that no row's fate depends on its neighbours."""
    if set(map(type, values)) <= {str, bool, NoneType}:
        with contextlib.suppress(ValueError):
            return [(np.arange(len(values)), _array(values, 0))]
    by_depth = collections.defaultdict(list)
    for row, value in enumerate(values):
        if value is not None:
            by_depth[_depth(value)].append(row)

    groups = []
    for depth, members in by_depth.items():
        try:
            cells = _array([values[row] for row in members], depth)
        except ValueError:
            for row in members:
                try:
                    _array([values[row]], depth)
                except ValueError as error:
                    rows.reject(row, str(error), column)
                    values[row] = None
            cells = _array([values[row] for row in members], depth)
        groups.append((np.array(members), cells))
    return groups


def _depth(value: Any) -> int:
    depth = 0
    while type(value) is list:
        depth, value = depth + 1, value[0] if value else None
    return depth


def _array(values: list[Any], depth: int) -> pa.Array:
    """Converts strings within `depth` levels of lists. Raises ValueError for any other shape."""
    types = set(map(type, values)) - {NoneType}
    if dict in types:
        raise ValueError("holds an object. Name one of its keys, after a dot")
    if not types <= ({list} if depth else {str, bool}):
        raise ValueError("mixes lists with single values")
    if depth:
        offsets = np.cumsum([0, *(len(value or ()) for value in values)], dtype=np.int32)
        items = _array(list(itertools.chain.from_iterable(filter(None, values))), depth - 1)
        absent = pa.array([value is None for value in values], pa.bool_())
        return pa.ListArray.from_arrays(offsets, items, mask=absent)
    if bool in types:
        values = [str(value).lower() if type(value) is bool else value for value in values]
    try:
        return pa.array(values, pa.string())
    except UnicodeEncodeError:
        raise ValueError("holds half of a surrogate pair, which is not text") from None
