"""Aggregators one after the other, as one."""

from collections.abc import Sequence
from typing import Self

import tensorflow as tf

from federated.aggregators.base import Aggregator, Combiner, Passed, Stage, Wire
from federated.aggregators.mean import Mean
from pipeline.errors import InputError
from training import gradients, trees
from training.trees import Tree

COMBINER = "combiner"


class Chain:
    """States, memories and tallies are trees with an entry for each stage, by its place."""

    def __init__(self, stages: Sequence[Stage], combiner: Combiner) -> None:
        self.stages, self.combiner = stages, combiner

    @classmethod
    def of(cls, parts: Sequence[Aggregator]) -> Self:
        """The chain of `federated.aggregator`. Without a combiner it ends in the mean."""
        *before, last = parts if isinstance(parts[-1], Combiner) else (*parts, Mean())
        stages = [part for part in before if isinstance(part, Stage)]
        if len(stages) < len(before):
            raise InputError(
                "federated.aggregator: only the last entry may combine the updates, as mean and "
                "median do. Put stages such as clipping before it."
            )
        assert isinstance(last, Combiner)
        return cls(stages, last)

    def initialize(self, update: Tree, cohort_size: int) -> Tree:
        return {key: part.initialize(update, cohort_size) for key, part in self._parts.items()}

    def initial_memory(self, update: Tree) -> Tree:
        return {key: stage.initial_memory(update) for key, stage in self._stages.items()}

    def draw(self, state: Tree, round: int) -> Tree:
        """Values from outside the compiled round, which its finish finds in each part's state."""
        return {}

    @staticmethod
    def with_drawn(state: Tree, drawn: Tree) -> Tree:
        return {key: part | drawn.get(key, {}) for key, part in state.items()}

    def bytes_up(self, update: Tree) -> int:
        wire = Wire(len(tf.nest.flatten(update)), trees.size(update), trees.size(update))
        for part in self._parts.values():
            wire = part.wire(wire)
        return wire.bytes

    def apply(self, state: Tree, memory: Tree, update: Tree, seed: tf.Tensor) -> Passed:
        memories, tallies = {}, {}
        for key, stage in self._stages.items():
            own_seed = gradients.step_seed(seed, -1 - int(key))
            passed = stage.apply(state[key], memory[key], update, own_seed)
            update, memories[key], tallies[key] = passed
        return Passed(update, memories, tallies)

    def finish_stages(
        self, state: Tree, drawn: Tree, tallies: Tree, clients: tf.Tensor
    ) -> tuple[Tree, Tree]:
        """The next state, and the stages' metrics."""
        following, given, metrics = dict(state), self.with_drawn(state, drawn), {}
        for key, stage in self._stages.items():
            new, own = stage.finish(given[key], tallies[key], clients)
            following[key] = trees.select(new, list(state[key]))
            metrics |= own
        return following, metrics

    @property
    def _stages(self) -> dict[str, Stage]:
        return {str(place): stage for place, stage in enumerate(self.stages)}

    @property
    def _parts(self) -> dict[str, Aggregator]:
        return {**self._stages, COMBINER: self.combiner}
