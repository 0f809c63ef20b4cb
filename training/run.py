"""`python -m training.run`: trains a model centrally.

The back end is imported only once the config's shape has been checked, so that `--help` and a
mistyped key answer at once.
"""

import contextlib
import math
import os
import sys
import traceback
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, NoReturn

from models.config import model_config
from pipeline.config import Config, ConfigLike, load_config
from pipeline.errors import InputError
from pipeline.plugins import user_code
from pipeline.plugins.registry import Plugin
from pipeline.prepared.manifest import Manifest
from pipeline.runtime.command import launch, unlogged
from training import backends
from training.command import run_trainer
from training.config import CentralConfig
from training.distribution import cluster

if TYPE_CHECKING:
    from training.control.controller import Controller
    from training.control.schedule import Schedule
    from training.distribution.devices import Devices
    from training.distribution.process_group import ProcessGroup
    from training.runs.request import Request
    from training.search.choice import Train
    from training.search.space import Space

DEFAULT_EPOCHS = 5
_SMALL_ROWS = 10_000
_CLUSTERS = ("multi_worker", "parameter_server")


def check(config: ConfigLike) -> None:
    """Raises InputError for any fault in the `model` and `central` sections."""
    config = load_config(config)
    settings, name = _settings(config)
    from models import backend
    from training.distribution import devices

    is_local = name not in (*_CLUSTERS, "tpu")  # The others are counted only once they start.
    # JAX cuts no batch, and would keep a TPU that it had only counted from a sweep's worker.
    is_counted = is_local and (settings.replicas or backend.NAME != "jax")
    count = devices.reserve(name, settings.replicas, "central") if is_counted else 1
    _optimizer(config, settings, 1 if backend.NAME == "jax" else count)


def _settings(
    config: Config, data: str | os.PathLike[str] | None = None
) -> tuple[CentralConfig, str]:
    """Returns the section and the strategy that it means here, and then imports the back end."""
    settings = config.section("central", CentralConfig)
    name: str = settings.strategy
    if name == "auto" and (implied := cluster.implied_strategy()):
        name = implied
        load_config(config, [f"central.strategy={name}"]).section("central", CentralConfig)
    if name in _CLUSTERS:
        cluster.read_cluster("central", name)
    backends.start(config, data)
    return settings, name


def _optimizer(config: Config, settings: CentralConfig, replicas: int) -> Plugin:
    """Checks all that needs the back end but no data."""
    from training.optimizers import OPTIMIZERS
    from training.tables import plan

    if settings.batch_size % replicas:
        raise InputError(
            f"central.batch_size: {settings.batch_size} does not divide among {replicas} "
            f"replicas. Choose a multiple of {replicas}."
        )
    model_config(config)
    plan.as_config(settings.embedding_optimizer)
    return OPTIMIZERS.bind(settings.optimizer, "central.optimizer")


@user_code.frozen()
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
    with training(config, data) as train_one:
        return train_one(config, output, overwrite=overwrite)


@contextlib.contextmanager
def training(config: Config, data: str | os.PathLike[str]) -> "Iterator[Train]":
    """Yields a function that trains runs on `data`, with the devices that `config` names."""
    settings, name = _settings(config, data)
    from training.distribution import devices
    from training.search import choice
    from training.trials import TrialRunner

    # Workers join first, so that a fault which only one of them meets still ends them all.
    started = devices.start(name, settings.replicas, "central")
    group = started.group
    runner = TrialRunner(
        group,
        lambda job: _request(job.config, job.manifest, job.output, job.overwrite, group),
        lambda job: contextlib.nullcontext(
            _controller(job.config, job.data, job.output, started, job.overwrite)
        ),
    )
    with choice.training(runner, os.fspath(data), "central", _space) as train_one:
        yield train_one


def request(
    config: Config, manifest: Manifest, output: str | os.PathLike[str], *, overwrite: bool = False
) -> "Request":
    """Returns the run that `config` asks for on this dataset, before any search."""
    config = _without_trials(config, manifest, "" if overwrite else os.fspath(output))
    return _request(config, manifest, output, overwrite)


def _without_trials(config: Config, manifest: Manifest, resumed: str) -> Config:
    _settings(config)
    from training.search import choice

    return choice.without_trials(config, "central", manifest, resumed, _space)


def _space(config: Config, manifest: Manifest) -> "Space | None":
    """Says what the section leaves to the default search."""
    from training.search import space
    from training.tables import plan

    if not space.is_guided(config):
        return None
    settings = config.section("central", CentralConfig)
    optimizers = {"optimizer": _optimizer(config, settings, 1)}
    if settings.embedding_optimizer:
        optimizers["embedding_optimizer"] = plan.bound(settings.embedding_optimizer)
    given = {key: space.options_of(config, "central", key) for key in optimizers}
    start = {k: x().learning_rate for k, x in optimizers.items() if space.RATE not in given[k]}
    start = start if settings.search else {}
    decays = "optimizer" in start and not given["optimizer"].keys() & {"schedule", "plateau"}
    total = _schedule(settings, manifest.splits["train"].examples).total
    return space.Space(
        *("central", settings, "step", settings.batch_size),
        length=total if settings.epochs or settings.steps else None,
        families=[space.Family({}, start)] if start else [],
        decaying="optimizer" if decays else None,
    )


