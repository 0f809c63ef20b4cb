"""Starts the devices that a strategy names, on whichever back end this process has."""

from types import ModuleType
from typing import Protocol

from models import backend
from models.task import Task
from pipeline.reader import Reader
from training.distribution.engine import Engine
from training.distribution.evaluation import Evaluator
from training.distribution.process_group import ProcessGroup
from training.optimization.step import Step


class Devices(Protocol):
    """Holds the devices of a run.

    Attributes:
        group: The processes that drive them.
        names: Each one's kind and number, in all processes, as in `cpu:0` or `gpu:1 (NVIDIA L4)`.
    """

    group: ProcessGroup
    names: list[str]

    @property
    def replicas(self) -> int:
        """Says into how many slices a central step cuts its batch, each with a pass of its own."""

    def engine(self, step: Step, reader: Reader, steps_per_loop: int) -> Engine:
        """Returns what takes central steps here, on the batches of `reader`."""

    def evaluator(self, task: Task, reader: Reader, batch_size: int) -> Evaluator:
        """Returns one that needs no other process, as the chief scores alone."""


def reserve(strategy: str, replicas: int | None, key: str) -> int:
    """Counts a local strategy's devices. With no accelerator, it splits the CPU into `replicas`.

    A framework allows that only before its first operation, so this comes before all else.
    """
    return len(_framework().reserve_devices(strategy, replicas, key))


def start(strategy: str, replicas: int | None, key: str) -> Devices:
    """Starts the devices and joins the other processes. `key` names the config's section."""
    return _framework().start(strategy, replicas, key)


def one() -> Devices:
    """Returns one device of this process."""
    return start("one_device", None, "central")


def _framework() -> ModuleType:
    if backend.NAME == "jax":
        from training.distribution.jax import mesh

        return mesh
    from training.distribution.tensorflow import strategies

    return strategies
