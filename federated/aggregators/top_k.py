"""Sends only an update's largest entries, and adds the rest to the client's next update.

Stich et al. 2018, "Sparsified SGD with Memory", arXiv:1809.07599.
"""

import dataclasses
from typing import Annotated

import pydantic
from keras import ops

from federated.aggregators.base import Passed, Stage, Wire
from models import backend
from models.backend import Tensor
from pipeline.schema import Positive
from training import trees
from training.trees import Tree


@dataclasses.dataclass(frozen=True, kw_only=True)
class TopK(Stage):
    """Picks entries within each part of an update, as one part's scale would crowd out the rest.

    Attributes:
        share: The share of the entries that is sent.
        error_feedback: Adds the rest to the client's next update.
    """

    share: Annotated[Positive, pydantic.Field(le=1)] = 0.01
    error_feedback: bool = True

    def initial_memory(self, update: Tree) -> Tree:
        return trees.zeros_like(update) if self.error_feedback else {}

    def apply(self, state: Tree, memory: Tree, update: Tree, seed: Tensor) -> Passed:
        wanted = trees.add(update, memory) if self.error_feedback else update
        sent = {key: self._largest(part) for key, part in wanted.items()}
        return Passed(sent, trees.subtract(wanted, sent) if self.error_feedback else {}, {})

    def wire(self, wire: Wire) -> Wire:
        if self.error_feedback:  # What it adds undoes any shorter form that came before.
            wire = Wire(wire.tensors, wire.entries, wire.entries)
        kept = min(self._kept(wire.entries), wire.values)
        # The places go as a list of numbers or as a bit for each entry, whichever is shorter.
        places = min(kept * (wire.values - 1).bit_length(), wire.values)
        return wire._replace(values=kept, extra_bits=wire.extra_bits + places)

    def _largest(self, part: Tree) -> Tree:
        if not (entries := trees.size(part)):
            return part
        values = trees.ravel(part)
        places = ops.top_k(ops.abs(values), self._kept(entries), sorted=False)[1]
        sent = ops.scatter(places[:, None], backend.gather(values, places), [entries])
        return trees.unravel(part, sent)

    def _kept(self, entries: int) -> int:
        return max(round(self.share * entries), 1)
