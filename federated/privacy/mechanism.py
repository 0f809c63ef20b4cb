"""States what a private mechanism provides. Its sampling, noise and accounting must agree."""

import dataclasses
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from federated.privacy.secret import Secret
from federated.sampling import Sampler

MIN_NOISE, MAX_NOISE = 0.01, 10_000.0


class Spent(NamedTuple):
    """Holds a Gaussian mechanism's `mu`, and the `delta` of its thresholds."""

    mu: float
    delta: float


NOTHING = Spent(0.0, 0.0)


@dataclasses.dataclass(frozen=True)
class Mechanism(Sampler):
    """Samples about `size` of `population` clients when called, and accounts for its noise.

    Attributes:
        statistics: What the run spent before its rounds. Every epsilon here includes it.
    """

    population: int
    size: int
    secret: Secret
    statistics: Spent = NOTHING

    def canaries(self, round: int, count: int) -> np.ndarray:
        """Returns which of so many further clients take part, were they sampled as real ones."""
        raise NotImplementedError

    def noise(self, round: int, entries: int) -> np.ndarray:
        """Returns a round's noise on the sum of updates, for a clip and a noise multiplier of 1."""
        raise NotImplementedError

    def quick_epsilon(self, noise_multiplier: float, rounds: int, delta: float) -> float:
        """Returns an upper bound on epsilon by Renyi divergences."""
        raise NotImplementedError

    def epsilon(self, noise_multiplier: float, rounds: int, delta: float) -> float:
        """Returns the least upper bound on epsilon that we can compute."""
        # A threshold that may fail with a chance d takes d of delta, and adds -log(1 - d).
        failing = self.statistics.delta
        return self.gaussian_epsilon(noise_multiplier, rounds, delta - failing) - math.log1p(
            -failing
        )

    def gaussian_epsilon(self, noise_multiplier: float, rounds: int, delta: float) -> float:
        """Returns that bound for the Gaussian noise alone, of the rounds and of the statistics."""
        return self.quick_epsilon(noise_multiplier, rounds, delta)

    def calibrate(self, epsilon: float, rounds: int, delta: float) -> float | None:
        """Returns the least noise multiplier, within 0.1%, that meets `epsilon`, if any does."""
        # The tight accountant is slow on little noise, so the quick one says where to begin.
        near = _least(lambda z: self.quick_epsilon(z, rounds, delta) / epsilon, 1.0, step=10)
        return _least(lambda z: self.epsilon(z, rounds, delta) / epsilon, near or MAX_NOISE, 1.25)


def _least(spent: Callable[[float], float], start: float, step: float) -> float | None:
    """Returns the least noise seen to spend a share of 1 or less. More noise spends less."""
    low, high, noise = (0.0, math.inf), (math.inf, 0.0), start  # Each a noise and what it spends.
    while high[0] > max(low[0] * 1.001, MIN_NOISE):
        if low[0] >= MAX_NOISE:
            return None
        share = spent(noise)
        low, high = (low, (noise, share)) if share <= 1 else ((noise, share), high)
        if low[0] and high[0] < math.inf:
            # Near enough a power law. The margins keep a poor guess from stalling the search.
            part = math.log(low[1]) / math.log(low[1] / high[1]) if high[1] else 0.5
            part = min(part, 0.95) if part > 0.05 else 0.05
            noise = low[0] * (high[0] / low[0]) ** part
        else:
            noise = min(max(noise * step if low[0] else noise / step, MIN_NOISE), MAX_NOISE)
            step *= step
    return high[0]
