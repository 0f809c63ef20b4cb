"""Chooses the cohort, the length and the optimizers that a `federated` section leaves unset.

It goes by the kind of data, the number of clients and the budget, and so reads nothing private.
"""

import math
from collections.abc import Mapping
from typing import Any

from federated.config import FederatedConfig
from federated.parts import Parts
from federated.privacy import gdp
from federated.privacy.config import Privacy
from pipeline.prepared.manifest import Manifest
from training.runs import defaults

_ROUNDS, _COHORT = 20, 10
_PRIVATE_ROUNDS, _MOST_PRIVATE_COHORT = 100, 1000
#: From about this noise multiplier on, a larger cohort no longer lowers the noise on the model.
_NOISE_MULTIPLIER = 2.0
#: How far noise alone would move each weight over a whole run, were the rate constant.
_DRIFT = 0.25
#: A clip at the median follows the clients that the model already fits, and mutes a rare class.
_CLIP_QUANTILE = 0.8
#: Their aggregate is a plain mean of what clients would change, which any optimizer can take.
_AVERAGING = ("fedavg", "fedprox", "fedsgd")


def settled(
    settings: FederatedConfig, manifest: Manifest, stored: Mapping[str, Any]
) -> FederatedConfig:
    """Returns the settings with no key left to choose. A `stored` section keeps its values."""
    usual = FederatedConfig()
    kept = defaults.kept(stored, usual.model_dump(mode="json") | Parts.of(usual).as_config())

    def fill(values: Mapping[str, Any]) -> FederatedConfig:
        unset = values.keys() - settings.model_fields_set - kept
        return defaults.filled(settings, {key: values[key] for key in unset})

    clients, privacy = manifest.splits["train"].clients, settings.privacy
    if privacy and privacy.epsilon:
        settings = fill({"rounds": _PRIVATE_ROUNDS})
        # A run that has begun keeps what it chose, and so is told that its budget is spent.
        settings = fill(_private(settings, clients, stored.get("rounds", settings.rounds)))
    settings = fill({"clients_per_round": min(clients, _COHORT), **_plain(settings, manifest)})
    if (
        privacy
        and privacy.chooses_clip
        and (stored.get("privacy") or {}).get("clip") != privacy.clip
    ):
        return _with_clip(settings, privacy)
    return settings


def _with_clip(settings: FederatedConfig, privacy: Privacy) -> FederatedConfig:
    """Starts the clip at about one small step of a client, as it rises faster than it falls.

    One that cannot adapt stays low too. Under Adam, that costs less than more noise would.
    """
    rate = (settings.client_optimizer.model_extra or {}).get("learning_rate")
    start = min(max(rate, 1e-9), 1.0) if isinstance(rate, int | float) else 1e-3
    values = {"clip": "adaptive", "clip_start": start, "clip_quantile": _CLIP_QUANTILE}
    values = values if privacy.mechanism == "gaussian" else {"clip": 2 * start}
    unset = {key: x for key, x in values.items() if key not in privacy.model_fields_set}
    return settings.model_copy(update={"privacy": privacy.model_copy(update=unset)})


def _plain(settings: FederatedConfig, manifest: Manifest) -> dict[str, Any]:
    if not defaults.has_answers(manifest):
        return {}
    values: dict[str, Any] = {"rounds": _ROUNDS}
    # A user's own algorithm was written for the usual rate, and on TFF may take no optimizer.
    if (label := manifest.label) and ":" not in settings.algorithm.name:
        # A squared error has no bound on its gradient, so one outlier can make a client diverge.
        values["client_optimizer"] = {"learning_rate": 0.01 if label.type == "number" else 0.05}
    # A rate that the user gave the clients was tuned to the plain average, so that stays.
    is_untuned = (
        settings.algorithm.name == "fedavg" and "client_optimizer" not in settings.model_fields_set
    )
    if is_untuned and (not label or defaults.has_feature(manifest, "text")):
        # Few clients use any one word, so plain averaging would barely move it.
        values["server_optimizer"] = {"name": "adam", "learning_rate": 0.03 if label else 0.01}
    return values


def _private(settings: FederatedConfig, clients: int, rounds: int) -> dict[str, Any]:
    """Spends the budget with as little noise on the model as the rounds allow.

    With many rounds, sampling a share q of the clients takes a multiplier of q sqrt(rounds) / mu.
    Adam's steps do not depend on the size of the updates, nor then on the clip that follows them.
    """
    privacy = settings.privacy
    assert privacy and privacy.epsilon
    mu = gdp.mu_of(privacy.epsilon, privacy.delta_for(clients))
    cohort = math.ceil(clients * _NOISE_MULTIPLIER * mu / math.sqrt(rounds))
    most = min(clients, _MOST_PRIVATE_COHORT, privacy.noise_cohort or clients)
    values: dict[str, Any] = {"clients_per_round": min(max(cohort, _COHORT), most)}
    if settings.algorithm.name in _AVERAGING:
        rate = float(f"{_DRIFT / math.sqrt(rounds):.2g}")
        schedule = {"name": "linear", "over": rounds}
        values["server_optimizer"] = {"name": "adam", "learning_rate": rate, "schedule": schedule}
    return values
