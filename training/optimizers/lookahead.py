"""Implements Lookahead: Zhang et al. 2019, "k steps forward, 1 step back", arXiv:1907.08610."""

from typing import Annotated

import pydantic
from keras import ops

from models.backend import Tensor
from pipeline import schema
from training import trees
from training.trees import Tree


class Lookahead(schema.Section):
    """After `every` steps, slow weights go a `share` of the way to the fast, which rejoin them.

    Attributes:
        every: Steps between two moves of the slow weights.
        share: How much of the way to the current weights they go.
    """

    every: schema.Count = 5
    share: Annotated[schema.Positive, pydantic.Field(le=1)] = 0.5

    def apply(self, slow: Tree, fast: Tree, step: Tensor) -> tuple[Tree, Tree]:
        """Returns the slow and the fast weights at the end of `step`, which counts from 1."""
        met = trees.add(slow, trees.scale(trees.subtract(fast, slow), self.share))
        is_due = ops.equal(step % self.every, 0)
        return trees.where(is_due, met, slow), trees.where(is_due, met, fast)
