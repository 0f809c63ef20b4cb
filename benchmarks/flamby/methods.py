"""Holds FLamby's settings and test accuracies, as its repository owkin/FLamby has them.

The settings are those of `config_heart_disease.json`. The accuracies are the mean and the standard
deviation of `Pooled Test` in its result files for the seeds 42 to 46.
"""

from collections.abc import Sequence
from typing import NamedTuple


class Method(NamedTuple):
    """Describes a row of the table. Its `keys` change the example's config, as `--set` would."""

    mean: float
    deviation: float
    keys: Sequence[str] = ()


def _adaptive(name: str, client_rate: float, server_rate: float) -> list[str]:
    decays = "beta_1: 0.9" if name == "fedadagrad" else "beta_1: 0.9, beta_2: 0.999"
    server = f"{{name: {name}, learning_rate: {server_rate}, {decays}, tau: 1e-8}}"
    return [
        f"federated.client_optimizer.learning_rate={client_rate}",
        f"federated.server_optimizer={server}",
    ]


POOLED = "Pooled"
METHODS = {
    POOLED: Method(0.795, 0.003),
    "FedAvg": Method(0.748, 0.027),
    "FedProx": Method(0.748, 0.027, ["federated.algorithm={name: fedprox, mu: 0.01}"]),
    "SCAFFOLD": Method(0.748, 0.027, ["federated.algorithm=scaffold"]),
    "FedAdam": Method(0.779, 0.015, _adaptive("fedadam", 0.01, 0.01)),
    "FedYogi": Method(0.779, 0.015, _adaptive("fedyogi", 0.003162, 0.01)),
    "FedAdagrad": Method(0.779, 0.015, _adaptive("fedadagrad", 0.003162, 0.316228)),
}
