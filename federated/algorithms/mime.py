"""Mime: MimeLite whose steps take g(y) - g(x) + c, with c the cohort's gradient at the start, x.

Karimireddy et al. 2021, "Mime: Mimicking Centralized Stochastic Algorithms in Federated Learning",
arXiv:2008.03606, algorithm 1. Finding c takes an exchange of its own with the cohort.
"""

from federated.algorithms.base import Algorithm, LocalState
from federated.algorithms.fedsgd import FedSGD
from federated.algorithms.mimelite import MimeMessage, MimeServer, SharedStatistics
from models.backend import Tensor
from pipeline.preprocess import Batch
from training import trees
from training.trees import Tree


class Mime(SharedStatistics[LocalState]):
    # The gradient pass is neither clipped nor noised.
    allows_privacy = False

    def initialize(self) -> MimeServer:
        server = super().initialize()
        return {**server, "gradient": trees.zeros_like(self.trainable(server["weights"]))}

    def gradient_pass(self) -> Algorithm:
        return FedSGD(self.task, self.client_optimizer, self.server_optimizer)

    def after_gradient_pass(self, server: MimeServer, update: Tree) -> MimeServer:
        return {**server, "gradient": trees.scale(self.trainable(update["delta"]), -1.0)}

    def broadcast(self, server: MimeServer) -> MimeMessage:
        return {**super().broadcast(server), "gradient": server["gradient"]}

    def downloaded(self, message: MimeMessage) -> Tree:
        # The weights came with the gradient pass.
        return trees.select(message, ["statistics", "gradient"])

    def client_step(
        self, message: MimeMessage, local: LocalState, batch: Batch, seed: Tensor
    ) -> tuple[LocalState, Tensor]:
        here, start = (self.gradients(side["weights"], batch, seed) for side in (local, message))
        corrected = trees.add(trees.subtract(here.gradients, start.gradients), message["gradient"])
        return self.descend(message, local, here._replace(gradients=corrected)), here.loss

    def server_update(self, server: MimeServer, update: Tree, participation: Tensor) -> MimeServer:
        advanced = self.advance_statistics(server, server["gradient"])
        return super().server_update(advanced, update, participation)
