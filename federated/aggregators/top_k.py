"""Sends only an update's largest entries, and adds the rest to the client's next update.

Stich et al. 2018, "Sparsified SGD with Memory", arXiv:1809.07599.
"""

import dataclasses
from typing import Annotated

import pydantic
import tensorflow as tf

from federated.aggregators.base import Passed, Stage, Wire
from pipeline.schema import Positive
from training import trees
from training.trees import Tree


@dataclasses.dataclass(frozen=True, kw_only=True)
class TopK(Stage):
    share: Annotated[Positive, pydantic.Field(le=1)] = 0.01
    error_feedback: bool = True

    def initial_memory(self, update: Tree) -> Tree:
        return {"unsent": tf.zeros([trees.size(update)])} if self.error_feedback else {}

    def apply(self, state: Tree, memory: Tree, update: Tree, seed: tf.Tensor) -> Passed:
        wanted = trees.ravel(update) + memory.get("unsent", 0.0)
        places = tf.math.top_k(tf.abs(wanted), self._kept(wanted.shape[0]), sorted=False).indices
        sent = tf.scatter_nd(places[:, None], tf.gather(wanted, places), wanted.shape)
        unsent = {"unsent": wanted - sent} if self.error_feedback else {}
        return Passed(trees.unravel(update, sent), unsent, {})

    def wire(self, wire: Wire) -> Wire:
        kept = self._kept(wire.values)
        # The places go as a list of numbers or as a bit for each entry, whichever is shorter.
        places = min(kept * (wire.values - 1).bit_length(), wire.values)
        return wire._replace(values=kept, extra_bits=wire.extra_bits + places)

    def _kept(self, values: int) -> int:
        return max(round(self.share * values), 1)
