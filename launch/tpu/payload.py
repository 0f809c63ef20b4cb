"""Gathers what a trainer needs of the config and of this machine, in order to run on another."""

import logging
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import federated.run
import training.run
from federated.config import FederatedConfig
from models.config import MODELS, model_config
from pipeline import storage
from pipeline.config import Config, load_config
from pipeline.errors import InputError
from pipeline.plugins import neighbours
from pipeline.plugins.registry import Choice
from pipeline.schema import Backend
from pipeline.sections.data_config import data_config
from training.config import CentralConfig, TrainerConfig

log = logging.getLogger("fedbeam")

#: The keys of a trainer's section that may name a file.
_WITH_PATHS = {"algorithm", "aggregator", "warm_start", "load_tables"}


class Payload(NamedTuple):
    """Holds what is sent to the hosts.

    `config` has only absolute paths, and `extras` are those of fedbeam that it calls for.
    """

    config: dict[str, Any]
    paths: list[str]
    extras: list[str]


def gather(
    config: Config, trainer: str, backend: Backend, cores: int, include: Sequence[str]
) -> Payload:
    """Gathers the payload. Raises InputError for any fault that shows without the data."""
    # This machine need not have the hosts' back end.
    settings = _checked(load_config(config, ["backend=auto"]), trainer, cores)
    given, model = config.values["model"], model_config(config)
    values: dict[str, Any] = {
        "seed": config.seed,
        "backend": backend,
        "model": {**(given if isinstance(given, Mapping) else {}), "name": model.name},
        trainer: {
            **config.values[trainer],
            **settings.model_dump(mode="json", include=_WITH_PATHS, exclude_unset=True),
        },
    }
    if "data" in config:
        # The trainer only compares it with the manifest, so none of its files need travel.
        unset = set() if "seed" in (config.values["data"] or ()) else {"seed"}
        values["data"] = data_config(config).model_dump(mode="json", exclude=unset)

    named = [("--include", os.path.abspath(os.path.expanduser(path))) for path in include]
    extras = {"tpu"} if backend == "jax" else set()
    if model.name in MODELS.entries and (backbone := getattr(model.options, "backbone", None)):
        values["model"]["backbone"] = backbone
        named += [("model.backbone", backbone)] * os.path.isabs(backbone)
        extras.add("hub")
    if settings.warm_start:
        named.append((f"{trainer}.warm_start.run", settings.warm_start.run))
    for table, patterns in (settings.load_tables or {}).items():
        for pattern in patterns:
            matches = storage.match(pattern) if storage.is_local(pattern) else []
            named += [(f"{trainer}.load_tables.{table}", path) for path in matches or [pattern]]
    for key, path in named:
        if storage.is_local(path) and not os.path.exists(path):
            raise InputError(f"{key}: there is no {path}. Check the path.")
    paths = {path for _, path in named if storage.is_local(path)}

    choices: list[Choice] = []
    if isinstance(settings, FederatedConfig):
        choices = [settings.algorithm, *settings.aggregator]
    for name in (model.name, *(choice.name for choice in choices)):
        if file := name.rpartition(":")[0]:
            paths |= {file, *map(str, neighbours.of(Path(file)))}
    outermost = [path for path in paths if paths.isdisjoint(map(str, Path(path).parents))]
    return Payload(values, sorted(outermost), sorted(extras))


def _checked(config: Config, trainer: str, cores: int) -> TrainerConfig:
    if trainer == "federated":
        if config.section(trainer, FederatedConfig).engine == "tff":
            raise InputError("federated.engine: TFF does not run on a TPU. Use engine: compiled.")
        rounds = federated.run.check(config).settings
        if rounds.clients_per_round < cores:
            log.warning(
                "federated.clients_per_round: a client trains on one core, so %d leave some of "
                "the %d cores idle.",
                *(rounds.clients_per_round, cores),
            )
        return rounds
    settings = config.section(trainer, CentralConfig)
    if settings.batch_size % cores:
        raise InputError(
            f"central.batch_size: {settings.batch_size} does not divide among the TPU's {cores} "
            f"cores. Choose a multiple of {cores}."
        )
    training.run.check(config)
    return settings
