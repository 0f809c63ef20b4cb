"""Mime: MimeLite whose steps take g(y) - g(x) + c, with c the cohort's gradient at the start, x.

Karimireddy et al. 2021, "Mime: Mimicking Centralized Stochastic Algorithms in Federated Learning",
arXiv:2008.03606, algorithm 1. Finding c takes an exchange of its own with the cohort.
"""

import tensorflow as tf

from federated.algorithms.fedavg import FedAvg
from federated.algorithms.fedsgd import FedSGD
from federated.algorithms.mimelite import SharedStatistics
from pipeline.preprocess import Batch
from training import trees
from training.trees import Tree


class Mime(SharedStatistics):
    # The first exchange is neither clipped nor noised.
    allows_privacy = False

    def initialize(self) -> Tree:
        server = super().initialize()
        return {**server, "gradient": trees.zeros_like(self.trainable(server["weights"]))}

    def survey(self) -> FedAvg:
        return FedSGD(self.task, self.client_optimizer, self.server_optimizer)

    def surveyed(self, server: Tree, update: Tree) -> Tree:
        return {**server, "gradient": trees.scale(self.trainable(update["delta"]), -1.0)}

    def broadcast(self, server: Tree) -> Tree:
        return {**super().broadcast(server), "gradient": server["gradient"]}

    def downloaded(self, message: Tree) -> Tree:
        # The weights came with the first exchange.
        return trees.select(message, ["statistics", "gradient"])

    def client_step(
        self, message: Tree, local: Tree, batch: Batch, seed: tf.Tensor
    ) -> tuple[Tree, tf.Tensor]:
        here, start = (self.gradients(side["weights"], batch, seed) for side in (local, message))
        corrected = trees.add(trees.subtract(here.gradients, start.gradients), message["gradient"])
        return self.descend(message, local, here._replace(gradients=corrected)), here.loss

    def server_update(self, server: Tree, update: Tree, turnout: tf.Tensor) -> Tree:
        advanced = self.advance_statistics(server, server["gradient"])
        return super().server_update(advanced, update, turnout)
