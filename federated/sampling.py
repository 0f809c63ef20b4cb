"""Chooses who takes part in a round."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pipeline.prepared.clients import Client


class Participant(NamedTuple):
    """Describes one client's part in a round.

    Attributes:
        steps: How many steps it trains for, at least one.
        staleness: How many rounds old the model is that it starts from.
    """

    client: Client
    steps: int
    staleness: int = 0
    faulty: bool = False


class Cohort(NamedTuple):
    """Holds the clients that send an update, and the `metrics` of their sampling."""

    round: int
    participants: Sequence[Participant]
    metrics: dict[str, float]

    @property
    def clients(self) -> list[Client]:
        return [participant.client for participant in self.participants]


class Sampler:
    def __call__(self, round: int) -> np.ndarray:
        """Returns the numbers of the round's clients: any count of them, the same at every call."""
        raise NotImplementedError

    def staleness(self, round: int, number: int) -> int:
        return 0

    def metrics(self, round: int) -> dict[str, float]:
        return {}


@dataclasses.dataclass(frozen=True)
class UniformSampler(Sampler):
    """Draws `size` different clients of `population`, each round anew."""

    population: int
    size: int
    seed: int

    def __call__(self, round: int) -> np.ndarray:
        rng = np.random.default_rng([self.seed, round])
        return np.sort(rng.choice(self.population, self.size, replace=False, shuffle=False))
