"""Defines the central workloads: a model on a dataset, under Adam, in laps of equal length."""

import dataclasses
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.workloads import EXAMPLES, mnist
from pipeline.config import load_config


@dataclasses.dataclass(frozen=True)
class Workload:
    """Describes a model to time on a dataset.

    `lap` steps are timed at a time, and `per_call` of them go in one call where that can be set.

    Attributes:
        data: Makes the `data` section from the folder of the public datasets.
        over_default: How many times as fast as the default `fit` we mean to be.
        central: Further keys for our trainer.
    """

    data: Callable[[Path], dict[str, Any]]
    model: dict[str, Any]
    batch_size: int
    lap: int
    per_call: int = 100
    over_default: float | None = None
    central: dict[str, Any] = dataclasses.field(default_factory=dict)


class Lap(NamedTuple):
    """Holds the wall-clock `seconds` of some steps, and their mean `loss`."""

    seconds: float
    loss: float


def _adult(datasets: Path) -> dict[str, Any]:
    data = dict(load_config(EXAMPLES / "adult.yaml").values["data"])
    del data["client"]
    files = {"train": "adult.data", "test": "adult.test"}
    data["source"]["files"] = {key: str(datasets / "adult" / name) for key, name in files.items()}
    return data


def _mnist(datasets: Path) -> dict[str, Any]:
    return {key: value for key, value in mnist(1)(datasets).items() if key != "client"}


WORKLOADS = {
    "mnist_linear": Workload(_mnist, {"name": "linear"}, 128, lap=500),
    "mnist_mlp": Workload(_mnist, {"name": "mlp"}, 128, lap=200, over_default=2),
    "adult_mlp": Workload(_adult, {"name": "mlp", "hidden": [64, 32]}, 128, 500, over_default=2),
    "mnist_cnn": Workload(_mnist, {"name": "cnn"}, 32, lap=40, per_call=20),
}
