"""Chooses the executors that this process's back end and a run's devices allow."""

from typing import TYPE_CHECKING

from federated.executors import Executor
from federated.executors.tensorflow import TensorFlowExecutor
from federated.simulation import Simulation
from models import backend
from training.distribution import devices
from training.distribution.devices import Devices

if TYPE_CHECKING:
    from federated.executors.replicas import Replicas
    from training.distribution.jax.mesh import Mesh


def general(simulation: Simulation, given: Devices | None = None) -> Executor:
    """Returns the executor that takes any program, on the `given` devices or else on one."""
    if not (mesh := mesh_of(given)):
        return TensorFlowExecutor(simulation, replicas_of(given))
    from federated.executors.jax.executor import JaxExecutor

    return JaxExecutor(simulation, mesh)


def mesh_of(given: Devices | None) -> "Mesh | None":
    """Returns the devices as JAX's mesh, if that is the back end."""
    if backend.NAME != "jax":
        return None
    from training.distribution.jax.mesh import Mesh

    mesh = given or devices.one()
    assert isinstance(mesh, Mesh)
    return mesh


def replicas_of(given: Devices | None) -> "Replicas | None":
    """Returns TensorFlow's replicas, if the devices are more than one of its own."""
    if backend.NAME == "jax" or given is None:
        return None
    from federated.executors.replicas import Replicas
    from training.distribution.tensorflow import strategies

    assert isinstance(given, strategies.Strategy)
    if strategies.is_one_device(given.strategy):
        return None
    return Replicas(given.strategy, given.group, on_tpu=given.name == "tpu")
