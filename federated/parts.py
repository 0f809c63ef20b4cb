"""Finds the plug-ins that a `federated` section names, and checks their options."""

from typing import Any, NamedTuple, Self

from federated import optimizers
from federated.aggregators import AGGREGATORS
from federated.aggregators.base import CohortCombiner, Stage, StreamingCombiner
from federated.algorithms import ALGORITHMS
from federated.algorithms.base import Algorithm
from federated.config import FederatedConfig
from pipeline.errors import InputError
from pipeline.plugins.registry import Choice, Plugin, Registry

_REQUIRED: dict[type, tuple[str, ...]] = {
    Algorithm: (
        *("initialize", "broadcast", "client_start", "client_step", "client_finish"),
        "server_update",
    ),
    Stage: ("apply",),
    StreamingCombiner: ("contribute", "finish"),
    CohortCombiner: ("combine",),
}


class Parts(NamedTuple):
    client_optimizer: Plugin
    server_optimizer: Plugin
    algorithm: Plugin
    aggregator: list[Plugin]

    @classmethod
    def of(cls, settings: FederatedConfig) -> Self:
        algorithm = _bind(ALGORITHMS, settings.algorithm, "algorithm", Algorithm)
        if hasattr(algorithm.target, "survey"):  # It would silently never be called.
            raise InputError(
                f"federated.algorithm: {algorithm.name} defines `survey`. Call that "
                "`gradient_pass`, and `surveyed` `after_gradient_pass`."
            )
        if settings.privacy and not getattr(algorithm.target, "allows_privacy", False):
            raise InputError(
                f"federated.algorithm: {algorithm.name} needs more of its clients than a noised "
                "mean gives, so federated.privacy cannot cover it. Use fedavg, fedsgd, fedprox or "
                "mimelite."
            )
        optimizers.for_tuning(settings)  # Only checked, so that a fault shows before any work.
        optimizers.for_training_alone(settings)
        kinds, several = (Stage, StreamingCombiner, CohortCombiner), len(settings.aggregator) > 1
        return cls(
            optimizers.for_clients(settings, algorithm),
            optimizers.for_server(settings),
            algorithm,
            [
                _bind(AGGREGATORS, choice, "aggregator" + f".{place}" * several, *kinds)
                for place, choice in enumerate(settings.aggregator)
            ],
        )

    def as_config(self) -> dict[str, Any]:
        return {
            key: [p.as_config() for p in part] if isinstance(part, list) else part.as_config()
            for key, part in self._asdict().items()
        }

    def user_files(self) -> dict[str, str]:
        """Returns the key of each part that comes from a user's own file, by that file's path."""
        named = [("algorithm", self.algorithm), *(("aggregator", p) for p in self.aggregator)]
        return {p.name.rpartition(":")[0]: f"federated.{key}" for key, p in named if ":" in p.name}


def _bind(registry: Registry, choice: Choice, key: str, *bases: type) -> Plugin:
    plugin = registry.bind(choice, f"federated.{key}")
    if not (isinstance(plugin.target, type) and issubclass(plugin.target, bases)):
        names = " or ".join(base.__name__ for base in bases)
        raise InputError(
            f"federated.{key}: {choice.name} must be a subclass of {names}, from "
            f"{bases[0].__module__}."
        )
    for base in bases:
        for method in _REQUIRED.get(base, ()) if issubclass(plugin.target, base) else ():
            if getattr(plugin.target, method) is getattr(base, method):
                raise InputError(
                    f"federated.{key}: {choice.name} subclasses {base.__name__}, so it must define "
                    f"`{method}`."
                )
    return plugin
