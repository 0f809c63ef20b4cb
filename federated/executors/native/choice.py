"""The native executor takes the plainest training. This module does not import Numba yet."""

import functools
from collections.abc import Callable

import numpy as np

from federated.algorithms.base import Algorithm
from federated.algorithms.fedavg import FedAvg
from federated.algorithms.fedprox import FedProx
from federated.algorithms.scaffold import Scaffold
from federated.executors import CohortInput, CohortOutput, Executors
from federated.executors.native.network import InputFeature, Network, recognise
from federated.executors.tensorflow import TensorFlowExecutor
from federated.packing import Packing
from federated.programs import ClientProgram
from federated.programs.training import TrainingProgram
from federated.simulation import Simulation
from models import backend
from models.task import Task
from pipeline.encoders.base import ArraySpec
from training import trees
from training.optimizers.classic import SGD
from training.trees import Tree

#: With more, a step is long enough for TensorFlow to share it among cores.
MAX_BATCH = 256
#: Native code stands in for the client methods of these, and so not of a subclass.
ALGORITHMS = FedAvg, FedProx, Scaffold
#: Native code finds SCAFFOLD's c_i from a client's change of weights, over its rate. Below this
#: rate, or this factor of the schedule, rounding would show in the rounds that follow.
LEAST_RATE, LEAST_FACTOR = 1e-6, 1e-3


class NativeExecutor:
    """Trains clients in machine code. It takes `ALGORITHMS` with plain SGD on a plain network."""

    def __init__(self, simulation: Simulation) -> None:
        self._simulation = simulation

    def takes(self, program: ClientProgram) -> bool:
        return self._network(program) is not None

    def compile(
        self, program: ClientProgram, shared: Tree
    ) -> Callable[[Tree, CohortInput], CohortOutput]:
        from federated.executors.native import executor  # Numba is slow to import.

        network = self._network(program)
        assert network and isinstance(program, TrainingProgram)
        native = executor.compile(network, program, self._simulation, shared)
        if not isinstance(program.algorithm, Scaffold):
            return native
        general = Executors(TensorFlowExecutor(self._simulation))
        schedule = program.algorithm.client_optimizer.schedule

        def run(shared: Tree, cohort: CohortInput) -> CohortOutput:
            factor, rate = float(schedule.factor(cohort.round)), float(shared["rates"]["client"])
            if factor < LEAST_FACTOR or rate * factor < LEAST_RATE:
                sums, own = general.for_each_client(program, shared, cohort)
            else:
                sums, own = native(shared, cohort)
            # The server's step is compiled for one number of sums, and the two differ in that.
            return CohortOutput([functools.reduce(trees.add, sums)], own)

        return run

    def _network(self, program: ClientProgram) -> Network | None:
        if not isinstance(program, TrainingProgram):
            return None
        packing, batch_size = self._simulation.data.packing, self._simulation.batches.batch_size
        return native_network(program.algorithm, packing, batch_size)


def native_network(algorithm: Algorithm, packing: Packing, batch_size: int) -> Network | None:
    """Returns the network to train, if native code knows it and its training, on a CPU."""
    optimizer = algorithm.client_optimizer
    # Under decay, SCAFFOLD's mean gradient no longer follows from the change of weights.
    decay = None if isinstance(algorithm, Scaffold) else getattr(optimizer, "weight_decay", None)
    plain = SGD(
        learning_rate=optimizer.learning_rate, schedule=optimizer.schedule, weight_decay=decay
    )
    fits = type(algorithm) in ALGORITHMS and optimizer == plain and batch_size <= MAX_BATCH
    network = recognise(algorithm.task) if fits and backend.only_cpus() else None
    return network if network and _reads_as_packed(network, algorithm.task, packing) else None


def _reads_as_packed(network: Network, task: Task, packing: Packing) -> bool:
    """A model with inputs of its own making may rely on Keras to cast or reshape a feature."""
    features, label = packing.example
    if label != ArraySpec([], np.int32 if task.head.label.type == "class" else np.float32):
        return False
    return all(features.get(source.feature) in _readable(source) for source in network.sources)


def _readable(source: InputFeature) -> list[ArraySpec]:
    dtypes = [np.int32] if source.one_hot else [np.uint8, np.float32]
    return [ArraySpec(source.shape, dtype) for dtype in dtypes]
