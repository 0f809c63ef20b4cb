"""MimeLite: clients step with optimizer statistics that the server keeps and they never change.

Karimireddy et al. 2021, "Mime: Mimicking Centralized Stochastic Algorithms in Federated Learning",
arXiv:2008.03606. The client optimizer is the paper's base optimizer. The server advances its
statistics once a round, by the clients' mean gradient at the round's start.
"""

import tensorflow as tf

from federated.algorithms import full_gradient
from federated.algorithms.fedavg import FedAvg, Phase
from models.task import Weights
from pipeline.preprocess import Batch
from training.gradients import Gradients
from training.trees import Tree


class SharedStatistics(FedAvg):
    """What Mime and MimeLite have in common."""

    def initialize(self) -> Tree:
        server = super().initialize()
        statistics = self.client_optimizer.initialize(self.trainable(server["weights"]))
        return {**server, "statistics": statistics}

    def broadcast(self, server: Tree) -> Tree:
        return {**super().broadcast(server), "statistics": server["statistics"]}

    def client_start(self, message: Tree) -> Tree:
        return {"weights": message["weights"]}

    def descend(self, message: Tree, local: Tree, found: Gradients) -> Tree:
        _, weights = self.client_optimizer.apply(
            message["statistics"], local["weights"], found.gradients, message["round"]
        )
        return {**local, "weights": weights | found.state}

    def advance_statistics(self, server: Tree, gradient: Weights) -> Tree:
        statistics, _ = self.client_optimizer.apply(
            server["statistics"], server["weights"], gradient
        )
        return {**server, "statistics": statistics}


class MimeLite(SharedStatistics):
    def client_start(self, message: Tree) -> Tree:
        gradient = full_gradient.start(self.trainable(message["weights"]))
        return {**super().client_start(message), "gradient": gradient}

    def preparation(self) -> list[Phase]:
        return [Phase(self._add_to_gradient)]

    def _add_to_gradient(self, message: Tree, local: Tree, batch: Batch, seed: tf.Tensor) -> Tree:
        found = self.gradients(local["weights"], batch, seed)
        return {**local, "gradient": full_gradient.add(local["gradient"], found.gradients, batch)}

    def client_finish(self, message: Tree, local: Tree) -> Tree:
        return {**super().client_finish(message, local), "gradient": local["gradient"]["mean"]}

    def server_update(self, server: Tree, update: Tree, turnout: tf.Tensor) -> Tree:
        advanced = self.advance_statistics(server, update["gradient"])
        return super().server_update(advanced, update, turnout)
