"""`python -m federated.run`: trains a model in federated rounds.

The back end is imported only once the config's shape has been checked, so that `--help` and a
mistyped key answer at once.
"""

import contextlib
import functools
import logging
import os
import traceback
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from federated.config import FederatedConfig
from models.config import model_config
from pipeline.config import Config, ConfigLike, load_config
from pipeline.errors import InputError
from pipeline.plugins import user_code
from pipeline.plugins.registry import user_code_error
from pipeline.prepared.manifest import Manifest
from pipeline.runtime.command import launch, unlogged
from training import backends
from training.command import run_trainer
from training.distribution.cluster import read_cluster

if TYPE_CHECKING:
    from federated.parts import Parts
    from training.control.controller import Controller
    from training.distribution.devices import Devices
    from training.distribution.process_group import ProcessGroup
    from training.runs.request import Request
    from training.search.choice import Train

log = logging.getLogger("fedbeam")


class Checked(NamedTuple):
    settings: FederatedConfig
    parts: "Parts"


def check(config: ConfigLike, data: str | os.PathLike[str] | None = None) -> Checked:
    """Raises InputError for any fault in `model` and `federated`, also against `data` if given."""
    config = load_config(config)
    settings = _settings(config, data)
    from pipeline.prepared.dataset import read_manifest
    from training.distribution import devices

    if settings.replicas:
        devices.reserve(settings.strategy, settings.replicas, "federated")
    model_config(config)
    parts = _parts(settings)
    if data is not None:
        check_cohort(settings, read_manifest(data).splits["train"].clients, data)
    return Checked(settings, parts)


def _settings(config: Config, data: str | os.PathLike[str] | None = None) -> FederatedConfig:
    """Checks what needs no back end, and then imports that."""
    settings = config.section("federated", FederatedConfig)
    if settings.strategy == "multi_worker" and settings.engine != "tff":
        read_cluster("federated")
    backends.start(config, data)
    return settings


def _parts(settings: FederatedConfig) -> "Parts":
    from federated.engines.tff import plan
    from federated.parts import Parts

    return plan.checked_parts(settings) if settings.engine == "tff" else Parts.of(settings)


def check_cohort(settings: FederatedConfig, clients: int, data: str | os.PathLike[str]) -> None:
    if not clients:
        raise InputError(
            f"{os.fspath(data)} has no clients. Set data.client to a column, to files or to a "
            "partition, and prepare the data again."
        )
    if (
        size := settings.clients_per_round
    ) > clients and "clients_per_round" in settings.model_fields_set:
        raise InputError(
            f"federated.clients_per_round: {size} is more than the {clients} clients in the train "
            f"split of {os.fspath(data)}. Set it to {clients} or fewer."
        )


@user_code.frozen()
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
    with training(config, data) as train_one:
        return train_one(config, output, overwrite=overwrite)


@contextlib.contextmanager
def training(config: Config, data: str | os.PathLike[str]) -> "Iterator[Train]":
    """Yields a function that trains runs on `data`, with the devices that `config` names."""
    # Workers join first, so that a fault which only one of them meets still ends them all.
    started = _start(_settings(config, data))
    group = started.group
    from federated.search import space_of
    from training.search import choice
    from training.trials import Job, TrialRunner

    def asked(job: Job) -> "Request":
        settings = _settled(job.config, job.manifest, "" if job.overwrite else job.output, group)
        return _request(job.config, settings, job.manifest, job.output)

    runner = TrialRunner(
        group,
        asked,
        lambda job: _controller(job.config, job.data, job.output, started, job.overwrite),
    )
    with choice.training(runner, os.fspath(data), "federated", space_of) as train_one:
        parts = check(config, data).parts
        with _user_errors(parts.user_files()):
            yield train_one


def request(
    config: Config, manifest: Manifest, output: str | os.PathLike[str], *, overwrite: bool = False
) -> "Request":
    """Returns the run that `config` asks for on this dataset, before any search."""
    resumed = "" if overwrite else os.fspath(output)
    config = _without_trials(config, manifest, resumed)
    return _request(config, _settled(config, manifest, resumed), manifest, output)


def _without_trials(config: Config, manifest: Manifest, resumed: str) -> Config:
    _settings(config)
    from federated.search import space_of
    from training.search import choice

    return choice.without_trials(config, "federated", manifest, resumed, space_of)


