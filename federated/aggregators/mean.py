"""Takes the mean of the updates."""

import dataclasses
from typing import Literal

from keras import ops

from federated.aggregators.base import StreamingCombiner
from models.backend import Tensor
from training import trees
from training.trees import Tree


@dataclasses.dataclass(frozen=True, kw_only=True)
class Mean(StreamingCombiner):
    """Weighs each client by its number of examples, or all alike.

    Attributes:
        weighting: Whether a client counts by its examples.
    """

    by_rows = True

    weighting: Literal["examples", "uniform"] = "examples"

    def weight(self, examples: Tensor) -> Tensor:
        return examples if self.weighting == "examples" else ops.ones_like(examples)

    def contribute(self, state: Tree, update: Tree, weight: Tensor) -> Tree:
        return trees.scale(update, weight)

    def finish(self, state: Tree, total: Tree, weight: Tensor) -> Tree:
        return trees.scale(total, ops.divide_no_nan(1.0, weight))
