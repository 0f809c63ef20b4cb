"""Defines the three kinds of aggregator. Their methods are pure, and an engine compiles them."""

from typing import ClassVar, NamedTuple

from keras import ops

from models.backend import Tensor
from training.trees import Tree


class Wire(NamedTuple):
    """Describes how one part of an update is sent: its `entries` go as `values` of `bits` each."""

    tensors: int
    entries: int
    values: int
    bits: int = 32
    extra_bits: int = 0

    @property
    def bytes(self) -> int:
        return -(-(self.values * self.bits + self.extra_bits) // 8)


class Passed(NamedTuple):
    """Holds an update after a stage, the client's next `memory`, and `tallies` to sum up."""

    update: Tree
    memory: Tree
    tallies: dict[str, Tensor]


class Aggregator:
    #: Whether rows of zeros may be left out of an update: they stay zeros, sway no other entry,
    #: and have no state. A subclass must say so anew.
    by_rows: ClassVar[bool] = False

    def initialize(self, update: Tree, cohort_size: int) -> Tree:
        """Returns the server's first state. Raises InputError if the cohort's size cannot work."""
        return {}

    def wire(self, wire: Wire) -> Wire:
        return wire


class Stage(Aggregator):
    """Changes each update on its way from the client.

    It sees every part of the update, such as SCAFFOLD's `control` beside `delta`: a part that went
    around a bound would be a faulty client's way into the model.
    """

    def initial_memory(self, update: Tree) -> Tree:
        """Returns what a client keeps for this stage between its rounds, as float32 tensors."""
        return {}

    def apply(self, state: Tree, memory: Tree, update: Tree, seed: Tensor) -> Passed:
        raise NotImplementedError

    def finish(self, state: Tree, tallies: Tree, clients: Tensor) -> tuple[Tree, Tree]:
        """Returns the next state, and the round's metrics by name."""
        return state, tallies


class Combiner(Aggregator):
    """Combines the clients' updates into one."""

    #: Whether it gives an aggregate even for a round in which no client sent an update.
    needs_no_clients = False

    def weight(self, examples: Tensor) -> Tensor:
        """Returns how much a client with so many examples counts."""
        return ops.ones_like(examples)


class StreamingCombiner(Combiner):
    """Combines updates by a sum, in any grouping, so memory does not grow with the cohort."""

    def contribute(self, state: Tree, update: Tree, weight: Tensor) -> Tree:
        raise NotImplementedError

    def finish(self, state: Tree, total: Tree, weight: Tensor) -> Tree:
        """Returns the aggregate, from the sums of the contributions and of the weights."""
        raise NotImplementedError


class CohortCombiner(Combiner):
    """Combines all of a round's updates at once."""

    def combine(self, updates: Tensor, weights: Tensor) -> Tensor:
        """Returns the aggregate of a matrix that has a row for each client, and at least one."""
        raise NotImplementedError
