"""SCAFFOLD: each step adds c - c_i, the gap between the population's gradient and the client's.

Karimireddy et al. 2020, "SCAFFOLD: Stochastic Controlled Averaging for Federated Learning",
arXiv:1910.06378, with option II. Under plain SGD its c_i - c + (x - y) / (K eta) is the mean of the
K local gradients. That mean is what is kept here, as it also holds under other optimizers.
"""

from keras import ops

from federated.algorithms.base import LocalState, Message, ServerState
from federated.algorithms.fedavg import FedAvg
from models.backend import Tensor
from models.task import Weights
from training import trees
from training.gradients import Gradients
from training.trees import Tree


class ScaffoldServer(ServerState):
    control: Weights


class ScaffoldMessage(Message):
    """Adds `control`, the server's c. The client's own c_i is in its memory."""

    control: Weights


class ScaffoldState(LocalState):
    """Adds `total`, the sum of the client's gradients over its `steps`."""

    total: Weights
    steps: Tensor


class Scaffold(FedAvg[ScaffoldServer, ScaffoldMessage, ScaffoldState]):
    # Clipping and noise would part the server's control from the mean of the clients'.
    allows_privacy = False

    def initialize(self) -> ScaffoldServer:
        return {**super().initialize(), "control": self.initial_memory()["control"]}

    def initial_memory(self) -> Tree:
        return {"control": trees.zeros_like(self.trainable(self.task.initial_weights()))}

    def broadcast(self, server: ScaffoldServer) -> ScaffoldMessage:
        return {**super().broadcast(server), "control": server["control"]}

    def client_start(self, message: ScaffoldMessage) -> ScaffoldState:
        total = trees.zeros_like(message["control"])
        return {**super().client_start(message), "total": total, "steps": ops.zeros(())}

    def descend(
        self, message: ScaffoldMessage, local: ScaffoldState, grads: Gradients
    ) -> ScaffoldState:
        gap = trees.subtract(message["control"], message["memory"]["control"])
        corrected = grads._replace(gradients=trees.add(grads.gradients, gap))
        return {
            **super().descend(message, local, corrected),
            "total": trees.add(local["total"], grads.gradients),
            "steps": local["steps"] + 1,
        }

    def remember(self, message: ScaffoldMessage, local: ScaffoldState) -> Tree:
        return {"control": trees.scale(local["total"], 1 / local["steps"])}

    def client_finish(self, message: ScaffoldMessage, local: ScaffoldState) -> Tree:
        change = trees.subtract(self.remember(message, local), message["memory"])
        return {**super().client_finish(message, local), **change}

    def server_update(
        self, server: ScaffoldServer, update: Tree, participation: Tensor
    ) -> ScaffoldServer:
        control = trees.add(server["control"], trees.scale(update["control"], participation))
        return {**super().server_update(server, update, participation), "control": control}
