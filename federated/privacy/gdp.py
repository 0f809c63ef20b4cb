"""Converts between (epsilon, delta) and the `mu` of the Gaussian mechanism that has just those."""

import math

#: No guarantee is left long before this, and the conversion loses its precision far beyond it.
_MOST_EPSILON = 1e4


def mu_of(epsilon: float, delta: float) -> float:
    import dp_accounting as dp

    return 1 / dp.get_sigma_gaussian(min(epsilon, _MOST_EPSILON), delta)


def epsilon_of(mu: float, delta: float) -> float:
    import dp_accounting as dp

    if not 0 < mu < math.inf:
        return max(mu, 0.0)
    return float(dp.get_epsilon_gaussian(1 / mu, delta))
