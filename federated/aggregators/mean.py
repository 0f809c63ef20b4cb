"""The mean of the updates."""

import dataclasses
from typing import Literal

import tensorflow as tf

from training import trees
from training.trees import Tree


@dataclasses.dataclass(frozen=True, kw_only=True)
class Mean:
    """Weighs each client by its number of examples, or all alike."""

    weighting: Literal["examples", "uniform"] = "examples"

    def initialize(self, update: Tree) -> Tree:
        return {}

    def contribute(self, state: Tree, update: Tree, examples: tf.Tensor) -> Tree:
        weight = examples if self.weighting == "examples" else tf.ones([])
        return {"sum": trees.scale(update, weight), "weight": weight}

    def finish(self, state: Tree, total: Tree) -> tuple[Tree, Tree]:
        return state, trees.scale(total["sum"], tf.math.divide_no_nan(1.0, total["weight"]))
