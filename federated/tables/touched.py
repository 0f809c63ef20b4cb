"""Finds the rows that each client will touch, by going through its batches before it trains."""

import collections
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from federated.engines.chunks import Chunk, Chunker, Segment, Work
from federated.engines.exchange import Simulation
from federated.engines.tracing import compile_once
from federated.tables.layout import Ids, union
from models.layers.tables import Table, places_key
from models.task import Task
from training import gradients

_CHUNK_BYTES = 1 << 20

#: Gives one client's works, anew at each call: a large client's examples are never all in memory.
Plan = Callable[[], Iterable[Work]]


class Touch(NamedTuple):
    """A client's `ids`, and for all its steps the `extras` that lead a batch to their rows."""

    ids: Ids
    extras: dict[str, np.ndarray]
    plan: Plan

    def works(self, memory: np.ndarray) -> Iterator[Work]:
        done = 0
        for work in self.plan():
            extras = {name: x[done : done + work.total] for name, x in self.extras.items()}
            yield work._replace(memory=memory, extras=extras)
            done += work.total


class Finder:
    """Finds the rows of `tables`. If it `draws`, the task's samples count too, and are kept.

    Attributes:
        extras: The type and shape, for one batch, of each of a `Touch`'s extras.
    """

    def __init__(
        self, task: Task, tables: Mapping[str, Table], simulation: Simulation, *, draws: bool
    ) -> None:
        self._task, self._packing = task, simulation.data.packing
        self._drawn = task.sampled if draws else ()
        self._looked_up = {feature for table in tables.values() for feature in table.features}
        size, clients = simulation.batches.batch_size, simulation.cohort_size
        usual = clients * simulation.batches.epochs * math.ceil(simulation.mean_examples / size)
        steps = max(1, min(2 * usual, _CHUNK_BYTES // (self._packing.row_bytes * size)))
        self._chunker = Chunker(self._packing.specs, size, steps, steps, 0)
        seeds = tf.TensorSpec([steps, 3], tf.int32)
        self._compiled = compile_once(
            self._features, self._chunker.spec, seeds, tf.constant(0), xla=simulation.xla
        )
        none = {name: x[:0] for name, x in self._read(self._chunker.empty()).items()}
        self._features_of = {
            name: [feature for feature in table.features if feature in none]
            for name, table in tables.items()
        }
        self.extras = {
            name: tf.TensorSpec(x.shape[1:], x.dtype)
            for name, x in self._touch(none, list).extras.items()
        }

    def __call__(self, plans: Sequence[Plan]) -> list[Touch]:
        works = [list(plan()) for plan in plans]
        parts = collections.defaultdict(list)
        for chunk, _ in self._chunker.chunks(work for some in works for work in some):
            for name, values in self._read(chunk).items():
                parts[name].append(values)
        steps = {name: np.concatenate(values) for name, values in parts.items()}
        touches, end = [], 0
        for plan, some in zip(plans, works, strict=True):
            begin, end = end, end + sum(work.total for work in some)
            touches.append(self._touch({name: x[begin:end] for name, x in steps.items()}, plan))
        return touches

    def _touch(self, features: dict[str, np.ndarray], plan: Plan) -> Touch:
        ids, extras = {}, {name: features[name] for name in self._drawn}
        for table, names in self._features_of.items():
            ids[table] = union(features[name] for name in names)
            for name in names:
                places = ids[table].searchsorted(features[name])
                extras[places_key(table, name)] = places.astype(np.int32)
        return Touch(ids, extras, plan)

    def _read(self, chunk: Chunk) -> dict[str, np.ndarray]:
        segments = Segment(*chunk.segments[: chunk.used].T)
        lengths = segments.end - segments.begin
        steps, seeds = lengths.sum(), np.zeros((self._chunker.steps, 3), np.int32)
        facts = segments.seed_high, segments.seed_low, segments.done - segments.begin
        seeds[:steps] = np.repeat(np.stack(facts, axis=1), lengths, axis=0)
        found = self._compiled(chunk, seeds, np.int32(steps))
        return {name: values.numpy()[:steps] for name, values in found.items()}

    def _features(self, chunk: Chunk, seeds: tf.Tensor, steps: tf.Tensor) -> dict[str, tf.Tensor]:
        """By step. `seeds` holds its client's seed, and its number there less its place here."""
        shape = [self._chunker.steps, self._chunker.batch_size]
        examples = [tf.reshape(rows, [-1, rows.shape[-1]]) for rows in chunk.rows]
        stored = self._packing.unpack(examples, tf.constant(0)).features
        found = {
            name: tf.reshape(x, [*shape, *x.shape[1:]])
            for name, x in stored.items()
            if name in self._looked_up
        }

        def draw(place: Any) -> dict[str, tf.Tensor]:
            seed = gradients.step_seed(seeds[place, :2], seeds[place, 2] + place)
            batch = self._task.with_samples(chunk.batch(self._packing, place), seed)
            return {name: batch.features[name] for name in self._drawn}

        def write(place: tf.Tensor, drawn: dict[str, tf.TensorArray]) -> tuple[Any, ...]:
            return place + 1, {k: drawn[k].write(place, x) for k, x in draw(place).items()}

        if not self._drawn:
            return found
        blank = {
            name: tf.TensorArray(x.dtype, shape[0], element_shape=x.shape)
            for name, x in draw(0).items()
        }
        _, drawn = tf.while_loop(lambda place, _: place < steps, write, (0, blank))
        return found | {name: each.stack() for name, each in drawn.items()}
