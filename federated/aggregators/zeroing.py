"""Replaces by zero each update whose largest entry is above a bound. Its client still counts."""

import dataclasses
import math

from keras import ops

from federated.aggregators import quantile
from federated.aggregators.base import Passed, Stage
from federated.aggregators.bound import Bound
from models.backend import Tensor
from pipeline.schema import NonNegative, Positive, Share
from training import trees
from training.trees import Tree

_TENFOLD = math.log(10)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Zeroing(Stage):
    """
    Attributes:
        norm: An update whose largest entry is above it becomes zero.
        quantile: The quantile that an adaptive norm follows.
        start: Where its estimate begins.
        rate: How fast that moves.
        multiplier: The bound is this times the estimate.
        increment: And this more.
    """

    by_rows = True

    norm: Bound = "adaptive"
    quantile: Share = 0.98
    start: Positive = 10.0
    rate: Positive = _TENFOLD
    multiplier: Positive = 2.0
    increment: NonNegative = 1.0

    def initialize(self, update: Tree, cohort_size: int) -> Tree:
        return {"estimate": ops.convert_to_tensor(self.start)} if self.norm == "adaptive" else {}

    def bound(self, state: Tree) -> Tensor:
        if self.norm != "adaptive":
            return ops.convert_to_tensor(self.norm)
        return self.multiplier * state["estimate"] + self.increment

    def apply(self, state: Tree, memory: Tree, update: Tree, seed: Tensor) -> Passed:
        largest = ops.max(ops.stack([ops.max(ops.abs(x)) for x in trees.leaves(update)]))
        zeroed = ops.cast(largest > self.bound(state), "float32")
        below = ops.cast(largest <= state.get("estimate", 0.0), "float32")
        return Passed(trees.scale(update, 1 - zeroed), memory, {"zeroed": zeroed, "below": below})

    def finish(self, state: Tree, tallies: Tree, clients: Tensor) -> tuple[Tree, Tree]:
        metrics = {"zeroed_clients": tallies["zeroed"], "zeroing_norm": self.bound(state)}
        if self.norm != "adaptive":
            return state, metrics
        below = quantile.share(tallies["below"], clients, otherwise=self.quantile)
        estimate = quantile.follow(state["estimate"], below, self.quantile, self.rate)
        return {"estimate": estimate}, metrics
