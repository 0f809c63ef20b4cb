"""DP-FedAvg: each client takes part by a coin of its own, and each round's noise is fresh.

McMahan et al. 2018, "Learning Differentially Private Recurrent Language Models", arXiv:1710.06963.
"""

import contextlib
import functools
import logging
from collections.abc import Iterator
from typing import Any

import numpy as np

from federated.privacy.mechanism import MIN_NOISE, Mechanism
from federated.privacy.secret import Purpose

# The tight accountant's time and memory grow with epsilon and the rounds. A coarser grid still
# gives an upper bound.
_FINE_BELOW, _TIGHT_BELOW, _TIGHT_ROUNDS = 10, 50, 1_000_000


class Gaussian(Mechanism):
    def __call__(self, round: int) -> np.ndarray:
        # A binomial count and then a uniform choice is Poisson sampling, at the cohort's cost.
        rng = self.secret.generator(Purpose.SAMPLING, round)
        count = rng.binomial(self.population, self.size / self.population)
        return np.sort(rng.choice(self.population, count, replace=False, shuffle=False))

    def canaries(self, round: int, count: int) -> np.ndarray:
        coins = self.secret.generator(Purpose.CANARY_SAMPLING, round).random(count)
        return np.flatnonzero(coins < self.size / self.population)

    def noise(self, round: int, entries: int) -> np.ndarray:
        return self.secret.noise(entries, round)

    def quick_epsilon(self, noise_multiplier: float, rounds: int, delta: float) -> float:
        import dp_accounting as dp

        with _quiet():
            one = _renyi(noise_multiplier, self.size / self.population)
            divergences = rounds * one.rdp + one.orders * self.statistics.mu**2 / 2
            return float(dp.rdp.compute_epsilon(one.orders, divergences, delta)[0])

    def gaussian_epsilon(self, noise_multiplier: float, rounds: int, delta: float) -> float:
        bound = self.quick_epsilon(noise_multiplier, rounds, delta)
        if not 0 < bound < _TIGHT_BELOW or rounds > _TIGHT_ROUNDS:
            return bound
        grid = 1e-4 if bound < _FINE_BELOW else 1e-3
        losses = _losses(noise_multiplier, self.size / self.population, grid).self_compose(rounds)
        if mu := self.statistics.mu:
            losses = losses.compose(_losses(1 / mu, 1.0, grid))
        return min(bound, float(losses.get_epsilon_for_delta(delta)))


@functools.lru_cache(maxsize=64)
def _renyi(noise_multiplier: float, rate: float) -> Any:
    """Returns an accountant that holds one round. Rounds add up at each order."""
    import dp_accounting as dp

    one = dp.GaussianDpEvent(noise_multiplier)
    if noise_multiplier >= MIN_NOISE:  # Below it, the series for sampling loses its precision.
        one = dp.PoissonSampledDpEvent(rate, one)
    return dp.rdp.RdpAccountant().compose(one)


@functools.lru_cache(maxsize=4)
def _losses(noise_multiplier: float, rate: float, grid: float) -> Any:
    """Returns a round's privacy loss distribution, which is far slower to make than to compose."""
    from dp_accounting.pld import privacy_loss_distribution

    return privacy_loss_distribution.from_gaussian_mechanism(
        noise_multiplier, sampling_prob=rate, value_discretization_interval=grid
    )


@contextlib.contextmanager
def _quiet() -> Iterator[None]:
    """Silences the accountant's warning of each order that it leaves out. Its bound still holds."""
    logger = logging.getLogger("absl")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        yield
    finally:
        logger.setLevel(level)
