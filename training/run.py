"""`python -m training.run`: trains a model centrally.

TensorFlow is imported only once the config's shape has been checked, so that `--help` and a
mistyped key answer at once.
"""

import math
import os
from collections.abc import Sequence
from typing import Any, NamedTuple

from models.config import model_config
from pipeline.command import launch, start_tensorflow
from pipeline.config import ConfigLike, load_config
from pipeline.errors import InputError
from pipeline.plugins import Plugin
from training.command import run_trainer
from training.config import CentralConfig

DEFAULT_EPOCHS = 5


class Checked(NamedTuple):
    settings: CentralConfig
    optimizer: Plugin
    devices: list[str]


def check(config: ConfigLike) -> Checked:
    """Raises InputError for any fault in the `model` and `central` sections."""
    config = load_config(config)
    settings = config.section("central", CentralConfig)
    start_tensorflow()
    from training import strategies
    from training.optimizers import OPTIMIZERS

    devices = strategies.reserve_devices(settings.strategy, settings.replicas, "central")
    if settings.batch_size % len(devices):
        raise InputError(
            f"central.batch_size: {settings.batch_size} does not divide among {len(devices)} "
            f"replicas. Choose a multiple of {len(devices)}."
        )
    model_config(config)
    return Checked(settings, OPTIMIZERS.bind(settings.optimizer, "central.optimizer"), devices)


def train(
    config: ConfigLike,
    data: str | os.PathLike[str],
    output: str | os.PathLike[str],
    *,
    overwrite: bool = False,
) -> dict[str, Any]:
    """Trains a model centrally on a prepared dataset.

    Resumes the run in `output` if there is one, and returns the content of its `result.json`.
    """
    config = load_config(config)
    settings, optimizer, devices = check(config)
    from training import strategies
    from training.central import CentralTrainer
    from training.controller import Controller, Schedule
    from training.evaluation import Evaluator
    from training.experiment import Experiment
    from training.run_folder import RunFolder

    experiment = Experiment.open(config, data)
    task, reader = experiment.task, experiment.reader
    strategy = strategies.create(settings.strategy, devices)
    per_epoch = reader.manifest.splits["train"].examples / settings.batch_size
    # Rounding first keeps an error in the last bit from adding a step.
    steps = settings.steps or math.ceil(round((settings.epochs or DEFAULT_EPOCHS) * per_epoch, 6))
    schedule = Schedule(
        unit="step",
        total=max(steps, 1),
        per_row=settings.steps_per_loop,
        per_eval=settings.steps_per_eval or per_epoch,
        per_checkpoint=settings.steps_per_checkpoint,
        exact_eval=settings.steps_per_eval is not None,
    )
    return Controller(
        mode="central",
        config=experiment.as_config("central", settings, {"optimizer": optimizer.as_config()}),
        settings=settings,
        schedule=schedule,
        manifest=reader.manifest,
        trainer=CentralTrainer(task, optimizer(), reader, strategy, settings, experiment.seed),
        evaluate=Evaluator(task, reader, strategy, settings.eval_batch_size),
        folder=RunFolder(output),
    ).run(overwrite=overwrite)


def command(argv: Sequence[str]) -> int:
    return run_trainer(train, "training.run", argv)


if __name__ == "__main__":
    launch(command)
