"""Whether native code can do a run's local training. It does not import Numba, which is slow."""

import numpy as np

from federated.algorithms.fedavg import FedAvg
from federated.engines.native.network import Network, Source, recognise
from federated.packing import Packing
from models.task import Task
from pipeline.encoders.base import ArraySpec
from training.devices import only_cpus
from training.optimizers.classic import SGD

#: With more, a step is long enough for TensorFlow to share it among cores.
MAX_BATCH = 256


def native_network(algorithm: FedAvg, packing: Packing, batch_size: int) -> Network | None:
    """The network to train, if this is FedAvg with plain SGD on one that we know, on a CPU."""
    optimizer = algorithm.client_optimizer
    plain = SGD(learning_rate=optimizer.learning_rate, schedule=optimizer.schedule)
    fits = type(algorithm) is FedAvg and optimizer == plain and batch_size <= MAX_BATCH
    network = recognise(algorithm.task) if fits and only_cpus() else None
    return network if network and _reads_as_packed(network, algorithm.task, packing) else None


def _reads_as_packed(network: Network, task: Task, packing: Packing) -> bool:
    """A model with inputs of its own making may rely on Keras to cast or reshape a feature."""
    features, label = packing.example
    if label != ArraySpec([], np.int32 if task.head.label.type == "class" else np.float32):
        return False
    return all(features.get(source.feature) in _readable(source) for source in network.sources)


def _readable(source: Source) -> list[ArraySpec]:
    dtypes = [np.int32] if source.one_hot else [np.uint8, np.float32]
    return [ArraySpec(source.shape, dtype) for dtype in dtypes]
