"""The three kinds of aggregator. Their methods are pure functions, which an engine compiles."""

from typing import ClassVar, NamedTuple

from keras import ops

from models.backend import Tensor
from training.trees import Tree


class Wire(NamedTuple):
    """How one part of an update, of so many `tensors` and `entries`, goes: `values` of `bits`."""

    tensors: int
    entries: int
    values: int
    bits: int = 32
    extra_bits: int = 0

    @property
    def bytes(self) -> int:
        return -(-(self.values * self.bits + self.extra_bits) // 8)


class Passed(NamedTuple):
    """An update after a stage, the client's next `memory`, and `tallies` to sum over the cohort."""

    update: Tree
    memory: Tree
    tallies: dict[str, Tensor]


class Aggregator:
    #: Whether rows of zeros may be left out of an update: they stay zeros, sway no other entry,
    #: and have no state. A subclass must say so anew.
    by_rows: ClassVar[bool] = False

    def initialize(self, update: Tree, cohort_size: int) -> Tree:
        """The server's state between rounds. Raises InputError if the cohort's size cannot work."""
        return {}

    def wire(self, wire: Wire) -> Wire:
        return wire


class Stage(Aggregator):
    """Changes each update on its way from the client.

    It sees every part of the update, such as SCAFFOLD's `control` beside `delta`: a part that went
    around a bound would be a faulty client's way into the model.
    """

    def initial_memory(self, update: Tree) -> Tree:
        """What a client keeps for this stage between its rounds, as float32 tensors."""
        return {}

    def apply(self, state: Tree, memory: Tree, update: Tree, seed: Tensor) -> Passed:
        raise NotImplementedError

    def finish(self, state: Tree, tallies: Tree, clients: Tensor) -> tuple[Tree, Tree]:
        """The next state, and the round's metrics by name."""
        return state, tallies


class Combiner(Aggregator):
    """Makes one update of many."""

    #: Whether it gives an aggregate even for a round in which no client sent an update.
    needs_no_clients = False

    def weight(self, examples: Tensor) -> Tensor:
        """How much a client with so many examples counts."""
        return ops.ones_like(examples)


class StreamingCombiner(Combiner):
    """Needs only a sum, which an engine takes in any grouping. Memory is flat in the cohort."""

    def contribute(self, state: Tree, update: Tree, weight: Tensor) -> Tree:
        raise NotImplementedError

    def finish(self, state: Tree, total: Tree, weight: Tensor) -> Tree:
        """The aggregate, from the sums of the contributions and of the weights."""
        raise NotImplementedError


class CohortCombiner(Combiner):
    """Needs all of a round's updates at once."""

    def combine(self, updates: Tensor, weights: Tensor) -> Tensor:
        """The aggregate of a matrix with a row for each client, of which there is at least one."""
        raise NotImplementedError
