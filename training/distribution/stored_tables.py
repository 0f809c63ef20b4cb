"""Stores a running engine's tables, takes a step's rows out of them, and puts those back.

Between the two, a step sees only a small state, in which those rows stand in for the tables. XLA
may compile that. It never gets a table, as it might copy one to change it.
"""

import math
from collections.abc import Callable
from typing import Any

from keras import ops

from models.backend import Tensor
from models.layers.tables import places_key
from pipeline.preprocess import Batch
from training import trees
from training.optimization.step import Step
from training.tables import layout
from training.tables.sparse_rows import SparseRows, Touched
from training.trees import Tree


class StoredTables:
    """Holds the by-row `parts` of a state, each leaf in what `store` makes of it.

    That has the methods of a `RowVariable`, or at least `gather` and `write`.
    """

    def __init__(self, step: Step, parts: dict[str, Tree], store: Callable[[Any], Any]) -> None:
        self._step, self._task, self._tables = step, step.task, step.plan.tables
        self._parts = trees.map_leaves(store, parts)

    def assign(self, parts: dict[str, Tree]) -> None:
        trees.map_leaves(lambda rows, value: rows.assign(value), self._parts, parts)

    def within(self, rest: Tree) -> Tree:
        """Returns the whole state, whose tables go on changing."""
        return layout.joined(rest, *self._parts.values())

    def look_up(self, rest: Tree, batch: Batch) -> tuple[Tree, Batch, dict[str, Tensor]]:
        """Returns a state with a row for each lookup, a batch that indexes them, and their ids."""
        features, weights, ids = dict(batch.features), {}, {}
        for name, table in self._tables.items():
            lookups, start = self._lookups(name, batch), 0
            if keys := self._task.directories.get(name):
                read = self._parts[keys]["weights"][keys].gather
                lookups = {feature: table.sets.find(x, read) for feature, x in lookups.items()}
            for feature, x in lookups.items():
                stop = start + math.prod(x.shape)
                places, start = ops.reshape(ops.arange(start, stop, dtype="int32"), x.shape), stop
                features |= {feature: x, places_key(name, feature): places}
            ids[name] = end_to_end(lookups)
            weights[name] = self._parts[name]["weights"][name].gather(ids[name])
        return layout.joined(rest, {"weights": weights}), batch._replace(features=features), ids

    def gather(self, touched: dict[str, Touched]) -> dict[str, Tree]:
        """Returns the touched rows of each table and of its optimizer's slots."""
        return {name: _gathered(self._parts[name], each.ids) for name, each in touched.items()}

    def write(self, touched: dict[str, Touched], new: dict[str, Tree]) -> None:
        for name, each in touched.items():
            write_rows(self._parts[name], each.ids, new[name])

    def push(self, touched: dict[str, Touched], old: dict[str, Tree], new: dict[str, Tree]) -> None:
        """Writes like `write`, but adds the change to the weights, so no other worker's is lost.

        A sum of changes could leave `max_norm`, so under that the last writer's row stands.
        """
        own = self._step.plan.optimizer
        for name, each in touched.items():
            ids, after = each.ids[each.is_first], trees.flatten(new[name])
            adds = not (own and own.max_norm and name in own.tables)
            for path, rows in trees.flatten(self._parts[name]).items():
                if adds and path == f"weights/{name}":
                    rows.add(ids, (after[path] - old[name]["weights"][name])[each.is_first])
                else:
                    rows.write(ids, after[path][each.is_first])

    def _lookups(self, name: str, batch: Batch) -> dict[str, Tensor]:
        return {f: batch.features[f] for f in self._tables[name].features if f in batch.features}


def as_sparse(grads: Tree, ids: dict[str, Tensor]) -> tuple[Tree, dict[str, SparseRows]]:
    """Splits the gradients of a state from `look_up` into the dense ones and the tables'."""
    dense = {name: x for name, x in grads.items() if name not in ids}
    return dense, {name: SparseRows(x, ids[name]) for name, x in grads.items() if name in ids}


def update(
    step: Step,
    rest: Tree,
    rows: dict[str, Tree],
    grads: Tree,
    touched: dict[str, Touched],
    assigned: Tree,
) -> tuple[Tree, dict[str, Tree]]:
    """Runs `Step.update` on a state in parts. Each repeat of an id gets that id's new row."""
    grads = grads | {name: each.gradient for name, each in touched.items()}
    state = step.update(layout.joined(rest, *rows.values()), grads, assigned)
    rest, rows = layout.split(state, touched)
    return rest, {name: _repeated(rows[name], each) for name, each in touched.items()}


def _repeated(part: Tree, touched: Touched) -> Tree:
    return trees.map_leaves(lambda x: ops.where(touched.is_first[:, None], x, x[:1]), part)


def _gathered(part: Tree, ids: Tensor) -> Tree:
    return trees.map_leaves(lambda rows: rows.gather(ids), part)


def write_rows(part: Tree, ids: Tensor, new: Tree) -> None:
    for rows, values in zip(trees.leaves(part), trees.leaves(new), strict=True):
        rows.write(ids, values)


def end_to_end(lookups: dict[str, Tensor]) -> Tensor:
    return ops.concatenate([ops.reshape(x, [-1]) for x in lookups.values()], axis=0)
