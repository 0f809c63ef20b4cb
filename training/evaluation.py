"""Scores weights on a split, counting every example once under any strategy."""

import tensorflow as tf

from models.task import Task
from pipeline.preprocess import Batch
from pipeline.reader import Reader
from training import trees
from training.strategies import Replicated, iterate

# A split this small stays decoded in memory between evaluations.
_CACHE_BYTES = 256 << 20


class Evaluator:
    def __init__(
        self, task: Task, reader: Reader, strategy: tf.distribute.Strategy, batch_size: int
    ) -> None:
        self._task, self._reader, self._strategy = task, reader, strategy
        self._batch_size = batch_size + -batch_size % strategy.num_replicas_in_sync
        self._weights = Replicated(strategy, task.initial_weights())
        self._inputs: dict[str, tf.distribute.DistributedIterator] = {}
        self._sum_batches = tf.function(self._sum, autograph=False)

    def __call__(self, state: trees.Tree, split: str) -> dict[str, float]:
        """The metrics of a trainer's state, on a split that is not empty."""
        self._weights.assign(state["weights"])
        if split not in self._inputs:
            self._inputs[split] = self._input(split)
        count = -(-self._reader.manifest.splits[split].examples // self._batch_size)
        sums = self._sum_batches(self._inputs[split], tf.constant(count))
        return self._task.metrics({name: value.numpy() for name, value in sums.items()})

    def _input(self, split: str) -> tf.distribute.DistributedIterator:
        """The split's batches over and over, as a new iterator can cost more than a pass."""
        size = (
            self._reader.manifest.splits[split].examples * self._reader.preprocessor.example_bytes
        )

        def build(context: tf.distribute.InputContext) -> tf.data.Dataset:
            batches = self._reader.batches(
                split, batch_size=self._batch_size, pad=True, input_context=context
            )
            return (batches.cache() if size <= _CACHE_BYTES else batches).repeat()

        return iterate(self._strategy, build)

    def _sum(self, batches: tf.distribute.DistributedIterator, count: tf.Tensor) -> trees.Tree:
        def score(batch: Batch) -> trees.Tree:
            return self._task.metric_sums(self._weights.read(), batch)

        def sums_of(batch: Batch) -> trees.Tree:
            sums = self._strategy.run(score, (batch,))
            # Float32 would stop counting at 16 million.
            return {
                name: tf.cast(self._strategy.reduce("SUM", value, axis=None), tf.float64)
                for name, value in sums.items()
            }

        def add_batch(done: tf.Tensor, total: trees.Tree) -> tuple[tf.Tensor, trees.Tree]:
            return done + 1, trees.add(total, sums_of(next(batches)))

        first = 1, sums_of(next(batches))
        return tf.while_loop(lambda done, _: done < count, add_batch, first)[1]
