"""FedProx: clients add (mu / 2) |w - w_server|^2 to their loss, which holds them near the server.

Li et al. 2020, "Federated Optimization in Heterogeneous Networks", arXiv:1812.06127.
"""

import dataclasses

from federated.algorithms.base import (
    LocalState,
    Message,
    ServerState,
)
from federated.algorithms.fedavg import FedAvg
from pipeline.schema import NonNegative
from training import trees
from training.gradients import Gradients


@dataclasses.dataclass(frozen=True, kw_only=True)
class FedProx(FedAvg[ServerState, Message, LocalState]):
    """
    Attributes:
        mu: The weight of the squared distance from the server's weights.
    """

    by_rows = True
    mu: NonNegative = 0.01

    def descend(self, message: Message, local: LocalState, grads: Gradients) -> LocalState:
        drift = trees.subtract(self.trainable(local["weights"]), self.trainable(message["weights"]))
        pulled = trees.add(grads.gradients, trees.scale(drift, self.mu))
        return super().descend(message, local, grads._replace(gradients=pulled))
