"""Adds dynamic tables, whose directories only TensorFlow can keep, to the stored ones."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from pipeline.preprocess import Batch
from training.distribution.stored_tables import StoredTables, end_to_end, write_rows
from training.optimization.step import DIRECTORIES
from training.tables import directory


class DynamicTables(StoredTables):
    def admit(self, batch: Batch, step: tf.Tensor, everyone: Callable[[Any], Any]) -> None:
        """Makes rows for the new ids of `step`, which `everyone` gathers from the replicas."""
        trained = [name for name in self._task.directories if name in self._task.trainable]
        seen = everyone({name: end_to_end(self._lookups(name, batch)) for name in trained})
        for name in trained:
            table, keys = self._tables[name], self._task.directories[name]
            own = self._parts[keys]
            new = directory.admit(
                table, own["weights"][keys], own[DIRECTORIES][keys], seen[name], step
            )
            first = self._step.first_rows(name, table.first_vectors(new.keys))
            write_rows(self._parts[name], new.rows, first)
