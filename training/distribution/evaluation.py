"""Scores weights on a split, counting every example once on any devices."""

import posixpath
from collections.abc import Iterable

import numpy as np

from models.metrics.joining import JoiningHead
from models.task import Task, Weights
from pipeline.prepared import dataset
from pipeline.reader import CACHE_BYTES, Reader
from training import trees
from training.runs import served
from training.trees import Tree


class Evaluator:
    """Each back end has a subclass, which `Devices.evaluator` makes."""

    def __init__(self, task: Task, reader: Reader, batch_size: int) -> None:
        self._task, self._reader, self._batch_size = task, reader.in_blocks(task.layout), batch_size

    def __call__(self, state: Tree, split: str) -> dict[str, float]:
        """Returns the metrics of a trainer's state, on a split that is not empty."""
        return self._task.metrics(self.sums(served.of_state(state), split))

    def sums(self, weights: Weights, split: str) -> dict[str, np.ndarray]:
        """Returns the task's metric states, summed over a split that is not empty."""
        if not isinstance(head := self._task.head, JoiningHead):
            return self._summed(weights, split)
        # This head scores each row by several records, which only the host can do.
        batches = (trees.map_leaves(np.array, each) for each in self._answers(weights, split))
        each_sums, each_answers = zip(*batches, strict=True)
        sums: Tree = {n: np.sum([x[n] for x in each_sums], 0, np.float64) for n in each_sums[0]}
        answers = {n: np.concatenate([x[n] for x in each_answers]) for n in each_answers[0]}
        files = self._reader.manifest.splits[split].files
        paths = (posixpath.join(self._reader.data or "", file) for file in files)
        records = (each for path in paths for some in dataset.read_records(path) for each in some)
        return sums | head.joined_sums(records, answers)

    def _summed(self, weights: Weights, split: str) -> dict[str, np.ndarray]:
        """Adds up the batches' metric states in float64, as float32 stops counting at 2**24."""
        raise NotImplementedError

    def _answers(self, weights: Weights, split: str) -> Iterable[tuple[Tree, Tree]]:
        """Yields each batch's sums, and the head's answers in the order of its records."""
        raise NotImplementedError

    def _fits_in_memory(self, split: str) -> bool:
        examples = self._reader.manifest.splits[split].examples
        return examples * self._reader.preprocessor.example_bytes <= CACHE_BYTES