def _settled(
    config: Config,
    manifest: Manifest,
    resumed: str | os.PathLike[str],
    group: "ProcessGroup | None" = None,
) -> FederatedConfig:
    settings = _settings(config)
    from federated.defaults import settled
    from training.runs.stored import stored_section

    return settled(settings, manifest, stored_section(resumed, "federated", group))


def _request(
    config: Config, settings: FederatedConfig, manifest: Manifest, output: str | os.PathLike[str]
) -> "Request":
    from federated.engines.tff import plan
    from training.control.schedule import Schedule
    from training.runs.request import Request, spell_out
    from training.runs.run_folder import RunFolder

    plugins = _parts(settings).as_config()
    if settings.engine == "tff" and plan.is_own(settings):
        del plugins["algorithm"]  # It only stands in for one whose defaults we cannot see.
    schedule = Schedule(
        unit="round",
        total=settings.rounds,
        per_row=1,
        per_eval=settings.rounds_per_eval,
        per_checkpoint=settings.rounds_per_checkpoint,
    )
    spelt = spell_out(config, manifest, "federated", settings, plugins)
    return Request("federated", spelt, settings, schedule, manifest, RunFolder(output))


@contextlib.contextmanager
def rehearsal(
    config: Config, data: str | os.PathLike[str], resumed: str = ""
) -> "Iterator[Controller]":
    """Yields the run's controller on one device, to be asked and not to be run.

    Unlike `check` it runs the back end, so this process cannot join a cluster afterwards.
    """
    if check(config, data).settings.engine == "tff":
        from federated.engines.tff.environment import tff_python

        tff_python()
    from pipeline.prepared.dataset import read_manifest
    from training.distribution import devices

    config = _without_trials(config, read_manifest(data), resumed)
    with unlogged(), _controller(config, data, resumed, devices.one()) as controller:
        yield controller


def _start(settings: FederatedConfig) -> "Devices":
    from training.distribution import devices

    name = "one_device" if settings.engine == "tff" else settings.strategy
    return devices.start(name, settings.replicas, "federated")


@contextlib.contextmanager
def _controller(
    config: Config,
    data: str | os.PathLike[str],
    output: str | os.PathLike[str],
    devices: "Devices",
    overwrite: bool = False,
) -> "Iterator[Controller]":
    check(config, data)
    from federated.assembly import assemble
    from federated.evaluation.scores import scorer
    from federated.privacy.opening import private_manifest
    from pipeline.prepared.dataset import read_manifest
    from training.control.controller import Controller
    from training.distribution.devices import one
    from training.experiment import Experiment
    from training.runs.run_folder import TENSORBOARD, RunFolder

    folder, resumed, group = RunFolder(output), "" if overwrite else output, devices.group
    settings = _settled(config, read_manifest(data), resumed, group)
    parts, release = _parts(settings), None
    if settings.privacy:
        release = functools.partial(private_manifest, settings, ":" in model_config(config).name)
    experiment = Experiment.open(
        config, data, settings, resumed=resumed, group=group, release=release
    )
    # The chief scores alone, on one device. A profile is a write, so that too is only the chief's.
    profiles = folder / TENSORBOARD if group.is_chief else ""
    with contextlib.ExitStack() as stack, _user_errors(parts.user_files()):
        assembly = assemble(experiment, settings, parts, profiles, stack, devices)
        if budget := assembly.budget:
            for warning in budget.warnings:
                log.warning("federated.privacy: %s", warning)
        pooled = one().evaluator(experiment.task, experiment.reader, settings.eval_batch_size)
        yield Controller(
            **vars(_request(config, settings, experiment.reader.manifest, output)),
            reader=experiment.reader,
            task=experiment.task,
            trainer=assembly.trainer,
            evaluate=scorer(experiment, settings, assembly, pooled),
            devices=devices.names,
        )


@contextlib.contextmanager
def _user_errors(user_files: Mapping[str, str]) -> Iterator[None]:
    """Restates an error that came through a user's own algorithm or aggregator."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        for frame in traceback.extract_tb(error.__traceback__):
            if frame.filename in user_files:
                restated = user_code_error(error, frame.filename, user_files[frame.filename])
                if "SeedGenerator" in str(error) or "PRNG key" in str(error):
                    from federated.purity import HOW_TO_DRAW

                    restated = InputError(f"{str(restated).splitlines()[0]} {HOW_TO_DRAW}")
                raise restated from error
        raise


def command(argv: Sequence[str]) -> int:
    return run_trainer(train, "federated.run", argv)


if __name__ == "__main__":
    launch(command)