def _request(
    config: Config,
    manifest: Manifest,
    output: str | os.PathLike[str],
    overwrite: bool,
    group: "ProcessGroup | None" = None,
) -> "Request":
    settings, _ = _settings(config)
    from training.runs import defaults
    from training.runs.request import Request, spell_out
    from training.runs.run_folder import RunFolder
    from training.runs.stored import stored_section
    from training.tables import plan

    stored = stored_section("" if overwrite else output, "central", group)
    is_kept = len(defaults.kept(stored, dict.fromkeys(("epochs", "steps")))) == 2
    if not (settings.epochs or settings.steps or is_kept) and defaults.has_answers(manifest):
        rows = sum(split.examples for split in manifest.splits.values())
        is_small = manifest.label and rows < _SMALL_ROWS
        settings = defaults.filled(settings, {"epochs": 10 if is_small else 3})
    plugins = {
        "optimizer": _optimizer(config, settings, 1).as_config(),
        "embedding_optimizer": plan.as_config(settings.embedding_optimizer),
    }
    spelt = spell_out(config, manifest, "central", settings, plugins)
    schedule = _schedule(settings, manifest.splits["train"].examples)
    return Request("central", spelt, settings, schedule, manifest, RunFolder(output))


@contextlib.contextmanager
def rehearsal(
    config: Config, data: str | os.PathLike[str], resumed: str = ""
) -> "Iterator[Controller]":
    """Yields the run's controller on one device, to be asked and not to be run.

    Unlike `check` it runs the back end, so this process cannot join a cluster afterwards.
    """
    config = load_config(config, ["central.strategy=one_device", "central.replicas=null"])
    backends.start(config, data)
    from pipeline.prepared.dataset import read_manifest
    from training.distribution import devices

    config = _without_trials(config, read_manifest(data), resumed)
    with unlogged():
        yield _controller(config, data, resumed, devices.one())


def _controller(
    config: Config,
    data: str | os.PathLike[str],
    output: str | os.PathLike[str],
    devices: "Devices",
    overwrite: bool = False,
) -> "Controller":
    from training.central import CentralTrainer
    from training.control.controller import Controller
    from training.experiment import Experiment
    from training.optimization.step import Step
    from training.tables import plan

    settings = config.section("central", CentralConfig)
    group, replicas = devices.group, devices.replicas
    optimizer = _optimizer(config, settings, replicas)
    experiment = Experiment.open(
        config, data, settings, resumed="" if overwrite else output, group=group
    )
    task, reader = experiment.task, experiment.reader
    tables = plan.make(task, settings, optimizer())
    step = Step(task, optimizer(), settings, experiment.seed, replicas, tables)
    in_blocks = reader.in_blocks(task.layout)
    engine = devices.engine(step, in_blocks, settings.steps_per_loop)
    asked = _request(config, reader.manifest, output, overwrite, group)
    return Controller(
        **vars(asked),
        reader=reader,
        task=task,
        trainer=CentralTrainer(step, engine, group, in_blocks, settings, asked.schedule.total),
        evaluate=devices.evaluator(task, reader, settings.eval_batch_size),
        devices=devices.names,
    )


def _schedule(settings: CentralConfig, examples: int) -> "Schedule":
    from training.control.schedule import Schedule

    per_epoch = examples / settings.batch_size
    # Rounding first keeps an error in the last bit from adding a step.
    steps = settings.steps or math.ceil(round((settings.epochs or DEFAULT_EPOCHS) * per_epoch, 6))
    return Schedule(
        unit="step",
        total=max(steps, 1),
        per_row=settings.steps_per_loop,
        per_eval=settings.steps_per_eval or per_epoch,
        per_checkpoint=settings.steps_per_checkpoint,
        exact_eval=settings.steps_per_eval is not None,
    )


def command(argv: Sequence[str]) -> int:
    return run_trainer(train, "training.run", argv)


def _command_then_leave(argv: Sequence[str]) -> NoReturn:
    """Skips TensorFlow's clean-up, in which a chief would wait for ever for a lost worker."""
    status = 1
    try:
        status = command(argv)
    except SystemExit as stop:
        status = int(stop.code or 0)
    except BaseException:
        traceback.print_exc()
    finally:
        try:
            sys.stderr.flush()
            sys.stdout.flush()
        finally:
            os._exit(status)


if __name__ == "__main__":
    launch(_command_then_leave if cluster.implied_strategy() == "parameter_server" else command)
