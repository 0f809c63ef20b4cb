"""MimeLite: clients step with optimizer statistics that the server keeps and they never change.

Karimireddy et al. 2021, "Mime: Mimicking Centralized Stochastic Algorithms in Federated Learning",
arXiv:2008.03606. The client optimizer is the paper's base optimizer. The server advances its
statistics once a round, by the clients' mean gradient at the round's start.
"""

from typing import NotRequired, cast

from federated.algorithms import full_gradient
from federated.algorithms.base import L, Message, Phase, ServerState, replaced
from federated.algorithms.fedavg import FedAvg
from federated.algorithms.full_gradient import GradientState
from models.backend import Tensor
from models.task import Weights
from pipeline.preprocess import Batch
from training.gradients import Gradients
from training.optimizers import OptState
from training.trees import Tree


class MimeServer(ServerState):
    """Adds `statistics`, the base optimizer's state, and for Mime the cohort's `gradient`."""

    statistics: OptState
    gradient: NotRequired[Weights]


class MimeMessage(Message):
    statistics: OptState
    gradient: NotRequired[Weights]


class SharedStatistics(FedAvg[MimeServer, MimeMessage, L]):
    """Mime and MimeLite have this in common: clients step by the server's optimizer state."""

    def initialize(self) -> MimeServer:
        server = super().initialize()
        statistics = self.client_optimizer.initialize(self.trainable(server["weights"]))
        return {**server, "statistics": statistics}

    def broadcast(self, server: MimeServer) -> MimeMessage:
        return {**super().broadcast(server), "statistics": server["statistics"]}

    def client_start(self, message: MimeMessage) -> L:
        return cast(L, {"weights": message["weights"]})

    def descend(self, message: MimeMessage, local: L, grads: Gradients) -> L:
        _, weights = self.client_optimizer.apply(
            message["statistics"], local["weights"], grads.gradients, message["round"]
        )
        return replaced(local, weights=weights | grads.state)

    def advance_statistics(self, server: MimeServer, gradient: Weights) -> MimeServer:
        statistics, _ = self.client_optimizer.apply(
            server["statistics"], server["weights"], gradient
        )
        return {**server, "statistics": statistics}


class MimeLite(SharedStatistics[GradientState]):
    def client_start(self, message: MimeMessage) -> GradientState:
        return full_gradient.start(message["weights"], self.trainable(message["weights"]))

    def preparation(self) -> list[Phase]:
        return [Phase(self._add_to_gradient)]

    def _add_to_gradient(
        self, message: MimeMessage, local: GradientState, batch: Batch, seed: Tensor
    ) -> GradientState:
        grads = self.gradients(local["weights"], batch, seed)
        return {**local, "gradient": full_gradient.add(local["gradient"], grads.gradients, batch)}

    def client_finish(self, message: MimeMessage, local: GradientState) -> Tree:
        return {**super().client_finish(message, local), "gradient": local["gradient"]["mean"]}

    def server_update(self, server: MimeServer, update: Tree, participation: Tensor) -> MimeServer:
        advanced = self.advance_statistics(server, update["gradient"])
        return super().server_update(advanced, update, participation)
