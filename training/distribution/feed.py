"""Hands out superbatches by absolute step, and times the wait for them.

A superbatch is many batches of the train split in one tensor. It spares the input and the engine
the cost of handling each batch alone, which is more than that of a small model's step.
"""

import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from pipeline.blocks import input_errors
from pipeline.reader import CACHE_BYTES, Reader
from training.distribution.process_group import ProcessGroup

_MOST_STEPS, _MOST_EXAMPLES, _MOST_BYTES = 128, 1 << 14, 16 << 20


class Reading(NamedTuple):
    """Asks for the batches of `Reader.batches` from `start_batch` on, `steps` to a superbatch.

    With `keep`, the split is decoded once into memory, and only the numbers of its rows flow.
    """

    steps: int
    batch_size: int
    shuffle_window: int
    seed: int
    start_batch: int
    keep: bool


class Piece(NamedTuple):
    """Covers batches `first` up to `last` of a `superbatch` that starts at batch `origin`."""

    superbatch: Any
    origin: int
    first: int
    last: int


class Feed:
    """Reads the superbatches of `steps` batches that `begin` yields, from batch `position` on.

    Attributes:
        position: The next batch to be handed out.
        waited: Seconds spent waiting for superbatches, in the latest call of `until`.
    """

    def __init__(
        self, begin: Callable[[], Iterator[Any]], steps: int, position: int, group: ProcessGroup
    ) -> None:
        self._begin, self._steps, self._group = begin, steps, group
        self._superbatches: Iterator[Any] | None = None
        self._superbatch, self._origin = None, position - steps
        self.position, self.waited = position, 0.0

    def until(self, stop: int) -> Iterator[Piece]:
        self.waited = 0.0
        while self.position < stop:
            if self.position == self._origin + self._steps:
                self._superbatch, self._origin = self._next(), self.position
            start, self.position = self.position, min(stop, self._origin + self._steps)
            origin = self._origin
            yield Piece(self._superbatch, origin, start - origin, self.position - origin)

    def _next(self) -> Any:
        began = time.perf_counter()
        # A worker that cannot read must say so now: inside a step, the others could not hear it.
        with self._group.together(f"the input of step {self.position + 1}"), input_errors():
            if self._superbatches is None:
                self._superbatches = self._begin()
            superbatch = next(self._superbatches)
        self.waited += time.perf_counter() - began
        return superbatch


def steps_for(reader: Reader, batch_size: int) -> int:
    """Returns the batches in a superbatch that is worth a call, while several fit in memory."""
    table = reader.blocks("train")
    each = max(int(table.size.sum()) // table.total, reader.preprocessor.example_bytes)
    return int(np.clip(min(_MOST_EXAMPLES, _MOST_BYTES // each) // batch_size, 1, _MOST_STEPS))


def pays_to_keep(reader: Reader, examples: int) -> bool:
    """Says whether reading so many `examples` goes twice through a split that fits in memory."""
    stored = reader.manifest.splits["train"].examples
    return examples >= 2 * stored and stored * reader.preprocessor.example_bytes <= CACHE_BYTES
