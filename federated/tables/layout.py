"""Where the rows of tables lie in a tree, and the few sizes that they are padded to.

Whatever goes with a table, such as its update or an optimizer's slots, lies under the table's name
and has a row for each of its rows. That is all that is known here of any algorithm.
"""

import dataclasses
import itertools
import math
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from models.layers.tables import Table

#: Some rows of each table, as their ids in rising order.
Ids = dict[str, np.ndarray]
#: Each table with a number of rows.
Sizes = tuple[tuple[str, int], ...]

_SMALLEST, _GROWTH = 64, 4


@dataclasses.dataclass(frozen=True)
class RowTables:
    """The `tables` that go by rows.

    Attributes:
        personal: Those that stay on the clients, and so never change on the server.
        by_client: Those that go by the client's own id, and so need no more than one row for it.
    """

    tables: Mapping[str, Table] = dataclasses.field(default_factory=dict)
    personal: Collection[str] = ()
    by_client: Collection[str] = ()

    @property
    def least(self) -> Sizes:
        """For trees whose structure matters, and not their rows."""
        return tuple((name, 1) for name in self.tables)

    def sizes(self, ids: Ids) -> Sizes:
        """Room for `ids`. Each result costs a compilation, so the tables grow together."""
        room = _SMALLEST
        while any(len(some) > room for some in ids.values()):
            room *= _GROWTH
        single = [name for name in self.by_client if len(ids.get(name, ())) == 1]
        return tuple(
            (name, 1 if name in single else min(room, self.tables[name].rows)) for name in ids
        )


def union(ids: Iterable[np.ndarray]) -> np.ndarray:
    """The distinct ids in any number of arrays, in rising order."""
    return np.unique(np.concatenate([np.zeros(0, np.int32), *map(np.ravel, ids)], dtype=np.int32))


class Leaf(NamedTuple):
    """`table` names the table whose rows lie along the last axis but one, if there is any."""

    path: tuple[Any, ...]
    table: str | None
    value: Any


def leaves(tree: Any, tables: Collection[str]) -> list[Leaf]:
    """In the order of `trees.ravel`."""
    paths = tf.__internal__.nest.yield_flat_paths(tree)
    return [
        Leaf(path, next((key for key in path if key in tables and len(x.shape) > 1), None), x)
        for path, x in zip(paths, tf.nest.flatten(tree), strict=True)
    ]


def row_leaves(tree: Any, tables: Collection[str]) -> list[Leaf]:
    return [leaf for leaf in leaves(tree, tables) if leaf.table]


def map_rows(function: Callable[[Any], Any], tree: Any, tables: Collection[str]) -> Any:
    """`tree`, with `function(leaf)` for each `Leaf` of a table."""
    found = [function(leaf) if leaf.table else leaf.value for leaf in leaves(tree, tables)]
    return tf.nest.pack_sequence_as(tree, found)


def with_rows(tree: Any, tables: Collection[str], values: Iterable[Any]) -> Any:
    """`tree`, with `values` for its `row_leaves`."""
    remaining = iter(values)
    return map_rows(lambda _: next(remaining), tree, tables)


def resized(tree: Any, sizes: Sizes) -> Any:
    """`tree`, with so many rows of zeros in place of each table."""
    rows = dict(sizes)
    return map_rows(
        lambda leaf: tf.zeros(shape_with(leaf.value.shape, rows[leaf.table]), leaf.value.dtype),
        tree,
        rows,
    )


def shape_with(shape: Iterable[int], rows: int) -> tuple[int, ...]:
    *before, _, width = shape
    return (*before, rows, width)


class Flat:
    """Lays out `leaves` end to end in a vector, on the host. Rows that are missing are zeros."""

    def __init__(self, leaves: list[Leaf]) -> None:
        self.tables = [leaf.table for leaf in leaves]
        self._shapes = [tuple(leaf.value.shape) for leaf in leaves]
        edges = [0, *itertools.accumulate(map(math.prod, self._shapes))]
        self._spans = [slice(*pair) for pair in itertools.pairwise(edges)]
        self._size = edges[-1]

    def views(self, vector: np.ndarray) -> list[np.ndarray]:
        pairs = zip(self._spans, self._shapes, strict=True)
        return [vector[span].reshape(shape) for span, shape in pairs]

    def join(self, arrays: Iterable[np.ndarray], places: Ids | None = None) -> np.ndarray:
        """Each table's rows go to their `places`, or else come first."""
        vector = np.zeros(self._size, np.float32)
        for table, view, array in zip(self.tables, self.views(vector), arrays, strict=True):
            if table:
                view[..., places[table] if places else slice(array.shape[-2]), :] = array
            else:
                view[...] = array
        return vector

    def split(self, vector: np.ndarray, ids: Ids) -> list[np.ndarray]:
        """Undoes `join`, for the rows of `ids`."""
        return [
            view[..., : len(ids[table]), :] if table else view
            for table, view in zip(self.tables, self.views(vector), strict=True)
        ]
