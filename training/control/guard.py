"""Tells a run that has diverged from one that only met a hard batch or an odd client."""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple, Protocol

import numpy as np

from training.runs.writers import Row
from training.trees import Tree


class Divergence(NamedTuple):
    """Says why a run must stop.

    Attributes:
        was_bad: Whether the state before the row was bad already.
        remedy: What to change, if it is not just any learning rate.
    """

    cause: str
    was_bad: bool = False
    verb: str = "diverged"
    remedy: str | None = None


class RowGuard(Protocol):
    """Guards a trainer. It is given every row in order, on a resume the earlier ones first."""

    def add(self, row: Row) -> None: ...

    def check(self, *, is_last: bool) -> Divergence | None: ...

    def review(self) -> Divergence | None:
        """Returns what it has held back until the last checkpoint was written."""

    def good_until(self, done: int) -> int | None:
        """Returns the last step to keep checkpoints of after a stop at `done`, or None for all."""


class Guard:
    """Bounds the loss by `growth` times the lowest so far, which counts as 1 at least.

    Labels are classes or standardized, so 1 is about the loss of a guess.
    """

    def __init__(self, growth: float | None, loss_of: Callable[[Tree], float]) -> None:
        self._growth, self._loss_of = growth, loss_of
        self.lowest = math.inf

    def check_row(self, before: Callable[[], Tree], after: Tree, row: Row) -> Divergence | None:
        nobody_came = not (row["examples"] or row.get("nonfinite_clients"))
        if self._growth is None or nobody_came:
            return None
        loss, is_first = row["train/loss"], math.isinf(self.lowest)
        usual = 1 if is_first else self.lowest
        if not loss <= self._growth * max(1, usual):
            # A skipped step or a clipped client can have any loss, so the weights get a hearing.
            earlier = functools.cache(lambda: self._loss_of(before()))
            usual = earlier() if is_first else usual
            bound = self._growth * max(1, usual)
            if not (later := self._loss_of(after)) <= bound:
                loss = later if loss <= bound else loss
                beyond = f", beyond the {bound:.3g} that max_loss_growth allows"
                cause = f"the loss is {loss:.3g}{beyond if math.isfinite(loss) else ''}"
                return Divergence(cause, was_bad=not earlier() <= bound)
            loss = min(loss, usual)  # An odd client's loss in the first row must not set the bound.
        self.lowest = min(self.lowest, loss)
        return None


def check_weights(state: Tree) -> Divergence | None:
    for name, value in state["weights"].items():
        if not np.isfinite(value).all():
            return Divergence(f"{name} is not finite")
    return None
