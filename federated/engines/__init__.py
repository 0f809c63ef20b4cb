"""Engines run one round. The loop around them knows only this much of one."""

from typing import Protocol

from federated.sampling import Cohort
from training.trees import Tree


class Engine(Protocol):
    def initialize(self) -> Tree:
        """The state before round 1, with the model's weights under `weights`."""
        ...

    def next(self, state: Tree, cohort: Cohort) -> tuple[Tree, dict[str, float]]:
        """The state after a round, and its metrics. Changes nothing, so it can be retried."""
        ...
