"""This module finds the rows of tables in a state, for central steps and for rounds.

Whatever goes with a table, such as its update or an optimizer's slots, lies under the table's name
and has a row for each of its rows. Nothing more is known here of any optimizer or algorithm.
"""

from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any, NamedTuple

import keras
from keras import ops

from training.trees import Tree

#: Each table with a number of rows.
Sizes = tuple[tuple[str, int], ...]


class Leaf(NamedTuple):
    """`table` names the table whose rows lie along the last axis but one, if there is any."""

    path: tuple[Any, ...]
    table: str | None
    value: Any


def leaves(tree: Any, tables: Collection[str]) -> list[Leaf]:
    """Lists the leaves in the order of `trees.ravel`."""
    return [
        Leaf(path, next((key for key in path if key in tables and len(x.shape) > 1), None), x)
        for path, x in keras.tree.flatten_with_path(tree)
    ]


def row_leaves(tree: Any, tables: Collection[str]) -> list[Leaf]:
    return [leaf for leaf in leaves(tree, tables) if leaf.table]


def map_rows(function: Callable[[Any], Any], tree: Any, tables: Collection[str]) -> Any:
    """Returns `tree` with `function(leaf)` for each `Leaf` of a table."""
    mapped = [function(leaf) if leaf.table else leaf.value for leaf in leaves(tree, tables)]
    return keras.tree.pack_sequence_as(tree, mapped)


def with_rows(tree: Any, tables: Collection[str], values: Iterable[Any]) -> Any:
    """Returns `tree` with `values` for its `row_leaves`."""
    remaining = iter(values)
    return map_rows(lambda _: next(remaining), tree, tables)


def resized(tree: Any, sizes: Sizes) -> Any:
    """Returns `tree` with so many rows of zeros in place of each table."""
    rows = dict(sizes)
    return map_rows(
        lambda leaf: ops.zeros(shape_with(leaf.value.shape, rows[leaf.table]), leaf.value.dtype),
        tree,
        rows,
    )


def shape_with(shape: Iterable[int], rows: int) -> tuple[int, ...]:
    *before, _, width = shape
    return (*before, rows, width)


def split(state: Tree, names: Collection[str]) -> tuple[Tree, dict[str, Tree]]:
    """Returns the state without the `names`, and for each of those the branches that lead to it."""
    rest: Tree = {}
    parts: dict[str, Tree] = {}
    for key, value in state.items():
        if key in names:
            parts.setdefault(key, {})[key] = value
        elif isinstance(value, Mapping):
            rest[key], below = split(dict(value), names)
            for name, part in below.items():
                parts.setdefault(name, {})[key] = part
        else:
            rest[key] = value
    return rest, parts


def joined(rest: Tree, *parts: Tree) -> Tree:
    whole = dict(rest)
    for part in parts:
        for key, value in part.items():
            is_branch = key in whole and isinstance(value, Mapping)
            whole[key] = joined(whole[key], value) if is_branch else value
    return whole
