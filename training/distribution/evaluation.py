"""Scores weights on a split, counting every example once under any strategy."""

import posixpath
from collections.abc import Iterator

import numpy as np
import tensorflow as tf

from models.metrics.joining import JoiningHead
from models.task import Task, Weights
from pipeline.prepared import dataset
from pipeline.preprocess import Batch
from pipeline.reader import CACHE_BYTES, Reader
from training import trees
from training.distribution.strategies import Replicated, iterate
from training.runs import served


class Evaluator:
    def __init__(
        self, task: Task, reader: Reader, strategy: tf.distribute.Strategy, batch_size: int
    ) -> None:
        self._task, self._reader, self._strategy = task, reader.in_blocks(task.layout), strategy
        self._batch_size = batch_size + -batch_size % strategy.num_replicas_in_sync
        self._weights = Replicated(strategy, task.initial_weights())
        self._inputs: dict[str, Iterator[Batch]] = {}
        self._sum_batches = tf.function(self._sum, autograph=False)
        self._answer_batch = tf.function(self._answer, autograph=False)

    def __call__(self, state: trees.Tree, split: str) -> dict[str, float]:
        """Returns the metrics of a trainer's state, on a split that is not empty."""
        return self._task.metrics(self.sums(served.of_state(state), split))

    def sums(self, weights: Weights, split: str) -> dict[str, np.ndarray]:
        """Returns the task's metric states, summed over a split that is not empty."""
        self._weights.assign(weights)
        if split not in self._inputs:
            self._inputs[split] = self._input(split)
        count = -(-self._reader.manifest.splits[split].examples // self._batch_size)
        if isinstance(head := self._task.head, JoiningHead):
            return self._joined_sums(head, split, count)
        sums = self._sum_batches(self._inputs[split], tf.constant(count))
        return {name: value.numpy() for name, value in sums.items()}

    def _joined_sums(self, head: JoiningHead, split: str, count: int) -> dict[str, np.ndarray]:
        """Sums for a head that scores each row by several records, which only the host can do."""
        batches = (self._answer_batch(self._inputs[split]) for _ in range(count))
        each_sums, each_answers = zip(
            *(trees.map_leaves(np.array, b) for b in batches), strict=True
        )
        sums: trees.Tree = {
            n: np.sum([x[n] for x in each_sums], 0, np.float64) for n in each_sums[0]
        }
        answers = {n: np.concatenate([x[n] for x in each_answers]) for n in each_answers[0]}
        files = self._reader.manifest.splits[split].files
        paths = (posixpath.join(self._reader.data or "", file) for file in files)
        records = (each for path in paths for some in dataset.read_records(path) for each in some)
        return sums | head.joined_sums(records, answers)

    def _answer(self, batches: Iterator[Batch]) -> tuple[trees.Tree, trees.Tree]:
        """Returns the next batch's sums, and the head's answers in the order of its records."""
        task, strategy = self._task, self._strategy

        def score(batch: Batch) -> tuple[trees.Tree, trees.Tree]:
            outputs = task.outputs(self._weights.read(), batch.features)
            return task.sums_by(lambda _: outputs, batch), task.head.interpret(outputs)

        sums, answers = strategy.run(score, (next(batches),))
        return (
            {name: strategy.reduce("SUM", x, axis=None) for name, x in sums.items()},
            {n: tf.concat(strategy.experimental_local_results(x), 0) for n, x in answers.items()},
        )

    def _input(self, split: str) -> Iterator[Batch]:
        """Repeats the split's batches for ever, as a new iterator can cost more than a pass."""
        size = (
            self._reader.manifest.splits[split].examples * self._reader.preprocessor.example_bytes
        )

        def build(context: tf.distribute.InputContext) -> tf.data.Dataset:
            batches = self._reader.batches(
                split, batch_size=self._batch_size, pad=True, input_context=context
            )
            return (batches.cache() if size <= CACHE_BYTES else batches).repeat()

        return iterate(self._strategy, build)

    def _sum(self, batches: Iterator[Batch], count: tf.Tensor) -> trees.Tree:
        def score(batch: Batch) -> trees.Tree:
            return self._task.metric_sums(self._weights.read(), batch)

        def sums_of(batch: Batch) -> trees.Tree:
            sums = self._strategy.run(score, (batch,))
            sums = {name: self._strategy.reduce("SUM", x, axis=None) for name, x in sums.items()}
            # Float32 would stop counting at 16 million. A TPU has no float64, so the host adds.
            with tf.device("/CPU:0"):
                return {name: tf.cast(x, tf.float64) for name, x in sums.items()}

        def add_batch(done: tf.Tensor, total: trees.Tree) -> tuple[tf.Tensor, trees.Tree]:
            sums = sums_of(next(batches))
            with tf.device("/CPU:0"):
                return done + 1, trees.add(total, sums)

        first = 1, sums_of(next(batches))
        return tf.while_loop(lambda done, _: done < count, add_batch, first)[1]
