"""Says which runs a config asks for on one split of the data, and where each goes."""

import dataclasses
import os
from types import ModuleType
from typing import Self

from federated.config import FederatedConfig
from launch import trainers
from pipeline import storage
from pipeline.config import Config, load_config

#: The folder of a private run's twin, which has the same config without `privacy`.
PLAIN = "federated-plain"
#: Every run that an experiment may have, in the order of training.
RUNS = ("central", "federated", PLAIN)
DATA = "data"


@dataclasses.dataclass(frozen=True)
class Run:
    """Holds what a trainer is given. `mode` is the name of that trainer's section."""

    mode: str
    config: Config
    folder: str

    @property
    def trainer(self) -> ModuleType:
        return trainers.module_of(self.mode)

    def starts_from(self, folder: str) -> bool:
        start = self.config.section(self.mode, trainers.SECTIONS[self.mode]).warm_start
        return bool(start and storage.resolve(start.run) == storage.resolve(folder))


@dataclasses.dataclass(frozen=True)
class Split:
    """Holds one dataset's config and folder, and the runs on it by the names of their folders."""

    config: Config
    folder: str
    runs: dict[str, Run]

    @classmethod
    def of(cls, config: Config, folder: str) -> Self:
        runs = {
            mode: Run(mode, config, os.path.join(folder, mode))
            for mode in trainers.SECTIONS
            if mode in config
        }
        # A process can join a cluster only once, and so can train only one run in it.
        if is_private(config) and not in_cluster():
            plain = load_config(config, ["federated.privacy=null"])
            runs[PLAIN] = Run("federated", plain, os.path.join(folder, PLAIN))
        return cls(config, folder, runs)

    @property
    def data(self) -> str:
        return os.path.join(self.folder, DATA)


def is_private(config: Config) -> bool:
    return "federated" in config and bool(config.section("federated", FederatedConfig).privacy)


def in_cluster() -> bool:
    return bool(os.environ.get("TF_CONFIG"))
