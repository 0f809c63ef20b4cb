"""DP-FedAvg: each client takes part by a coin of its own, and each round's noise is fresh.

McMahan et al. 2018, "Learning Differentially Private Recurrent Language Models", arXiv:1710.06963.
"""

import numpy as np

from federated.privacy.mechanism import Mechanism
from federated.privacy.secret import Purpose

# Above this the tighter accountant takes minutes and gigabytes, for a guarantee that means little.
_TIGHT_BELOW = 50


class Gaussian(Mechanism):
    def __call__(self, round: int) -> np.ndarray:
        # A binomial count and then a uniform choice is Poisson sampling, at the cohort's cost.
        rng = self.secret.generator(Purpose.SAMPLING, round)
        count = rng.binomial(self.population, self.size / self.population)
        return np.sort(rng.choice(self.population, count, replace=False, shuffle=False))

    def noise(self, round: int, entries: int) -> np.ndarray:
        return self.secret.generator(Purpose.NOISE, round).standard_normal(entries, np.float32)

    def epsilon(self, noise_multiplier: float, rounds: int, delta: float) -> float:
        import dp_accounting as dp

        one = dp.PoissonSampledDpEvent(
            self.size / self.population, dp.GaussianDpEvent(noise_multiplier)
        )
        bound = dp.rdp.RdpAccountant().compose(one, rounds).get_epsilon(delta)
        if bound < _TIGHT_BELOW:
            bound = min(bound, dp.pld.PLDAccountant().compose(one, rounds).get_epsilon(delta))
        return float(bound)
