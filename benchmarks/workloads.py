"""Defines the federated workloads. Each is a config, from which every peer takes sizes and data."""

import dataclasses
from collections.abc import Callable
from pathlib import Path
from typing import Any

from benchmarks.measurement import Targets
from pipeline.config import Config

EXAMPLES = Path(__file__).resolve().parent.parent / "examples"


@dataclasses.dataclass(frozen=True)
class Workload:
    """Describes a run of FedAvg with one shuffled epoch of SGD on each client of a round.

    Attributes:
        data: Makes the `data` section from the folder of the public datasets.
        rounds: How many are timed unless the user says.
    """

    data: Callable[[Path], dict[str, Any]]
    model: dict[str, Any]
    clients_per_round: int
    learning_rate: float
    rounds: int
    targets: Targets | None = None

    def config(self, datasets: Path, rounds: int) -> Config:
        federated = {
            "rounds": rounds,
            "search": False,
            "clients_per_round": self.clients_per_round,
            "batch_size": 10,
            "client_optimizer": {"name": "sgd", "learning_rate": self.learning_rate},
            "rounds_per_eval": rounds,
            "evaluate_on": "test",
        }
        data = self.data(datasets.resolve())
        return Config({"seed": 0, "data": data, "model": self.model, "federated": federated})


def mnist(clients: int) -> Callable[[Path], dict[str, Any]]:
    """Describes MNIST's 60,000 examples, dealt evenly to `clients`."""

    def data(datasets: Path) -> dict[str, Any]:
        files = {
            split: [
                str(datasets / "mnist" / f"{prefix}-{kind}-ubyte.gz")
                for kind in ("images-idx3", "labels-idx1")
            ]
            for split, prefix in (("train", "train"), ("test", "t10k"))
        }
        return {
            "source": {"format": "idx", "files": files},
            "features": {"image": "image"},
            "label": {"column": "label", "type": "class"},
            "client": {"partition": "iid", "count": clients},
        }

    return data


def flights(datasets: Path) -> dict[str, Any]:
    """Returns the `data` section of the flights.

    Will a flight that has left arrive late? Each aircraft is a client, of 1 to 484 flights. Without
    `dep_delay`, accuracy would barely tell a trained model from a constant one.
    """
    return {
        "source": {"format": "csv", "files": str(datasets / "nycflights" / "nycflights.csv.gz")},
        "features": {
            **dict.fromkeys(("month", "carrier", "origin"), "categorical"),
            "dep_delay": {"type": "integer", "buckets": 24},
            "distance": {"type": "numeric", "scale": "log"},
        },
        "label": {"column": "arr_delay", "type": "binary", "above": 15},
        "client": {"column": "tailnum"},
        "split": {"validation": 0, "test": 0.1},
    }


WORKLOADS = {
    "mnist_mlp": Workload(
        mnist(clients=100),
        {"name": "mlp", "hidden": [200, 200]},
        clients_per_round=10,
        learning_rate=0.1,
        rounds=30,
        targets=Targets(tff=10, others=4),
    ),
    "mnist_logistic": Workload(
        mnist(clients=1000),
        {"name": "linear"},
        clients_per_round=100,
        learning_rate=0.1,
        rounds=30,
        targets=Targets(tff=50, others=3),
    ),
    "mnist_cnn": Workload(
        mnist(clients=600),
        {"name": "cnn", "filters": [32, 64], "kernel_size": 5, "hidden": 512},
        clients_per_round=10,
        learning_rate=0.05,
        rounds=8,
        targets=Targets(tff=2.5, others=1.5),
    ),
    "flights_uneven": Workload(
        flights,
        {"name": "mlp", "hidden": [64]},
        clients_per_round=50,
        learning_rate=0.1,
        rounds=20,
    ),
}
