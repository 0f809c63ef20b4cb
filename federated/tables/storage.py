"""A round takes its rows out of the server's state and puts them back, with no copy of a table."""

from typing import NamedTuple

import numpy as np
from keras import ops

from federated.tables.rows import Ids, RowTables
from models.backend import RowVariable, Tensor
from training import trees
from training.tables import layout
from training.tables.layout import Leaf, Sizes
from training.trees import Tree


class RowWrite(NamedTuple):
    """Changes rows of the server's state in place, once their round has succeeded."""

    variable: RowVariable
    ids: np.ndarray
    rows: np.ndarray


def take_over(state: Tree, rows: RowTables) -> Tree:
    """Puts each table that rounds change into a variable. A first or restored state has none."""

    def variable(leaf: Leaf) -> RowVariable:
        return leaf.value if isinstance(leaf.value, RowVariable) else RowVariable(leaf.value)

    return layout.map_rows(variable, state, rows.tables.keys() - set(rows.personal))


def gather(state: Tree, ids: Ids, sizes: Sizes) -> Tree:
    """Returns `state` with only the rows of `ids`, and then zeros, which no gradient reaches."""
    size = dict(sizes)

    def rows(leaf: Leaf) -> Tensor:
        table, value = str(leaf.table), leaf.value
        if isinstance(value, RowVariable):
            taken = np.asarray(value.gather(ids[table]))
        else:
            # Always as many, since JAX would compile anew for each number of rows.
            some, count = np.resize(ids[table], size[table]), len(ids[table])
            taken = np.asarray(ops.take(value, some, axis=len(value.shape) - 2))[..., :count, :]
        padded = np.zeros(layout.shape_with(taken.shape, size[table]), taken.dtype)
        padded[..., : taken.shape[-2], :] = taken
        return trees.as_tensors(padded)

    return layout.map_rows(rows, state, ids)


def put_back(state: Tree, small: Tree, ids: Ids) -> tuple[Tree, list[RowWrite]]:
    """Returns `small` with the tables of `state`, and the writes that would give those its rows."""
    whole, writes = [leaf.value for leaf in layout.row_leaves(state, ids)], []
    for target, leaf in zip(whole, layout.row_leaves(small, ids), strict=True):
        if isinstance(target, RowVariable):
            some = ids[str(leaf.table)]
            writes.append(RowWrite(target, some, np.asarray(leaf.value)[: len(some)]))
    return layout.with_rows(small, ids, whole), writes
