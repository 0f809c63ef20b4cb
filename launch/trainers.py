"""Finds a trainer by the name of its section in a config."""

import importlib
from types import ModuleType

from federated.config import FederatedConfig
from training.config import CentralConfig, TrainerConfig

SECTIONS: dict[str, type[TrainerConfig]] = {"central": CentralConfig, "federated": FederatedConfig}
MODULES = {"central": "training.run", "federated": "federated.run"}


def module_of(section: str) -> ModuleType:
    return importlib.import_module(MODULES[section])
