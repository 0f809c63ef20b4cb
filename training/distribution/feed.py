"""Hands out superbatches by absolute step, and times the wait for them."""

import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from pipeline.blocks import input_errors
from training.distribution.process_group import ProcessGroup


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
