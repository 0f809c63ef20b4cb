"""Who takes part in a round."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np

from pipeline.clients import Client


class Cohort(NamedTuple):
    round: int
    clients: Sequence[Client]


class Sampler(Protocol):
    def __call__(self, round: int) -> np.ndarray:
        """The numbers of the round's clients: any count of them, the same at every call."""
        ...


@dataclasses.dataclass(frozen=True)
class UniformSampler:
    """Draws `size` different clients of `population`, each round anew."""

    population: int
    size: int
    seed: int

    def __call__(self, round: int) -> np.ndarray:
        rng = np.random.default_rng([self.seed, round])
        return np.sort(rng.choice(self.population, self.size, replace=False, shuffle=False))
