"""Ends a private chain with a clip, and a noised sum over a fixed denominator."""

import dataclasses
from collections.abc import Callable, Sequence

import numpy as np
from keras import ops

from federated.aggregators.base import Passed, Stage, StreamingCombiner
from federated.aggregators.chain import COMBINER, Chain
from federated.aggregators.clipping import Clipping
from federated.privacy.audit import Audit
from federated.privacy.mechanism import Mechanism
from models.backend import Tensor
from pipeline.errors import InputError
from training import trees
from training.trees import Tree

_EXCESS = 100.0


@dataclasses.dataclass(frozen=True, kw_only=True)
class PrivateClipping(Clipping):
    """Adapts its bound by a noised count only, as in Andrew et al. 2021, arXiv:1905.03871."""

    denominator: int

    def apply(self, state: Tree, memory: Tree, update: Tree, seed: Tensor) -> Passed:
        # No scaling bounds a NaN. One from an earlier stage would tell that its client took part.
        finite = ops.isfinite(trees.norm(update))
        update = trees.map_leaves(lambda x: ops.where(finite, x, ops.zeros([], x.dtype)), update)
        return super().apply(state, memory, update, seed)

    def share_below(self, state: Tree, clipped: Tensor, clients: Tensor) -> Tensor:
        # Each client adds a half or takes one away, so the number of clients stays hidden too.
        return 0.5 + (clients / 2 - clipped + state["noise"]) / self.denominator


@dataclasses.dataclass(frozen=True)
class NoisedMean(StreamingCombiner):
    """Takes a noised mean in which clients weigh alike, and an absent or diverged one is zero."""

    needs_no_clients = True

    denominator: int

    def weight(self, examples: Tensor) -> Tensor:
        # Only an update's plain numbers are weighed by this. They pass no clip, so none may count.
        return ops.zeros_like(examples)

    def contribute(self, state: Tree, update: Tree, weight: Tensor) -> Tree:
        return update

    def finish(self, state: Tree, total: Tree, weight: Tensor) -> Tree:
        noise = trees.unravel(total, state["clip"] * state["noise"])
        if "canaries" in state:
            total = trees.add(total, trees.unravel(total, state["canaries"]))
        return trees.scale(trees.add(total, noise), 1 / self.denominator)


class PrivateChain(Chain):
    """Clips after all other stages, so that nothing they do can widen a client's influence.

    Args:
        noise: For a round and a number of entries, the noise on the sum if the clip were 1, and
            the noise on the count of unclipped updates.
        audited: The mechanism that samples canaries, if there are to be any.

    Attributes:
        audit: Holds those, once the chain is initialized.
    """

    audit: Audit | None = None

    def __init__(
        self,
        stages: Sequence[Stage],
        clipping: PrivateClipping,
        noise: Callable[[int, int], tuple[np.ndarray, float]],
        audited: Mechanism | None = None,
    ) -> None:
        super().__init__([*stages, clipping], NoisedMean(clipping.denominator))
        self._clipping, self._key, self._noise = clipping, str(len(stages)), noise
        self._entries, self._audited = 0, audited

    def initialize(self, update: Tree, cohort_size: int) -> Tree:
        state, self._entries = super().initialize(update, cohort_size), trees.size(update)
        if any(part for key, part in state.items() if key != self._key):
            raise InputError(
                "federated.aggregator: a stage that adapts to the updates would leak them, which "
                "voids federated.privacy. Give it a fixed norm, or use privacy.clip: adaptive."
            )
        if self._audited and not self.audit:
            self.audit = Audit(self._audited, self._entries)
        return state

    @property
    def needs_host(self) -> bool:
        return self._audited is not None

    def with_drawn(self, state: Tree, drawn: Tree) -> Tree:
        given = super().with_drawn(state, drawn)
        return given | {COMBINER: given[COMBINER] | {"clip": self._bound(state)}}

    def _bound(self, state: Tree) -> Tensor:
        return self._clipping.bound(state[self._key])

    def draw(self, state: Tree, round: int) -> Tree:
        on_sum, on_count = self._noise(round, self._entries)
        drawn: Tree = {"noise": on_sum}
        if self.audit:
            clip = drawn["clip"] = self._bound(state)
            # Canaries send too much, so that a wrong rule for clipping would show as well.
            sent = {"length": ops.reshape(_EXCESS * clip, [1])}
            passed = self._clipping.apply(state[self._key], {}, sent, ops.zeros([2], "int32"))
            present, drawn["directions"] = self.audit.draw(round)
            drawn["canaries"] = present * float(passed.update["length"][0])
        return {self._key: {"noise": np.float32(on_count)}, COMBINER: drawn}

    def observe(self, drawn: Tree, sums: Tree, aggregate: Tree) -> Tree:
        if not self.audit:
            return {}
        real, own = sums["total"], drawn[COMBINER]
        noised = trees.scale(trees.select(aggregate, list(real)), float(self._clipping.denominator))
        residual = trees.scale(trees.subtract(noised, real), 1 / own["clip"])
        return self.audit.observe(own["directions"], residual)
