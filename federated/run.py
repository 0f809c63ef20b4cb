"""`python -m federated.run`: trains a model in federated rounds.

TensorFlow is imported only once the config's shape has been checked, so that `--help` and a
mistyped key answer at once.
"""

import contextlib
import os
from collections.abc import Sequence
from typing import Any, NamedTuple

from federated.aggregators import AGGREGATORS
from federated.algorithms import ALGORITHMS
from federated.config import FederatedConfig
from models.config import model_config
from pipeline.command import launch, start_tensorflow
from pipeline.config import ConfigLike, load_config
from pipeline.errors import InputError
from pipeline.plugins import Plugin
from training.command import run_trainer


class Checked(NamedTuple):
    settings: FederatedConfig
    plugins: dict[str, Plugin]


def check(config: ConfigLike, data: str | os.PathLike[str] | None = None) -> Checked:
    """Raises InputError for any fault in `model` and `federated`, also against `data` if given."""
    config = load_config(config)
    settings = config.section("federated", FederatedConfig)
    start_tensorflow()
    from pipeline.dataset import read_manifest
    from training.optimizers import OPTIMIZERS

    model_config(config)
    registries = {
        "client_optimizer": OPTIMIZERS,
        "server_optimizer": OPTIMIZERS,
        "algorithm": ALGORITHMS,
        "aggregator": AGGREGATORS,
    }
    plugins = {
        key: registry.bind(getattr(settings, key), f"federated.{key}")
        for key, registry in registries.items()
    }
    if data is not None:
        _check_cohort(settings.clients_per_round, read_manifest(data).splits["train"].clients, data)
    return Checked(settings, plugins)


def _check_cohort(size: int, clients: int, data: str | os.PathLike[str]) -> None:
    if not clients:
        raise InputError(
            f"{os.fspath(data)} has no clients. Set data.client to a column, to files or to a "
            "partition, and prepare the data again."
        )
    if size > clients:
        raise InputError(
            f"federated.clients_per_round: {size} is more than the {clients} clients in the train "
            f"split of {os.fspath(data)}. Set it to {clients} or fewer."
        )


def train(
    config: ConfigLike,
    data: str | os.PathLike[str],
    output: str | os.PathLike[str],
    *,
    overwrite: bool = False,
) -> dict[str, Any]:
    """Trains a model in federated rounds on a prepared dataset.

    Resumes the run in `output` if there is one, and returns the content of its `result.json`.
    """
    config = load_config(config)
    settings, plugins = check(config, data)
    from federated.assembly import round_trainer
    from training import strategies
    from training.controller import Controller, Schedule
    from training.evaluation import Evaluator
    from training.experiment import Experiment
    from training.run_folder import TENSORBOARD, RunFolder

    experiment, folder = Experiment.open(config, data), RunFolder(output)
    strategy = strategies.create("auto", strategies.reserve_devices("one_device", 1, "federated"))
    schedule = Schedule(
        unit="round",
        total=settings.rounds,
        per_row=1,
        per_eval=settings.rounds_per_eval,
        per_checkpoint=settings.rounds_per_checkpoint,
    )
    with contextlib.ExitStack() as stack:
        return Controller(
            mode="federated",
            config=experiment.as_config("federated", settings, plugins),
            settings=settings,
            schedule=schedule,
            manifest=experiment.reader.manifest,
            trainer=round_trainer(experiment, settings, plugins, folder / TENSORBOARD, stack),
            evaluate=Evaluator(
                experiment.task, experiment.reader, strategy, settings.eval_batch_size
            ),
            folder=folder,
        ).run(overwrite=overwrite)


def command(argv: Sequence[str]) -> int:
    return run_trainer(train, "federated.run", argv)


if __name__ == "__main__":
    launch(command)
