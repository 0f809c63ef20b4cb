"""Chooses the executors that this process's back end and a run's devices allow."""

from typing import TYPE_CHECKING

from federated.executors import Executor
from federated.executors.tensorflow import TensorFlowExecutor
from federated.simulation import Simulation
from models import backend
from training.distribution.devices import Devices

if TYPE_CHECKING:
    from federated.executors.replicas import Replicas


def general(simulation: Simulation, replicas: "Replicas | None" = None) -> Executor:
    """Returns the executor that takes any program."""
    return TensorFlowExecutor(simulation, replicas)


def replicas_of(devices: Devices | None) -> "Replicas | None":
    """Returns TensorFlow's replicas, if `devices` are more than one of its devices."""
    if backend.NAME == "jax" or devices is None:
        return None
    from federated.executors.replicas import Replicas
    from training.distribution.tensorflow import strategies

    assert isinstance(devices, strategies.Strategy)
    if strategies.is_one_device(devices.strategy):
        return None
    return Replicas(devices.strategy, devices.group, on_tpu=devices.name == "tpu")
