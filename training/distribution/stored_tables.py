"""Stores a running engine's tables, takes a step's rows out of them, and puts those back.

Between the two, a step sees only a small state, in which those rows stand in for the tables. XLA
may compile that. It never gets a table, as it might copy one to change it.
"""

import math
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from models.backend import RowVariable
from models.layers.tables import places_key
from pipeline.preprocess import Batch
from training import trees
from training.optimization.step import DIRECTORIES, Step
from training.tables import directory, layout
from training.tables.sparse_rows import SparseRows, Touched
from training.trees import Tree


class StoredTables:
    """Holds the by-row `parts` of a state, each leaf in what `store` makes of it."""

    def __init__(
        self, step: Step, parts: dict[str, Tree], store: Callable[[Any], RowVariable]
    ) -> None:
        self._step, self._task, self._tables = step, step.task, step.plan.tables
        self._parts = trees.map_leaves(store, parts)

    def assign(self, parts: dict[str, Tree]) -> None:
        trees.map_leaves(lambda rows, value: rows.assign(value), self._parts, parts)

    def within(self, rest: Tree) -> Tree:
        """Returns the whole state, whose tables go on changing."""
        return layout.joined(rest, *self._parts.values())

    def admit(self, batch: Batch, step: tf.Tensor, everyone: Callable[[Any], Any]) -> None:
        """Makes rows for the new ids of `step`, which `everyone` gathers from the replicas."""
        trained = [name for name in self._task.directories if name in self._task.trainable]
        seen = everyone({name: _end_to_end(self._lookups(name, batch)) for name in trained})
        for name in trained:
            table, keys = self._tables[name], self._task.directories[name]
            own = self._parts[keys]
            new = directory.admit(
                table, own["weights"][keys], own[DIRECTORIES][keys], seen[name], step
            )
            first = self._step.first_rows(name, table.first_vectors(new.keys))
            _write(self._parts[name], new.rows, first)

    def look_up(self, rest: Tree, batch: Batch) -> tuple[Tree, Batch, dict[str, tf.Tensor]]:
        """Returns a state with a row for each lookup, a batch that indexes them, and their ids."""
        features, weights, ids = dict(batch.features), {}, {}
        for name, table in self._tables.items():
            lookups, start = self._lookups(name, batch), 0
            if keys := self._task.directories.get(name):
                read = self._parts[keys]["weights"][keys].gather
                lookups = {feature: table.sets.find(x, read) for feature, x in lookups.items()}
            for feature, x in lookups.items():
                stop = start + math.prod(x.shape)
                places, start = tf.reshape(tf.range(start, stop), x.shape), stop
                features |= {feature: x, places_key(name, feature): places}
            ids[name] = _end_to_end(lookups)
            weights[name] = self._parts[name]["weights"][name].gather(ids[name])
        return layout.joined(rest, {"weights": weights}), batch._replace(features=features), ids

    def gather(self, touched: dict[str, Touched]) -> dict[str, Tree]:
        """Returns the touched rows of each table and of its optimizer's slots."""
        return {name: _gathered(self._parts[name], each.ids) for name, each in touched.items()}

    def write(self, touched: dict[str, Touched], new: dict[str, Tree]) -> None:
        for name, each in touched.items():
            _write(self._parts[name], each.ids, new[name])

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

    def _lookups(self, name: str, batch: Batch) -> dict[str, tf.Tensor]:
        return {f: batch.features[f] for f in self._tables[name].features if f in batch.features}


def as_sparse(grads: Tree, ids: dict[str, tf.Tensor]) -> tuple[Tree, dict[str, SparseRows]]:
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
    return trees.map_leaves(lambda x: tf.where(touched.is_first[:, None], x, x[:1]), part)


def _gathered(part: Tree, ids: tf.Tensor) -> Tree:
    return trees.map_leaves(lambda rows: rows.gather(ids), part)


def _write(part: Tree, ids: tf.Tensor, new: Tree) -> None:
    for rows, values in zip(tf.nest.flatten(part), tf.nest.flatten(new), strict=True):
        rows.write(ids, values)


def _end_to_end(lookups: dict[str, tf.Tensor]) -> tf.Tensor:
    return tf.concat([tf.reshape(x, [-1]) for x in lookups.values()], axis=0)
