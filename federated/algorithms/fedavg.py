"""Federated averaging, with any optimizer on the clients and on the server.

McMahan et al. 2017, "Communication-Efficient Learning of Deep Networks from Decentralized Data",
arXiv:1602.05629. The server treats the negated mean update as a gradient, as in Reddi et al. 2021,
"Adaptive Federated Optimization", arXiv:2003.00295.
"""

import dataclasses
from collections.abc import Callable
from typing import ClassVar, NamedTuple

import tensorflow as tf

from federated.sampling import Sampler, UniformSampler
from models.task import Task, Weights
from pipeline.prepared.clients import Clients
from pipeline.preprocess import Batch
from training import gradients, trees
from training.gradients import Gradients
from training.optimizers import Optimizer
from training.trees import Tree

#: The key of an update's small numbers that are averaged as they are, past the aggregator.
PLAIN = "plain"


class Phase(NamedTuple):
    """Passes over a client's examples that come before its training, with their own step."""

    step: Callable[[Tree, Tree, Batch, tf.Tensor], Tree]
    epochs: int = 1


@dataclasses.dataclass(frozen=True)
class FedAvg:
    """A round in pure functions of trees, which an engine compiles.

    `server` is the server's state, `message` what a client starts from, `local` its state while it
    trains, and `memory` what it keeps from one of its rounds to the next.
    """

    #: Whether one clipped update a client, from a freely chosen cohort, is all that a round needs.
    allows_privacy: ClassVar[bool] = True
    #: Whether a round has no use for the rows of a table that its clients do not touch. A subclass
    #: must say so anew.
    by_rows: ClassVar[bool] = True

    task: Task
    client_optimizer: Optimizer
    server_optimizer: Optimizer

    def sampler(self, clients: Clients, size: int, seed: int) -> Sampler:
        return UniformSampler(len(clients), size, seed)

    def initialize(self) -> Tree:
        """The server's first state. The engine counts its `round` up before each round."""
        weights = self.task.initial_weights()
        untrained = trees.select(weights, self.task.untrained)
        optimizer = self.server_optimizer.initialize(self.trainable(weights), untrained)
        return {"round": tf.zeros([], tf.int64), "weights": weights, "optimizer": optimizer}

    def initial_memory(self) -> Tree:
        """A tree of float32 tensors."""
        return {}

    def survey(self) -> "FedAvg | None":
        """An algorithm whose round comes first, on the same cohort. `surveyed` gets its mean."""
        return None

    def surveyed(self, server: Tree, update: Tree) -> Tree:
        return server

    def broadcast(self, server: Tree) -> Tree:
        return {"round": server["round"], "weights": server["weights"]}

    def receive(self, message: Tree, memory: Tree, staleness: tf.Tensor) -> Tree:
        """The broadcast as one client has it. That client began `staleness` rounds ago."""
        return {**message, "memory": memory}

    def downloaded(self, message: Tree) -> Tree:
        """The part of a received message that counts as bytes down."""
        sent = {key: value for key, value in message.items() if key not in ("round", "memory")}
        return sent | {"weights": self.unfrozen(sent["weights"])} if "weights" in sent else sent

    def client_start(self, message: Tree) -> Tree:
        optimizer = self.client_optimizer.initialize(self.trainable(message["weights"]))
        return {"weights": message["weights"], "optimizer": optimizer}

    def preparation(self) -> list[Phase]:
        return []

    def client_step(
        self, message: Tree, local: Tree, batch: Batch, seed: tf.Tensor
    ) -> tuple[Tree, tf.Tensor]:
        """The next local state, and the batch's summed loss."""
        found = self.gradients(local["weights"], batch, seed)
        return self.descend(message, local, found), found.loss

    def descend(self, message: Tree, local: Tree, found: Gradients) -> Tree:
        """The local state after a step of the client's optimizer."""
        optimizer, weights = self.client_optimizer.apply(
            local["optimizer"], local["weights"], found.gradients, message["round"]
        )
        return {**local, "weights": weights | found.state, "optimizer": optimizer}

    def client_finish(self, message: Tree, local: Tree) -> Tree:
        """The update that the client sends."""
        start = {n: x for n, x in self.unfrozen(message["weights"]).items() if x.dtype.is_floating}
        return {"delta": trees.subtract(trees.select(local["weights"], list(start)), start)}

    def remember(self, message: Tree, local: Tree) -> Tree:
        """The client's next memory."""
        return message["memory"]

    def server_update(self, server: Tree, update: Tree, turnout: tf.Tensor) -> Tree:
        """The server's next state.

        Args:
            update: The aggregate of the clients' updates.
            turnout: Their share of the weight of all the clients that there are.
        """
        delta = update["delta"]
        pseudo_gradient = trees.scale(self.trainable(delta), -1.0)
        optimizer, weights = self.server_optimizer.apply(
            server["optimizer"], server["weights"], pseudo_gradient, server["round"]
        )
        # Batch-norm statistics are no parameters, so no optimizer moves them. Noise or a stale
        # update could still take a variance below zero.
        for name in set(self.task.untrained) & set(delta):
            moved = weights[name] + delta[name]
            weights[name] = tf.maximum(moved, 0.0) if "moving_variance" in name else moved
        return {**server, "weights": weights, "optimizer": optimizer}

    def end_round(self, server: Tree) -> Tree:
        """Runs last in every round, also in one that had no update to apply."""
        return server

    def gradients(self, weights: Weights, batch: Batch, seed: tf.Tensor) -> Gradients:
        """Of the batch's mean loss."""
        return gradients.compute(self.task, weights, batch, seed, tf.reduce_sum(batch.weight))

    def trainable(self, weights: Weights) -> Weights:
        return trees.select(weights, self.task.trainable)

    def unfrozen(self, weights: Weights) -> Weights:
        """Those that travel. A client is taken to hold the frozen ones already."""
        return {name: x for name, x in weights.items() if name not in self.task.frozen}
