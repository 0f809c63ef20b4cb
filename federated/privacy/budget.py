"""Sets a private run's noise, and accounts for the epsilon that it has spent."""

import functools
import logging
from collections.abc import Sequence
from typing import Any

import numpy as np
from keras import ops

from federated.aggregators.chain import Chain
from federated.aggregators.mean import Mean
from federated.config import FederatedConfig
from federated.privacy import scope
from federated.privacy.aggregators import PrivateChain, PrivateClipping
from federated.privacy.ftrl import Ftrl
from federated.privacy.gaussian import Gaussian
from federated.privacy.mechanism import MAX_NOISE
from federated.privacy.secret import Purpose, Secret
from pipeline.errors import InputError
from pipeline.prepared.manifest import Manifest
from training.trees import Tree

log = logging.getLogger("fedbeam")

_KEY = "federated.privacy"
_MECHANISMS = {"gaussian": Gaussian, "ftrl": Ftrl}


class Budget:
    """Holds the key and the noise multiplier, which a resumed run takes from its checkpoint.

    Attributes:
        mechanism: The one that really runs, which is also the run's sampler.
    """

    def __init__(
        self, settings: FederatedConfig, manifest: Manifest, crosstalk: Sequence[str]
    ) -> None:
        assert settings.privacy is not None
        self._settings, self._rounds, self._manifest = settings.privacy, settings.rounds, manifest
        population, size = manifest.splits["train"].clients, settings.clients_per_round
        self._secret, kind = Secret(self._settings.seed), _MECHANISMS[self._settings.mechanism]
        self.mechanism = kind(population, size, self._secret)
        # The one that the config's noise and epsilon speak of.
        self._stated = kind(
            self._settings.noise_population or population,
            self._settings.noise_cohort or size,
            self._secret,
        )
        if not size <= self._stated.size <= self._stated.population:
            raise InputError(
                f"{_KEY}.noise_cohort: give from {size:,} (clients_per_round) to "
                f"{self._stated.population:,} (all the clients, or noise_population)."
            )
        self._delta = self._settings.delta or min(self._stated.population**-1.1, 1e-5)
        if self._delta * population >= 1:
            log.warning(
                "%s.delta: %g would allow publishing some of the %s clients' data outright. "
                "Set it well below %.2g.",
                *(_KEY, self._delta, f"{population:,}", 1 / population),
            )
        self._not_covered = scope.not_covered(settings, manifest, crosstalk)
        self._restored_noise: float | None = None
        self._spent = functools.lru_cache(maxsize=2)(self._epsilons)

    def protect(self, chain: Chain) -> Chain:
        """Returns the config's chain, ending in a clip and a noised mean."""
        if type(chain.combiner) is not Mean:
            raise InputError(
                f"federated.aggregator: {_KEY} bounds a client's share of a sum, so it works only "
                "with mean. Remove one of the two."
            )
        adaptive = {"start": self._settings.clip_start, "quantile": self._settings.clip_quantile}
        clipping = PrivateClipping(
            norm=self._settings.clip, denominator=self.mechanism.size, **adaptive
        )
        return PrivateChain(chain.stages, clipping, self._noise)

    def state(self) -> Tree:
        return {
            "key": ops.convert_to_tensor(np.frombuffer(self._secret.key, np.uint8)),
            "noise_multiplier": ops.convert_to_tensor(self._stated_noise, "float64"),
        }

    def restore(self, state: Tree) -> None:
        self._secret.key = state["key"].numpy().tobytes()
        self._restored_noise = float(state["noise_multiplier"])
        target = self._settings.epsilon
        if target and (needed := self._spent(self._rounds)[1]) > target:
            raise InputError(
                f"federated.rounds: the noise was chosen to spend epsilon {target:g} in fewer "
                f"rounds, and {self._rounds:,} would spend {needed:.4g}. Set rounds back. A new "
                "run on the same clients spends its own epsilon on top."
            )

    def metrics(self, rounds: int) -> dict[str, float]:
        real, stated = self._spent(rounds)
        simulated = {"privacy/simulated_epsilon": stated} if self._settings.noise_cohort else {}
        return {"privacy/epsilon": real, **simulated}

    def result(self) -> dict[str, Any]:
        settings, (real, stated) = self._settings, self._spent(self._rounds)
        result = {
            "epsilon": real,
            "delta": self._delta,
            "noise_multiplier": self.noise_multiplier,
            "mechanism": settings.mechanism,
            "unit": scope.unit(self._manifest),
            "not_covered": self._not_covered,
        }
        if settings.noise_cohort:
            result["simulated"] = {
                "note": "Not a guarantee: what a run with this cohort and population would spend.",
                "epsilon": stated,
                "noise_multiplier": self._stated_noise,
                "cohort": self._stated.size,
                "population": self._stated.population,
            }
        return result

    @property
    def noise_multiplier(self) -> float:
        """Returns the multiplier that gives our cohort's mean the noise of the stated cohort's."""
        return self._stated_noise * self.mechanism.size / self._stated.size

    @property
    def count_deviation(self) -> float:
        """Returns the standard deviation of the noise on an adaptive clip's count.

        That of Andrew et al. 2021, a twentieth of the cohort, is too little for a small one.
        """
        return max(self.mechanism.size / 20, 2 * self.noise_multiplier)

    @property
    def _stated_noise(self) -> float:
        return self._restored_noise or self._settings.noise_multiplier or self._calibrated

    @functools.cached_property
    def _calibrated(self) -> float:
        target = self._settings.epsilon
        assert target is not None
        if noise := self._stated.calibrate(target, self._rounds, self._delta):
            return noise
        raise InputError(
            f"{_KEY}.epsilon: no noise multiplier up to {MAX_NOISE:g} spends as little as "
            f"{target:g} in {self._rounds:,} rounds. Raise epsilon or delta."
        )

    def _epsilons(self, rounds: int) -> tuple[float, float]:
        real = self.mechanism.epsilon(self.noise_multiplier, rounds, self._delta)
        if not self._settings.noise_cohort:
            return real, real
        return real, self._stated.epsilon(self._stated_noise, rounds, self._delta)

    def _noise(self, round: int, entries: int) -> tuple[np.ndarray, float]:
        on_sum, on_count = self.noise_multiplier, 0.0
        if self._settings.clip == "adaptive":
            # Theorem 1 of Andrew et al. 2021: together the two cost what the multiplier does.
            deviation = self.count_deviation
            on_count = self._secret.generator(Purpose.COUNT_NOISE, round).normal(0, deviation)
            on_sum = (on_sum**-2 - (2 * deviation) ** -2) ** -0.5
        return np.float32(on_sum) * self.mechanism.noise(round, entries), on_count
