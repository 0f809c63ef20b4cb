"""Sets a private run's noise, and accounts for the epsilon that it has spent."""

import dataclasses
import functools
import logging
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from keras import ops

from federated.aggregators.chain import Chain
from federated.aggregators.mean import Mean
from federated.config import FederatedConfig
from federated.privacy import coverage, gdp, outlook, scope
from federated.privacy.aggregators import PrivateChain, PrivateClipping
from federated.privacy.ftrl import Ftrl
from federated.privacy.gaussian import Gaussian
from federated.privacy.mechanism import MAX_NOISE, NOTHING, Mechanism, Spent
from federated.privacy.secret import Purpose, Secret
from federated.privacy.statistics.plan import MOST_SHARE
from federated.privacy.statistics.release import Allowance
from federated.privacy.statistics.sample import MOST_CLIENTS
from models import backend
from models.task import Task
from pipeline.errors import InputError
from pipeline.reader import Reader
from training import trees
from training.runs.checkpoints import key_checksum
from training.runs.run_folder import KEY
from training.runs.writers import Row
from training.trees import Tree

log = logging.getLogger("fedbeam")

_KEY = "federated.privacy"
_MECHANISMS = {"gaussian": Gaussian, "ftrl": Ftrl}


def allowance(settings: FederatedConfig, population: int) -> Allowance:
    """Returns what a run is to spend in all: its target, or else a little more than its rounds."""
    privacy = settings.privacy
    assert privacy is not None
    stated, delta = _stated(settings, population, Secret(0)), privacy.delta_for(population)
    if privacy.epsilon:
        return Allowance(gdp.mu_of(privacy.epsilon, delta), delta, stated.population)
    assert privacy.noise_multiplier
    mu = gdp.mu_of(stated.epsilon(privacy.noise_multiplier, settings.rounds, delta), delta)
    return Allowance(mu / math.sqrt(1 - MOST_SHARE), delta, stated.population)


def _stated(settings: FederatedConfig, population: int, secret: Secret) -> Mechanism:
    privacy, size = settings.privacy, settings.clients_per_round
    assert privacy is not None
    kind = _MECHANISMS[privacy.mechanism]
    stated = kind(privacy.noise_population or population, privacy.noise_cohort or size, secret)
    if not size <= stated.size <= stated.population:
        raise InputError(
            f"{_KEY}.noise_cohort: give from {size:,} (clients_per_round) to "
            f"{stated.population:,} (all the clients, or noise_population)."
        )
    return stated


def _warnings(settings: FederatedConfig, reader: Reader, task: Task) -> Iterator[str]:
    manifest, weights = reader.manifest, trees.select(task.initial_weights(), task.trainable)
    allowed = allowance(settings, manifest.splits["train"].clients)
    if hopeless := outlook.warning(manifest, allowed, trees.size(weights)):
        yield hopeless
    yield from manifest.release.warnings if manifest.release else ()
    yield from coverage.warnings(reader, is_personal=bool(settings.personal))
    if manifest.scores_own_encoding:
        yield (
            "With no label, scores go by the run's own vocabularies and scales, and so do not "
            "compare with another run's. To compare runs, give them public ones."
        )


class Budget:
    """Holds the key and the noise multiplier, which a resumed run takes from its folder.

    Attributes:
        warnings: Why no useful model is to be expected, and which statistics the noise hid.
        mechanism: The one that really runs, which is also the run's sampler.
    """

    def __init__(self, settings: FederatedConfig, reader: Reader, task: Task) -> None:
        assert settings.privacy is not None
        manifest = reader.manifest
        self._settings, self._rounds, self._manifest = settings.privacy, settings.rounds, manifest
        population, size = manifest.splits["train"].clients, settings.clients_per_round
        self._secret = Secret(self._settings.seed)
        self._delta = self._settings.delta_for(population)
        self._statistics = manifest.release.spent if manifest.release else {}
        mu = math.hypot(*(each.mu for each in self._statistics.values()))
        spent = Spent(mu, sum(each.delta for each in self._statistics.values()))
        stated = _stated(settings, population, self._secret)
        self.mechanism = type(stated)(population, size, self._secret, spent)
        # The one that the config's noise and epsilon speak of.
        less = spent._replace(
            mu=mu * min(population, MOST_CLIENTS) / min(stated.population, MOST_CLIENTS)
        )
        self._stated = dataclasses.replace(stated, statistics=less)
        if self._delta * population >= 1:
            log.warning(
                "%s.delta: %g would allow publishing some of the %s clients' data outright. "
                "Set it well below %.2g.",
                *(_KEY, self._delta, f"{population:,}", 1 / population),
            )
        self._not_covered = scope.not_covered(settings, manifest, task)
        self._chain: PrivateChain | None = None
        self.warnings = list(_warnings(settings, reader, task))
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
        audited = self.mechanism if self._settings.audit else None
        self._chain = PrivateChain(chain.stages, clipping, self._noise, audited)
        return self._chain

    def state(self) -> Tree:
        return {
            "key_sha256": ops.convert_to_tensor(key_checksum(self._secret.key)),
            "noise_multiplier": backend.as_tensor(np.float64(self._stated_noise)),
        }

    def restore(self, state: Tree) -> None:
        if not np.array_equal(state["key_sha256"], key_checksum(self._secret.key)):
            raise InputError(
                f"The run's {KEY} is not the key that its checkpoints were trained with. Put that "
                "one back, or start again with --overwrite."
            )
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

    def result(self, rows: Sequence[Row]) -> dict[str, Any]:
        settings, (real, stated) = self._settings, self._spent(self._rounds)
        result: dict[str, Any] = {
            "epsilon": real,
            "delta": self._delta,
            "noise_multiplier": self.noise_multiplier,
            "mechanism": settings.mechanism,
            "unit": scope.unit(self._manifest),
            "shares": self._shares(),
            "not_covered": self._not_covered,
        }
        if self.warnings:
            result["warnings"] = self.warnings
        if self._chain and self._chain.audit:
            proved = result["shares"]["rounds"]["epsilon_alone"]
            audit = self._chain.audit.result(rows, self._delta)
            result["audit"] = audit | {"proved": proved}
            if audit["epsilon"] > proved:
                log.warning(
                    "%s.audit: it measured an epsilon of %.3g or more, above the proved %.3g. By "
                    "chance that befalls under 1 run in 100. Otherwise the noise or the clip is "
                    "broken, and the guarantee void.",
                    *(_KEY, audit["epsilon"], proved),
                )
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

    def _shares(self) -> dict[str, dict[str, Any]]:
        """Says what spent the budget. Epsilons do not add up, but the squares of `mu` do."""
        mechanism = dataclasses.replace(self.mechanism, statistics=NOTHING)
        alone = mechanism.epsilon(self.noise_multiplier, self._rounds, self._delta)
        mus = {"rounds": gdp.mu_of(alone, self._delta)}
        shares: dict[str, dict[str, Any]] = {
            "rounds": {"epsilon_alone": alone, "noise_multiplier": self.noise_multiplier}
            | {"rounds": self._rounds, "sampling_rate": mechanism.size / mechanism.population}
        }
        for name, each in self._statistics.items():
            own = gdp.epsilon_of(each.mu, self._delta - each.delta) - math.log1p(-each.delta)
            mus[name] = each.mu
            shares[name] = {"epsilon_alone": own, "noise_multiplier": 1 / each.mu}
            shares[name] |= {"threshold_delta": each.delta, "columns": each.columns}
        total = math.hypot(*mus.values())
        return {name: {"share": (mus[name] / total) ** 2, **x} for name, x in shares.items()}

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
