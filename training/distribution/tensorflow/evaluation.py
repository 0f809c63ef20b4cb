"""Scores weights under a strategy, from the batches of `tf.data`."""

from collections.abc import Iterable, Iterator

import numpy as np
import tensorflow as tf

from models.task import Task, Weights
from pipeline.preprocess import Batch
from pipeline.reader import Reader
from training import trees
from training.distribution.evaluation import Evaluator
from training.distribution.tensorflow.replicated import Replicated, iterate


class StrategyEvaluator(Evaluator):
    def __init__(
        self, task: Task, reader: Reader, strategy: tf.distribute.Strategy, batch_size: int
    ) -> None:
        super().__init__(task, reader, batch_size + -batch_size % strategy.num_replicas_in_sync)
        self._strategy, self._weights = strategy, Replicated(strategy, task.initial_weights())
        self._inputs: dict[str, Iterator[Batch]] = {}
        self._sum_batches = tf.function(self._sum, autograph=False)
        self._answer_batch = tf.function(self._answer, autograph=False)

    def _summed(self, weights: Weights, split: str) -> dict[str, np.ndarray]:
        batches, count = self._begin(weights, split)
        return {n: x.numpy() for n, x in self._sum_batches(batches, tf.constant(count)).items()}

    def _answers(self, weights: Weights, split: str) -> Iterable[tuple[trees.Tree, trees.Tree]]:
        batches, count = self._begin(weights, split)
        return (self._answer_batch(batches) for _ in range(count))

    def _begin(self, weights: Weights, split: str) -> tuple[Iterator[Batch], int]:
        """Loads the weights. Returns the split's batches, and how many make one pass."""
        self._weights.assign(weights)
        if split not in self._inputs:
            self._inputs[split] = self._input(split)
        examples = self._reader.manifest.splits[split].examples
        return self._inputs[split], -(-examples // self._batch_size)

    def _answer(self, batches: Iterator[Batch]) -> tuple[trees.Tree, trees.Tree]:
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

        def build(context: tf.distribute.InputContext) -> tf.data.Dataset:
            batches = self._reader.batches(
                split, batch_size=self._batch_size, pad=True, input_context=context
            )
            return (batches.cache() if self._fits_in_memory(split) else batches).repeat()

        return iterate(self._strategy, build)

    def _sum(self, batches: Iterator[Batch], count: tf.Tensor) -> trees.Tree:
        def score(batch: Batch) -> trees.Tree:
            return self._task.metric_sums(self._weights.read(), batch)

        def sums_of(batch: Batch) -> trees.Tree:
            sums = self._strategy.run(score, (batch,))
            sums = {name: self._strategy.reduce("SUM", x, axis=None) for name, x in sums.items()}
            # A TPU has no float64, so the host adds.
            with tf.device("/CPU:0"):
                return {name: tf.cast(x, tf.float64) for name, x in sums.items()}

        def add_batch(done: tf.Tensor, total: trees.Tree) -> tuple[tf.Tensor, trees.Tree]:
            sums = sums_of(next(batches))
            with tf.device("/CPU:0"):
                return done + 1, trees.add(total, sums)

        first = 1, sums_of(next(batches))
        return tf.while_loop(lambda done, _: done < count, add_batch, first)[1]
