"""Federated averaging, with any optimizer on the clients and on the server.

McMahan et al. 2017, "Communication-Efficient Learning of Deep Networks from Decentralized Data",
arXiv:1602.05629. The server treats the negated mean update as a gradient, as in Reddi et al. 2021,
"Adaptive Federated Optimization", arXiv:2003.00295.
"""

import dataclasses

import tensorflow as tf

from models.task import Task
from pipeline.preprocess import Batch
from training import gradients, trees
from training.optimizers import Optimizer
from training.trees import Tree


@dataclasses.dataclass(frozen=True)
class FedAvg:
    """A round in pure functions of trees, which an engine compiles.

    `server` is the server's state, and `local` a client's while it trains.
    """

    task: Task
    client_optimizer: Optimizer
    server_optimizer: Optimizer

    def initialize(self) -> Tree:
        weights = self.task.initial_weights()
        optimizer = self.server_optimizer.initialize(trees.select(weights, self.task.trainable))
        return {"weights": weights, "optimizer": optimizer}

    def broadcast(self, server: Tree) -> Tree:
        """The message that every client of the round receives."""
        return {"weights": server["weights"]}

    def client_start(self, message: Tree) -> Tree:
        trainable = trees.select(message["weights"], self.task.trainable)
        optimizer = self.client_optimizer.initialize(trainable)
        return {"weights": message["weights"], "optimizer": optimizer}

    def client_step(
        self, message: Tree, local: Tree, batch: Batch, seed: tf.Tensor
    ) -> tuple[Tree, tf.Tensor]:
        """The next local state, and the batch's summed loss."""
        examples = tf.reduce_sum(batch.weight)
        found = gradients.compute(self.task, local["weights"], batch, seed, examples)
        optimizer, weights = self.client_optimizer.apply(
            local["optimizer"], local["weights"], found.gradients
        )
        return {"weights": weights | found.state, "optimizer": optimizer}, found.loss

    def client_finish(self, message: Tree, local: Tree) -> Tree:
        """The update that the client sends."""
        start = {name: x for name, x in message["weights"].items() if x.dtype.is_floating}
        return {"delta": trees.subtract(trees.select(local["weights"], list(start)), start)}

    def server_update(self, server: Tree, update: Tree) -> Tree:
        """The server's next state, from the aggregate of the clients' updates."""
        delta = update["delta"]
        pseudo_gradient = trees.scale(trees.select(delta, self.task.trainable), -1.0)
        optimizer, weights = self.server_optimizer.apply(
            server["optimizer"], server["weights"], pseudo_gradient
        )
        # Batch-norm statistics are no parameters: an optimizer could drive a variance below zero.
        averaged = {
            name: weights[name] + delta[name] for name in self.task.untrained if name in delta
        }
        return {**server, "weights": weights | averaged, "optimizer": optimizer}
