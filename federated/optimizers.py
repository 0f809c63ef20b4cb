"""Binds the optimizers of a federated run, and refuses options that cannot work in their place."""

from collections.abc import Iterable
from typing import cast

from federated.algorithms.fedsgd import FedSGD
from federated.algorithms.mimelite import SharedStatistics
from federated.config import ClientOptimizer, FederatedConfig
from pipeline.errors import InputError
from pipeline.plugins.registry import Choice, Plugin
from training.optimizers import OPTIMIZERS


def for_clients(settings: FederatedConfig, algorithm: Plugin) -> Plugin:
    key, kind = "federated.client_optimizer", cast(type, algorithm.target)
    plugin = _local(settings.client_optimizer, key)
    if issubclass(kind, SharedStatistics):
        cause = "mime's clients never advance the optimizer's state. Remove it"
        _refuse(plugin, key, ["lookahead"], cause)
    tuning = settings.client_eval and settings.client_eval.fine_tune
    steps_elsewhere = settings.personal or (tuning and not tuning.optimizer)
    if issubclass(kind, FedSGD) and not steps_elsewhere:
        options = ("clipvalue", "clipnorm", "global_clipnorm", "lookahead")
        _refuse(plugin, key, options, "fedsgd's clients take no step. Move it to server_optimizer")
    return plugin


def for_server(settings: FederatedConfig) -> Plugin:
    key = "federated.server_optimizer"
    plugin = OPTIMIZERS.bind(settings.server_optimizer, key)
    if settings.privacy:
        cause = "metrics have no noise, so federated.privacy cannot let them steer. Use a schedule"
        _refuse(plugin, key, ["plateau"], cause)
    return plugin


def for_tuning(settings: FederatedConfig) -> Plugin | None:
    """Returns the optimizer of fine-tuning, if that has one of its own."""
    tuning = settings.client_eval and settings.client_eval.fine_tune
    if not (tuning and tuning.optimizer):
        return None
    choice = ClientOptimizer.model_validate(tuning.optimizer.model_dump())
    return _local(choice, "federated.client_eval.fine_tune.optimizer")


def for_training_alone(settings: FederatedConfig) -> Plugin | None:
    """Returns the optimizer of clients that train alone, if they have one of their own."""
    if not (settings.train_alone and settings.train_alone.optimizer):
        return None
    choice = ClientOptimizer.model_validate(settings.train_alone.optimizer.model_dump())
    return _local(choice, "federated.train_alone.optimizer")


def _local(choice: Choice, key: str) -> Plugin:
    plugin = OPTIMIZERS.bind(choice, key)
    cause = "a client's optimizer lasts for one visit. Move it to federated.server_optimizer"
    _refuse(plugin, key, ["plateau", "moving_average"], cause)
    return plugin


def _refuse(plugin: Plugin, key: str, options: Iterable[str], cause: str) -> None:
    for option in options:
        if getattr(plugin.options, option) is not None:
            raise InputError(f"{key}.{option}: {cause}.")
