"""States FedProx, SCAFFOLD and weight decay as the term that each adds to a client's gradients."""

import numpy as np

from federated.algorithms.base import Algorithm
from federated.algorithms.fedprox import FedProx
from federated.algorithms.scaffold import Scaffold
from federated.executors.native.trainer import Broadcast, NativeTrainer
from training.optimizers.classic import SGD
from training.trees import Tree


def has_term(algorithm: Algorithm) -> bool:
    return isinstance(algorithm, FedProx | Scaffold) or _decay(algorithm) > 0


def _decay(algorithm: Algorithm) -> float:
    assert isinstance(algorithm.client_optimizer, SGD)
    return algorithm.client_optimizer.weight_decay or 0.0


class Correction:
    """Holds one round's `broadcast`, and gives each of its clients the term's offsets.

    FedProx adds mu (w - x), where x is the server's weights. SCAFFOLD adds c - c_i, and a client's
    next c_i is its mean gradient.
    """

    def __init__(
        self, algorithm: Algorithm, trainer: NativeTrainer, shared: Tree, round: int
    ) -> None:
        server, factor = shared["server"], algorithm.client_optimizer.schedule.factor(round)
        weights, rate = trainer.padded(server["weights"]), float(shared["rates"]["client"])
        mu = algorithm.mu if isinstance(algorithm, FedProx) else 0.0
        is_scaffold = isinstance(algorithm, Scaffold)
        slopes = mu + _decay(algorithm), mu
        self.broadcast = Broadcast(round, weights, rate * float(factor), *slopes, is_scaffold)
        self._trainer = trainer
        self._control = trainer.padded(server["control"]) if is_scaffold else None
        is_shared = has_term(algorithm) and not is_scaffold
        self._pull = np.multiply(weights, -mu, out=trainer.zeros()) if is_shared else None

    def offsets(self, memory: np.ndarray | None) -> np.ndarray | None:
        """Returns them padded, for a client with this raveled memory, which begins with any c_i."""
        if self._control is None:
            return self._pull
        assert memory is not None
        own = self._trainer.padded(self._trainer.unraveled(memory))
        return np.subtract(self._control, own, out=own)
