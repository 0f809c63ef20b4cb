"""Defines the GPU workloads and their targets. Each is a config, from which its peer works too."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from benchmarks.accelerator import datasets
from benchmarks.accelerator.datasets import Dataset
from pipeline.config import Config, load_config

#: The key of each trainer's length.
LENGTHS = {"federated": "rounds", "central": "steps"}
#: The client rates of the sweep. The 2NN's own is among them.
RATES = tuple(step / 200 for step in range(1, 33))


@dataclasses.dataclass(frozen=True)
class Workload:
    """Describes a run to time. Lengths are in rounds, or centrally in steps.

    Attributes:
        keys: The trainer's section, but for what all workloads share.
        length: That of the timed run, of which the first fifth is warm-up.
        scored: After so many rounds both sides give their accuracy, as pfl is too slow for all.
        target: How many times as fast as the peer we mean to be.
        sketch: Milliseconds a round of a bare Keras model under `vmap` and `scan`, on an H100.
        rates: If there are any, it is a sweep over these client rates.
    """

    dataset: Dataset
    model: dict[str, Any]
    keys: dict[str, Any]
    length: int
    scored: int
    target: float
    sketch: float | None = None
    trainer: str = "federated"
    rates: Sequence[float] = ()
    overrides: Sequence[str] = ()

    @property
    def peer(self) -> str:
        return "pfl" if self.trainer == "federated" else "fit"

    @property
    def unit(self) -> str:
        return LENGTHS[self.trainer].removesuffix("s")

    def config(self, length: int) -> Config:
        """Returns a run that, like its peer, neither evaluates nor saves before its end."""
        units = LENGTHS[self.trainer]
        keys = {
            **dict.fromkeys((units, f"{units}_per_eval", f"{units}_per_checkpoint"), length),
            **{"search": False, "evaluate_on": [], "strategy": "one_device"},
            **self.keys,
        }
        values = {"seed": 0, "backend": "jax", "model": self.model, self.trainer: keys}
        others = tuple(f"{trainer}." for trainer in LENGTHS if trainer != self.trainer)
        return load_config(values, [x for x in self.overrides if not x.startswith(others)])

    def small(self) -> "Workload":
        """Returns one that a CPU ends soon, to show that the benchmark works."""
        if self.trainer == "central":
            keys = self.keys | {"batch_size": 16, "steps_per_loop": 20}
            model = self.model | {"width": 4}
            return dataclasses.replace(self, model=model, keys=keys, length=100, scored=100)
        keys = self.keys | {"clients_per_round": 2}
        return dataclasses.replace(self, keys=keys, length=10, scored=3)


def _fedavg(clients: int, batch_size: int, rate: float) -> dict[str, Any]:
    return {
        "clients_per_round": clients,
        "batch_size": batch_size,
        "client_optimizer": {"name": "sgd", "learning_rate": rate},
        "train_alone": False,  # Or a sweep's report would train that baseline.
    }


_CIFAR_CNN = {
    "name": f"{Path(__file__).resolve().with_name('cifar_cnn.py')}:build",
    **{"filters": [32, 64], "kernel_size": 3, "hidden": 128, "dropout": [0.25, 0.5]},
}
_TRANSFORMER = {
    "name": "transformer_lm",
    **{"blocks": 3, "embedding_size": 96, "heads": 8, "hidden": 1536},
    **{"bigram": False, "samples": {"count": 0}},
}
_2NN = Workload(
    datasets.MNIST_100,
    {"name": "mlp", "hidden": [200, 200]},
    _fedavg(10, 10, 0.1),
    length=2000,
    scored=10,
    target=40,
    sketch=3.0,
)

WORKLOADS = {
    "cnn": Workload(
        datasets.CIFAR_SHAPED,
        _CIFAR_CNN,
        _fedavg(50, 10, 0.1),
        length=500,
        scored=15,
        target=10,
        sketch=13.4,
    ),
    "2nn": _2NN,
    "logistic": Workload(
        datasets.MNIST_1000,
        {"name": "linear"},
        _fedavg(100, 10, 0.1),
        length=4000,
        scored=10,
        target=75,
        sketch=0.56,
    ),
    "transformer": Workload(
        datasets.SENTENCES,
        _TRANSFORMER,
        _fedavg(400, 16, 0.005),  # The loss is a sum over a sentence's tokens.
        length=60,
        scored=4,
        target=15,
        sketch=175,
    ),
    "trials": dataclasses.replace(_2NN, length=1000, target=130, sketch=34, rates=RATES),
    "resnet": Workload(
        datasets.CIFAR_SHAPED,
        {"name": "resnet", "depth": 18},
        {
            "batch_size": 256,
            "steps_per_loop": 100,
            "optimizer": {"name": "adam", "learning_rate": 0.001},
        },
        length=1000,
        scored=1000,
        target=1,
        trainer="central",
    ),
}
