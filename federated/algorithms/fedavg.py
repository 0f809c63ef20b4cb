"""Federated averaging, with any optimizer on the clients and on the server.

McMahan et al. 2017, "Communication-Efficient Learning of Deep Networks from Decentralized Data",
arXiv:1602.05629. The server treats the negated mean update as a gradient, as in Reddi et al. 2021,
"Adaptive Federated Optimization", arXiv:2003.00295.
"""

from typing import cast

from keras import ops

from federated.algorithms.base import PLAIN, Algorithm, L, M, Phase, S, replaced
from models.backend import Tensor
from pipeline.preprocess import Batch
from training import trees
from training.gradients import Gradients
from training.trees import Tree

__all__ = ["PLAIN", "FedAvg", "Phase"]


class FedAvg(Algorithm[S, M, L]):
    """Clients train from the server's weights, and the server applies their mean change."""

    by_rows = True

    def initialize(self) -> S:
        weights = self.task.initial_weights()
        untrained = trees.select(weights, self.task.untrained)
        opt_state = self.server_optimizer.initialize(self.trainable(weights), untrained)
        server = {"round": ops.zeros((), "int64"), "weights": weights, "optimizer": opt_state}
        return cast(S, server)

    def broadcast(self, server: S) -> M:
        return cast(M, {"round": server["round"], "weights": server["weights"]})

    def client_start(self, message: M) -> L:
        opt_state = self.client_optimizer.initialize(self.trainable(message["weights"]))
        return cast(L, {"weights": message["weights"], "optimizer": opt_state})

    def client_step(self, message: M, local: L, batch: Batch, seed: Tensor) -> tuple[L, Tensor]:
        grads = self.gradients(local["weights"], batch, seed)
        # A step starts from what the model made of its own weights, as spectral norm does.
        local = replaced(local, weights=local["weights"] | grads.state)
        grads = grads._replace(state=trees.select(grads.state, self.task.untrained))
        return self.descend(message, local, grads), grads.loss

    def descend(self, message: M, local: L, grads: Gradients) -> L:
        """Returns a client's state after its optimizer has applied one batch's gradients."""
        opt_state, weights = self.client_optimizer.apply(
            local["optimizer"], local["weights"], grads.gradients, message["round"]
        )
        return replaced(local, weights=weights | grads.state, optimizer=opt_state)

    def client_finish(self, message: M, local: L) -> Tree:
        start = {n: x for n, x in self.unfrozen(message["weights"]).items() if trees.is_float(x)}
        return {"delta": trees.subtract(trees.select(local["weights"], start), start)}

    def server_update(self, server: S, update: Tree, participation: Tensor) -> S:
        delta = update["delta"]
        pseudo_gradient = trees.scale(self.trainable(delta), -1.0)
        opt_state, weights = self.server_optimizer.apply(
            server["optimizer"], server["weights"], pseudo_gradient, server["round"]
        )
        # Batch-norm statistics are no parameters, so no optimizer moves them. Noise or a stale
        # update could still take a variance below zero.
        variances = set(self.task.variances)
        for name in set(self.task.untrained) & set(delta):
            updated = weights[name] + delta[name]
            weights[name] = ops.maximum(updated, 0.0) if name in variances else updated
        return replaced(server, weights=weights, optimizer=opt_state)
