"""Scales down each update whose Euclidean norm is above a bound."""

import dataclasses

from keras import ops

from federated.aggregators import quantile
from federated.aggregators.base import Passed, Stage
from federated.aggregators.bound import Bound
from models.backend import Tensor
from pipeline.schema import Positive, Share
from training import trees
from training.trees import Tree


@dataclasses.dataclass(frozen=True, kw_only=True)
class Clipping(Stage):
    """
    Attributes:
        norm: The Euclidean norm to which an update is scaled down.
        quantile: The quantile that an adaptive norm follows.
        start: Where its estimate begins.
        rate: How fast that moves.
    """

    by_rows = True

    norm: Bound = "adaptive"
    quantile: Share = 0.8
    start: Positive = 1.0
    rate: Positive = 0.2

    def initialize(self, update: Tree, cohort_size: int) -> Tree:
        return {"norm": ops.convert_to_tensor(self.start)} if self.norm == "adaptive" else {}

    def bound(self, state: Tree) -> Tensor:
        return state["norm"] if self.norm == "adaptive" else ops.convert_to_tensor(self.norm)

    def apply(self, state: Tree, memory: Tree, update: Tree, seed: Tensor) -> Passed:
        norm, bound = trees.norm(update), self.bound(state)
        clipped = trees.scale(update, bound / ops.maximum(norm, bound))
        return Passed(clipped, memory, {"clipped_clients": ops.cast(norm > bound, "float32")})

    def finish(self, state: Tree, tallies: Tree, clients: Tensor) -> tuple[Tree, Tree]:
        metrics = {**tallies, "clipping_norm": self.bound(state)}
        if self.norm != "adaptive":
            return state, metrics
        below = self.share_below(state, tallies["clipped_clients"], clients)
        return {"norm": quantile.follow(state["norm"], below, self.quantile, self.rate)}, metrics

    def share_below(self, state: Tree, clipped: Tensor, clients: Tensor) -> Tensor:
        return quantile.share(clients - clipped, clients, otherwise=self.quantile)
