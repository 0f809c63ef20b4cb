"""This module finds the rows that each client will touch, by going through its batches ahead."""

import collections
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from keras import ops

from federated.executors import ClientInput
from federated.executors.chunks import Chunk, Chunker, Segment
from federated.simulation import Simulation
from federated.tables.rows import Ids, union
from models import backend
from models.backend import Tensor
from models.layers.tables import Table, places_key
from models.task import Task

_CHUNK_BYTES = 1 << 20


class Lookups(NamedTuple):
    """Holds the `ids` that a client looks up, and its `input`, whose extras index their rows."""

    ids: Ids
    input: ClientInput


class RowFinder:
    """Finds the rows of `tables`. If it `draws`, the task's samples count too, and are kept.

    Attributes:
        extras_like: The shapes in one batch of the extras that it gives a client.
    """

    def __init__(
        self, task: Task, tables: Mapping[str, Table], simulation: Simulation, *, draws: bool
    ) -> None:
        self._task, self._packing, batches = task, simulation.data.packing, simulation.batches
        self._drawn = task.sampled if draws else ()
        self._looked_up = {feature for table in tables.values() for feature in table.features}
        size, clients = batches.batch_size, simulation.cohort_size
        usual = clients * batches.epochs * math.ceil(simulation.mean_examples / size)
        steps = max(1, min(2 * usual, _CHUNK_BYTES // (self._packing.row_bytes * size)))
        self._chunker = Chunker(self._packing, batches, steps, steps, 0)
        self._compiled = backend.compile(self._features, xla=simulation.xla)
        none = {name: x[:0] for name, x in self._read(self._chunker.empty()).items()}
        self._features_of = {
            name: [feature for feature in table.features if feature in none]
            for name, table in tables.items()
        }
        extras = self._ids_and_extras(none)[1]
        self.extras_like = {name: np.empty(x.shape[1:], x.dtype) for name, x in extras.items()}

    def __call__(self, round: int, clients: Sequence[ClientInput]) -> list[Lookups]:
        parts = collections.defaultdict(list)
        for chunk, _ in self._chunker.chunks(round, clients):
            for name, values in self._read(chunk).items():
                parts[name].append(values)
        steps = {name: np.concatenate(values) for name, values in parts.items()}
        lookups, end = [], 0
        for client in clients:
            begin, end = end, end + sum(each.steps for each in client.passes)
            ids, extras = self._ids_and_extras({name: x[begin:end] for name, x in steps.items()})
            lookups.append(Lookups(ids, client._replace(extras=extras)))
        return lookups

    def _ids_and_extras(self, features: dict[str, np.ndarray]) -> tuple[Ids, dict[str, np.ndarray]]:
        ids, extras = {}, {name: features[name] for name in self._drawn}
        for table, names in self._features_of.items():
            ids[table] = union(features[name] for name in names)
            for name in names:
                places = ids[table].searchsorted(features[name])
                extras[places_key(table, name)] = places.astype(np.int32)
        return ids, extras

    def _read(self, chunk: Chunk) -> dict[str, np.ndarray]:
        segments = Segment(*chunk.segments[: chunk.used].T)
        lengths = segments.end - segments.begin
        steps, seeds = lengths.sum(), np.zeros((self._chunker.steps, 3), np.int32)
        columns = segments.seed_high, segments.seed_low, segments.done - segments.begin
        seeds[:steps] = np.repeat(np.stack(columns, axis=1), lengths, axis=0)
        features = self._compiled(chunk, seeds, np.int32(steps))
        return {name: np.asarray(values)[:steps] for name, values in features.items()}

    def _features(self, chunk: Chunk, seeds: Tensor, steps: Tensor) -> dict[str, Tensor]:
        """Returns ids by step. `seeds` has each step's seed, and its number less its place here."""
        shape = chunk.rows[0].shape[:2]
        examples = [ops.reshape(rows, (-1, rows.shape[-1])) for rows in chunk.rows]
        stored = {
            name: ops.reshape(x, (*shape, *x.shape[1:]))
            for name, x in self._packing.unpack(examples, 0).features.items()
            if name in self._looked_up
        }

        def draw(place: Any, carry: tuple[()]) -> tuple[tuple[()], dict[str, Tensor]]:
            seed = backend.fold_in(seeds[place, :2], seeds[place, 2] + place)
            batch = self._task.with_samples(chunk.batch(self._packing, place), seed)
            return carry, {name: batch.features[name] for name in self._drawn}

        if not self._drawn:
            return stored
        return stored | backend.scan(draw, (), steps, draw(0, ())[1], shape[0])[1]
