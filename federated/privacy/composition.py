"""Accounts for several private runs on the same clients, all of whose models are kept."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from federated.privacy import gdp
from federated.privacy.gaussian import Gaussian
from federated.privacy.mechanism import Spent
from federated.privacy.secret import Secret

#: The `privacy` of a run's result.
Guarantee = Mapping[str, Any]

#: A sampling rate is stated as a cohort out of this many clients.
_POPULATION = 10**12


def composed(runs: Sequence[Guarantee]) -> dict[str, Any]:
    """Returns the `epsilon` of all the `runs` together, at the sum of their `delta`s.

    Epsilons always add up. Where the runs say what spent theirs, the accountant gives less.
    """
    delta, epsilons = sum(run["delta"] for run in runs), [run["epsilon"] for run in runs]
    epsilon = None if None in epsilons else sum(epsilons)
    if epsilon and delta < 1 and all("shares" in run for run in runs):
        epsilon = min(epsilon, _accounted(runs, delta))
    return {"repeats": len(runs), "epsilon": epsilon, "delta": delta}


def _accounted(runs: Sequence[Guarantee], delta: float) -> float:
    rounds = [run["shares"]["rounds"] for run in runs]
    statistics = [x for run in runs for name, x in run["shares"].items() if name != "rounds"]
    mu = math.hypot(*(1 / each["noise_multiplier"] for each in statistics))
    spent = Spent(mu, sum(each["threshold_delta"] for each in statistics))
    if any(run["mechanism"] != "gaussian" for run in runs):
        # With no sampling, all of a run's rounds are one Gaussian mechanism.
        mus = [
            gdp.mu_of(x["epsilon_alone"], run["delta"]) for x, run in zip(rounds, runs, strict=True)
        ]
        whole = Gaussian(1, 1, Secret(0), spent)
        return whole.epsilon(1 / math.hypot(*mus), 1, delta)
    # Splits differ in their clients, so the highest rate and the least noise stand for all.
    size = math.ceil(_POPULATION * max(each["sampling_rate"] for each in rounds))
    noise = min(each["noise_multiplier"] for each in rounds)
    mechanism = Gaussian(_POPULATION, size, Secret(0), spent)
    return mechanism.epsilon(noise, sum(each["rounds"] for each in rounds), delta)
