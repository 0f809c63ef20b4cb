"""Keeps the checkpoint with the best validation score."""

import bisect
import logging
import math
import sys

import numpy as np

from training.control.config import Watched
from training.runs.checkpoints import Attachment, Checkpoint, Checkpoints, DamagedCheckpointError
from training.runs.writers import Row
from training.trees import Tree

log = logging.getLogger("fedbeam")

_KEY = "_best"


class Best:
    """Keeps a folder of checkpoints, each better than the one before, so the latest is the best.

    Each holds its own score, and the folder is all the state that there is. A few beaten ones stay,
    as they are the best again once a run goes back to an earlier checkpoint.
    """

    def __init__(self, folder: str, watched: Watched, attachment: Attachment | None) -> None:
        self._checkpoints, self._watched = Checkpoints(folder, sys.maxsize, attachment), watched
        self._cost = math.inf

    def rewind(self, done: int, total: int) -> None:
        """Forgets what a run of `total` would not have kept by the time it reached `done`."""
        for step in reversed(self._checkpoints.steps()):
            if step <= done:
                try:
                    leaves = self._checkpoints.load(step)
                except DamagedCheckpointError as error:
                    path = self._checkpoints.path(step)
                    log.warning("%s is damaged: %s. The next best takes its place.", path, error)
                else:
                    if leaves[f"{_KEY}/on_schedule"] or step == total:
                        self._cost = float(leaves[f"{_KEY}/cost"])
                        return
            self._checkpoints.remove(step)

    def is_beaten_by(self, row: Row) -> bool:
        return self._watched.cost(row) < self._cost

    def save(self, step: int, state: Tree, row: Row, *, on_schedule: bool) -> None:
        self._cost = self._watched.cost(row)
        self._checkpoints.save(step, _with_score(state, self._cost, on_schedule))

    def prune(self, resumable: list[int]) -> None:
        """Keeps the last two, and the best as of each step that the run may go back to."""
        steps = self._checkpoints.steps()
        needed = {bisect.bisect(steps, step) - 1 for step in resumable}
        for place, step in enumerate(steps[:-2]):
            if place not in needed:
                self._checkpoints.remove(step)

    def restore(self, like: Tree) -> Checkpoint | None:
        """Restores the best, and its attachment in the trainer, so call it after all training."""
        best = self._checkpoints.restore(_with_score(like, 0, False))
        for step in self._checkpoints.steps():
            if best is None or step > best.step:  # Damaged, and so must not be served.
                self._checkpoints.remove(step)
        return best and Checkpoint(best.step, {name: best.state[name] for name in like})


def _with_score(state: Tree, cost: float, on_schedule: bool) -> Tree:
    return {**state, _KEY: {"cost": np.float64(cost), "on_schedule": np.bool_(on_schedule)}}
