"""Trains and scores the own models of many clients in one compiled call."""

import enum
import functools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from federated.engines.chunks import Chunk, Chunker, Segment, Work
from federated.engines.exchange import Simulation
from federated.engines.tracing import compile_once
from models.heads import Sums
from models.task import Task, Weights
from pipeline.prepared.clients import Client
from pipeline.preprocess import Batch
from training import gradients, trees
from training.optimizers import Optimizer
from training.trees import Tree

_ROWS_BYTES, _RESULTS_BYTES, _MAX_SEGMENTS = 4 << 20, 16 << 20, 256


class Stage(enum.IntEnum):
    """The `phase` of a `Work`. A client starts with one of the first two, which load its memory."""

    FIT = 0
    SCORE_AS_LOADED = 1
    TUNE = 2
    SCORE = 3


class Training(NamedTuple):
    """Local training that changes only the variables in `names`."""

    names: list[str]
    optimizer: Optimizer
    epochs: int


class LocalProgram:
    """Runs works whose memory is the values of the `personal` variables, end to end.

    Args:
        weights: Like those that it will be given.
        score_rows: About how many examples to score at once.
        extras: Those of a batch, as a chunk holds them.
    """

    def __init__(
        self,
        task: Task,
        simulation: Simulation,
        weights: Weights,
        personal: list[str],
        trainings: Mapping[Stage, Training],
        score_rows: int,
        extras: Mapping[str, tf.TensorSpec],
    ) -> None:
        self._task, self._simulation, self._trainings = task, simulation, trainings
        self._weights, self._extras = weights, extras
        self._personal = trees.select(self._weights, personal)
        # Only these are copied for each client.
        self._own = sorted({*personal, *(n for each in trainings.values() for n in each.names)})
        self._batches_at_once = max(1, score_rows // simulation.batches.batch_size)

    def __call__(self, weights: Weights, works: Iterable[Work]) -> Iterator[tuple[Client, Sums]]:
        """The metric sums of each work that is marked `is_last`, in order."""
        chunker, carry, run = self._compiled
        for chunk, ends in chunker.chunks(works):
            carry, rows = run(weights, carry, chunk)
            arrays = {name: value.numpy() for name, value in rows.items()}
            for number, visit in ends.items():
                yield visit.client, {name: array[number] for name, array in arrays.items()}

    @functools.cached_property
    def _compiled(self) -> tuple[Chunker, Tree, Callable[..., tuple[Tree, Tree]]]:
        simulation = self._simulation
        packing, batch_size = simulation.data.packing, simulation.batches.batch_size

        def one_row() -> Tree:
            rows = [tf.zeros([1, *spec.shape], spec.dtype) for spec in packing.specs]
            return self._sums(self._weights, packing.unpack(rows, tf.constant(1)))

        sums = tf.function(one_row, autograph=False).get_concrete_function().structured_outputs
        own = trees.select(self._weights, self._own)
        blank = {
            "own": own,
            "sums": trees.zeros_like(sums),
            **{stage.name: self._new_optimizer(stage, own) for stage in self._trainings},
        }
        memory_size = trees.size(self._personal)
        segments = _RESULTS_BYTES // (8 * trees.size(sums) + 4 * memory_size)
        segments = int(np.clip(segments, 1, _MAX_SEGMENTS))
        steps = segments * math.ceil(simulation.mean_examples / batch_size)
        steps = max(1, min(steps, _ROWS_BYTES // (packing.row_bytes * batch_size)))
        segments = min(segments, steps)
        chunker = Chunker(packing.specs, batch_size, steps, segments, memory_size, self._extras)
        run = compile_once(self._run, self._weights, blank, chunker.spec, xla=simulation.xla)
        return chunker, blank, run

    def _run(self, weights: Weights, carry: Tree, chunk: Chunk) -> tuple[Tree, Tree]:
        """The next carry, which holds a client that spans chunks, and the sums by segment."""

        def run_segment(number: tf.Tensor, carry: Tree, rows: Tree) -> tuple[Any, ...]:
            segment = Segment(*tf.unstack(chunk.segments[number]))

            def load() -> Weights:
                personal = trees.unravel(self._personal, chunk.memories[number])
                return trees.select(weights, self._own) | personal

            if self._own:
                starts = (segment.done == 0) & (segment.phase <= int(Stage.SCORE_AS_LOADED))
                carry = carry | {"own": tf.cond(starts, load, lambda: carry["own"])}
            given = weights, carry, chunk, segment
            branches = [functools.partial(self._train, stage, *given) for stage in self._trainings]
            branches.append(functools.partial(self._score, *given))
            order = list(self._trainings)
            places = [order.index(stage) if stage in order else len(order) for stage in Stage]
            after = tf.switch_case(tf.gather(places, segment.phase), branches)
            return number + 1, after, {k: rows[k].write(number, after["sums"][k]) for k in rows}

        size = chunk.segments.shape[0]
        rows = {
            name: tf.TensorArray(x.dtype, size, element_shape=x.shape)
            for name, x in carry["sums"].items()
        }
        start = tf.constant(0), carry, rows
        _, carry, rows = tf.while_loop(lambda n, *_: n < chunk.used, run_segment, start)
        return carry, {name: each.stack() for name, each in rows.items()}

    def _train(
        self, stage: Stage, weights: Weights, carry: Tree, chunk: Chunk, segment: Segment
    ) -> Tree:
        names, optimizer, _ = self._trainings[stage]
        client_seed = tf.stack([segment.seed_high, segment.seed_low])

        def step(place: tf.Tensor, state: Tree, own: Weights) -> tuple[Any, ...]:
            batch = chunk.batch(self._simulation.data.packing, place)
            seed = gradients.step_seed(client_seed, segment.done + place - segment.begin)
            examples = tf.reduce_sum(batch.weight)
            found = gradients.compute(self._task, weights | own, batch, seed, examples)
            wanted = {name: x for name, x in found.gradients.items() if name in names}
            state, moved = optimizer.apply(state, own, wanted)
            return place + 1, state, own | trees.select(moved | found.state, names)

        state = _unless_new(segment, carry[stage.name], self._new_optimizer(stage, carry["own"]))
        start = segment.begin, state, carry["own"]
        _, state, own = tf.while_loop(lambda place, *_: place < segment.end, step, start)
        return carry | {stage.name: state, "own": own}

    def _score(self, weights: Weights, carry: Tree, chunk: Chunk, segment: Segment) -> Tree:
        def add(place: tf.Tensor, sums: Tree) -> tuple[tf.Tensor, Tree]:
            # Training's batches are small, so several make one here. Past the end the last one
            # repeats at weight 0, as what lies there may be another client's or not even finite.
            places = place + tf.range(self._batches_at_once)
            inside = tf.minimum(places, segment.end - 1)
            counts = tf.where(places < segment.end, tf.gather(chunk.counts, inside), 0)
            real = tf.sequence_mask(counts, self._simulation.batches.batch_size, tf.float32)
            rows = [tf.reshape(tf.gather(m, inside), [-1, m.shape[-1]]) for m in chunk.rows]
            batch = self._simulation.data.packing.unpack(rows, tf.constant(0))
            extras = {
                name: tf.reshape(tf.gather(x, inside), [-1, *x.shape[2:]])
                for name, x in chunk.extras.items()
            }
            batch = Batch(batch.features | extras, batch.label, tf.reshape(real, [-1]))
            found = self._sums(weights | carry["own"], batch)
            return place + self._batches_at_once, trees.add(sums, found)

        start = segment.begin, _unless_new(segment, carry["sums"], trees.zeros_like(carry["sums"]))
        return carry | {"sums": tf.while_loop(lambda place, _: place < segment.end, add, start)[1]}

    def _sums(self, weights: Weights, batch: Batch) -> Tree:
        # Float32 would stop counting at 16 million.
        return {
            k: tf.cast(x, tf.float64) for k, x in self._task.metric_sums(weights, batch).items()
        }

    def _new_optimizer(self, stage: Stage, own: Weights) -> Tree:
        names, optimizer, _ = self._trainings[stage]
        trained = [name for name in names if name in self._task.trainable]
        return optimizer.initialize(trees.select(own, trained))


def _unless_new(segment: Segment, carried: Tree, new: Tree) -> Tree:
    return trees.where(segment.done == 0, new, carried)
