"""Chains the stages and the combiner into one aggregator."""

from collections.abc import Sequence
from typing import Any, Self

import keras

from federated import columns
from federated.aggregators.base import Aggregator, CohortCombiner, Combiner, Passed, Stage, Wire
from federated.aggregators.mean import Mean
from models import backend
from models.backend import Tensor
from pipeline.errors import InputError
from training import trees
from training.trees import Tree

COMBINER = "combiner"


class Chain:
    """Runs stages and a combiner. States, memories and tallies have an entry for each stage."""

    def __init__(self, stages: Sequence[Stage], combiner: Combiner) -> None:
        self.stages, self.combiner = stages, combiner

    @classmethod
    def of(cls, parts: Sequence[Aggregator]) -> Self:
        """Builds the chain of `federated.aggregator`. Without a combiner it ends in the mean."""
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
        if isinstance(self.combiner, CohortCombiner):
            _check_combined(self.combiner, trees.size(update))
        return {key: part.initialize(update, cohort_size) for key, part in self._parts.items()}

    def initial_memory(self, update: Tree) -> Tree:
        return {key: stage.initial_memory(update) for key, stage in self._stages.items()}

    def draw(self, state: Tree, round: int) -> Tree:
        """Returns values from outside the compiled round, which `finish` finds in its state."""
        return {}

    @property
    def needs_host(self) -> bool:
        """Says whether `draw` reads the state, so that it must wait for the round before."""
        return False

    def with_drawn(self, state: Tree, drawn: Tree) -> Tree:
        return {key: part | drawn.get(key, {}) for key, part in state.items()}

    def bytes_up(self, wires: Sequence[Wire]) -> int:
        """Returns an update's size in bytes. Each part, such as `delta`, is packed by itself."""
        for aggregator in self._parts.values():
            wires = [aggregator.wire(wire) for wire in wires]
        return sum(wire.bytes for wire in wires)

    def apply(self, state: Tree, memory: Tree, update: Tree, seed: Tensor) -> Passed:
        memories, tallies = {}, {}
        for key, stage in self._stages.items():
            own_seed = backend.fold_in(seed, -1 - int(key))
            passed = stage.apply(state[key], memory[key], update, own_seed)
            _check_passed(stage, passed, update, memory[key])
            update, memories[key], tallies[key] = passed
        return Passed(update, memories, tallies)

    def observe(self, drawn: Tree, sums: Tree, aggregate: Tree) -> Tree:
        """Returns any metrics that hold a round's `sums` against what came of them."""
        return {}

    def finish_stages(
        self, state: Tree, drawn: Tree, tallies: Tree, clients: Tensor
    ) -> tuple[Tree, Tree]:
        """Returns the next state, and the stages' metrics, each under its stage's place."""
        following, given = dict(state), self.with_drawn(state, drawn)
        metrics: Tree = {}
        for key, stage in self._stages.items():
            new, own = stage.finish(given[key], tallies[key], clients)
            following[key] = trees.select(new, list(state[key]))
            metrics |= {columns.of_stage(key, name): value for name, value in own.items()}
        return following, metrics

    @property
    def _stages(self) -> dict[str, Stage]:
        return {str(place): stage for place, stage in enumerate(self.stages)}

    @property
    def _parts(self) -> dict[str, Aggregator]:
        return {**self._stages, COMBINER: self.combiner}


def cohort_like(entries: int) -> tuple[Any, Any]:
    """Returns the shapes of what a cohort combiner gets: any number of updates and weights."""
    return keras.KerasTensor((None, entries)), keras.KerasTensor((None,))


def _check_passed(stage: Stage, passed: Any, update: Tree, memory: Tree) -> None:
    """A user's slip would otherwise surface deep in the engine, far from their file."""
    if not (isinstance(passed, Passed) and _shapes(passed[:2]) == _shapes((update, memory))):
        raise InputError(
            f"federated.aggregator: {type(stage).__name__}.apply must return Passed(update, "
            "memory, tallies), with an update and a memory of the shapes that it was given."
        )


def _check_combined(combiner: CohortCombiner, entries: int) -> None:
    result = backend.eval_shape(combiner.combine, *cohort_like(entries))
    is_vector = list(getattr(result, "shape", ())) in ([entries], [None])
    if not (is_vector and result.dtype == "float32"):
        raise InputError(
            f"federated.aggregator: {type(combiner).__name__}.combine must return one float32 "
            "vector, as long as a row of the updates. Reduce over axis 0."
        )


def _shapes(tree: Any) -> Any:
    return trees.map_leaves(lambda leaf: tuple(getattr(leaf, "shape", ())), tree)
