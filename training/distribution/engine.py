"""States the interface of an engine, which runs central steps on the devices of a back end."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Protocol

from pipeline.preprocess import Batch
from training.distribution.feed import Piece, Reading
from training.trees import Tree


class TrialEngine(Protocol):
    """Advances several states on the same batches, in one program."""

    @property
    def most(self) -> int:
        """Says how many are worth it."""

    def run(
        self, states: Sequence[Tree], pieces: Iterable[Piece]
    ) -> list[tuple[Tree, list[float]]]:
        """Returns each state after a step on every batch, with the summed loss of each."""


class Engine(Protocol):
    """Keeps a state on its devices, and advances it there."""

    #: How many devices compute gradients, in all processes together.
    devices: int
    #: Takes the same superbatches, if the back end can run trials side by side.
    trials: TrialEngine | None

    def superbatch_steps(self, most: int) -> int:
        """Returns how many batches it wants in a superbatch."""

    def superbatches(self, reading: Reading) -> Iterator[Any]:
        """Yields the train split's superbatches without end, in the form that `run` takes."""

    def load(self, state: Tree) -> None: ...

    def read(self) -> Tree:
        """Returns the state. The tables that go by rows are the engine's, and go on changing."""

    def run(self, pieces: Iterable[Piece]) -> list[float]:
        """Takes a step on every batch. Returns the summed loss of each."""

    def on_each(self, function: Callable[[Tree, Batch], Any], batch: Batch) -> dict[str, Any]:
        """Returns `function` of the state and `batch` on each device that this process drives."""
