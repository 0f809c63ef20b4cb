"""Scores one model that all clients share, or a baseline, on each block of a split."""

import itertools
import math
import operator
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from federated.evaluation.blocks import Blocks
from federated.evaluation.jackknife import Tally
from models import backend
from models.metrics.joining import JoiningHead
from models.task import Task, Weights
from pipeline.encoders.windows import questions_in
from pipeline.preprocess import Batch, map_batches
from training import trees
from training.trees import Tree

#: Gives outputs like those of the task's model for a NumPy batch's features.
Predict = Callable[[Mapping[str, Any]], np.ndarray]

_BATCH_BYTES, _MOST_DECODED = 16 << 20, 8192


class BlockScorer:
    """Reads a block in batches of one size, so that the score is compiled once.

    Args:
        usual: Blocks like those that it will score.
        most_rows: The largest batch.
    """

    def __init__(self, task: Task, usual: Blocks, most_rows: int) -> None:
        self._task = task
        self._preprocessor = usual.reader.preprocessor.in_blocks(task.layout)
        row_bytes = self._preprocessor.example_bytes + 4 * task.head.width
        per_block = math.ceil(1.25 * usual.ends[-1] / len(usual.ends))
        self._size = max(min(per_block, most_rows, _BATCH_BYTES // row_bytes), 1)
        # Decoding has a fixed cost, which small blocks share.
        self._decoded_at_once = max(min(_MOST_DECODED, _BATCH_BYTES // row_bytes), self._size)
        self._by_weights = backend.compile(task.metric_sums, xla=False)
        self._by_outputs = backend.compile(self._sums_of_outputs, xla=False)
        self._with_answers = backend.compile(self._sums_and_answers, xla=False)

    def model(self, weights: Weights, blocks: Blocks) -> Tally:
        # A support set takes windows out of their questions, so a sample goes by windows alone.
        if isinstance(head := self._task.head, JoiningHead) and not blocks.is_sample:
            return self._joined(head, weights, blocks)
        return self._tally(blocks, lambda batch: self._by_weights(weights, batch))

    def baseline(self, predict: Predict, blocks: Blocks) -> Tally:
        return self._tally(blocks, lambda batch: self._by_outputs(predict(batch.features), batch))

    def _tally(self, blocks: Blocks, sums_of: Callable[[Batch], Tree]) -> Tally:
        tally = Tally(self._task.metrics, blocks.strata)
        for block, batch in self._batches(blocks.records(), blocks.ends):
            tally.add(block, sums_of(batch))
        return tally

    def _joined(self, head: JoiningHead, weights: Weights, blocks: Blocks) -> Tally:
        """Scores a head that joins a question's windows. These go to the block of their first."""
        tally = Tally(self._task.metrics, blocks.strata)
        features = blocks.reader.manifest.features
        name = next(name for name, info in features.items() if info.type == "windows")
        lengths = np.array([len(each) for _, each in questions_in(blocks.records(), name)])
        owners = np.searchsorted(blocks.ends, np.cumsum(lengths) - lengths, side="right")
        records = blocks.records()
        for block in np.unique(owners).tolist():
            own, answers = list(itertools.islice(records, lengths[owners == block].sum())), []
            for _, batch in self._batches(own, np.array([len(own)])):
                sums, some = self._with_answers(weights, batch)
                tally.add(block, sums)
                real = operator.itemgetter(slice(int(batch.weight.sum())))
                answers.append(trees.map_leaves(real, some))
            joined = trees.map_leaves(lambda *parts: np.concatenate(parts), *answers)
            tally.add(block, head.joined_sums(own, joined))
        return tally

    def _batches(self, records: Iterable[bytes], ends: np.ndarray) -> Iterator[tuple[int, Batch]]:
        """Yields padded batches, each within one block, with its number. Blocks stop at `ends`."""
        records, done = iter(records), 0
        while taken := list(itertools.islice(records, self._decoded_at_once)):
            decoded, start = self._preprocessor(taken), 0
            while start < len(taken):
                block = int(np.searchsorted(ends, done + start, side="right"))
                stop = min(ends[block] - done, start + self._size, len(taken))
                # Padding repeats real rows, so that it cannot produce a NaN for the mask to miss.
                rows = np.resize(np.arange(start, stop), self._size)
                batch = map_batches(operator.itemgetter(rows), decoded)
                batch.weight[stop - start :] = 0
                yield block, batch
                start = stop
            done += len(taken)

    def _sums_of_outputs(self, outputs: Any, batch: Batch) -> Tree:
        return self._task.sums_by(lambda _: outputs, batch)

    def _sums_and_answers(self, weights: Weights, batch: Batch) -> tuple[Tree, Tree]:
        outputs = self._task.outputs(weights, batch.features)
        return self._sums_of_outputs(outputs, batch), self._task.head.interpret(outputs)
