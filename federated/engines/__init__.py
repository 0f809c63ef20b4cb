"""Engines run one round. The loop around them knows only this much of one."""

from collections.abc import Mapping
from typing import NamedTuple, Protocol

import numpy as np

from federated.sampling import Cohort
from training.trees import Tree


class Outcome(NamedTuple):
    """The state after a round, its metrics, and the new memory of each client that has one."""

    state: Tree
    metrics: dict[str, float]
    memories: Mapping[str, np.ndarray]


class Engine(Protocol):
    def initialize(self) -> Tree:
        """The state before round 1, with the model's weights under `weights`."""
        ...

    def next(self, state: Tree, cohort: Cohort) -> Outcome:
        """Changes nothing, so it can be retried."""
        ...
