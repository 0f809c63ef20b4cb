"""Scores weights on JAX, from NumPy batches that stay on the device if they are few."""

import itertools
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

import jax
import jax.numpy as jnp
import numpy as np

from models import backend
from models.task import Task, Weights
from pipeline import background
from pipeline.preprocess import Batch, map_batches
from pipeline.reader import Reader
from training import trees
from training.distribution.evaluation import Evaluator
from training.trees import Tree

if TYPE_CHECKING:
    from training.distribution.jax.mesh import Mesh

#: A call scores as many batches as have about this size together.
_CALL_BYTES = 16 << 20


class JaxEvaluator(Evaluator):
    """Divides each batch among the devices of a `mesh` that is all this process's own."""

    def __init__(self, task: Task, reader: Reader, batch_size: int, mesh: "Mesh") -> None:
        super().__init__(task, reader, batch_size + -batch_size % len(mesh.devices))
        self._mesh = mesh
        self._kept: dict[str, list[tuple[Batch, int]]] = {}
        self._sum_batches, self._answer_batch = backend.jit(self._sum), backend.jit(self._answer)

    def _summed(self, weights: Weights, split: str) -> dict[str, np.ndarray]:
        weights, totals = self._mesh.replicated(weights), []
        for stacked, count in self._superbatches(split):
            totals.append(self._sum_batches(weights, stacked, np.int32(count)))
            if len(totals) == 3:  # The device works on the last while the host adds and reads.
                totals[:2] = [_added(totals[:2])]
        return _added(totals)

    def _answers(self, weights: Weights, split: str) -> Iterable[tuple[Tree, Tree]]:
        weights = self._mesh.replicated(weights)
        return (self._answer_batch(weights, self._mesh.divided(x, 0)) for x in self._batches(split))

    def _batches(self, split: str) -> Iterator[Batch]:
        return self._reader.numpy_batches(split, batch_size=self._batch_size, pad=True)

    def _superbatches(self, split: str) -> Iterable[tuple[Batch, int]]:
        """Yields stacks of batches, all of one shape, each with the count of its real batches."""
        if split in self._kept:
            return self._kept[split]
        size = self._batch_size * self._reader.preprocessor.example_bytes
        splits = self._reader.manifest.splits
        longest = max(splits[name].examples for name in (split, "validation", "test"))
        length = max(min(_CALL_BYTES // size, -(-longest // self._batch_size)), 1)
        batches = self._batches(split)
        runs = iter(lambda: list(itertools.islice(batches, length)), [])
        stacks = background.mapped(
            lambda x: (self._mesh.divided(_stacked(x, length), 1), len(x)), runs
        )
        return self._kept.setdefault(split, list(stacks)) if self._fits_in_memory(split) else stacks

    def _sum(self, weights: Weights, stacked: Batch, count: jax.Array) -> Tree:
        def sums_of(number: jax.Array) -> Tree:
            sums = self._task.metric_sums(weights, map_batches(lambda x: x[number], stacked))
            return {name: jnp.asarray(x, jnp.float64) for name, x in sums.items()}

        zeros = trees.zeros_like(jax.eval_shape(sums_of, count))
        return jax.lax.fori_loop(0, count, lambda n, total: trees.add(total, sums_of(n)), zeros)

    def _answer(self, weights: Weights, batch: Batch) -> tuple[Tree, Tree]:
        outputs = self._task.outputs(weights, batch.features)
        return self._task.sums_by(lambda _: outputs, batch), self._task.head.interpret(outputs)


def _stacked(batches: list[Batch], length: int) -> Batch:
    return map_batches(lambda *x: np.stack(x), *batches, *batches[:1] * (length - len(batches)))


def _added(totals: list[Tree]) -> dict[str, np.ndarray]:
    return {name: np.sum([np.asarray(x[name]) for x in totals], 0) for name in totals[0]}
