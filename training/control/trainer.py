"""States what the controller asks of a trainer."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Protocol

from training import trees
from training.control.guard import RowGuard
from training.runs import writers
from training.runs.checkpoints import Attachment


class Secret(Protocol):
    key: bytes


class Due(NamedTuple):
    """Holds the arguments of a trainer's next `advance`."""

    trainer: "Trainer"
    state: trees.Tree
    start: int
    stop: int


class Trainer:
    """Advances a state: a tree of tensors, with the model's weights under `weights`."""

    #: What checkpoints hold beside the state.
    attachment: Attachment | None = None
    #: Finds the failures that neither the loss nor the weights show.
    guard: RowGuard | None = None
    #: What a run keeps apart from its checkpoints. A new run has a new one; a resume gets the old.
    secret: Secret | None = None
    #: Whether its learning rates are inputs of what it compiles, so that `restart` may change them.
    takes_rates = True

    def restart(self, rates: Mapping[str, float]) -> None:
        """Gets ready for another run, with these learning rates by the key of their optimizer."""
        raise NotImplementedError

    def most_trials(self) -> int:
        """Returns how many trials it should advance in one program. With 1, it has no twins."""
        return 1

    def twin(self, rates: Mapping[str, float]) -> "Trainer":
        """Returns the trainer of a trial with these rates, which shares this one's programs."""
        raise NotImplementedError

    def begin_together(self, due: Sequence[Due], width: int) -> None:
        """Begins the same row for several twins, in a program that holds `width` trials.

        Each one's `advance` then gives its own part of the result.
        """
        raise NotImplementedError

    def initialize(self) -> trees.Tree:
        """Returns the first state, with the weights that the task's model has at this moment."""
        raise NotImplementedError

    def restored(self, state: trees.Tree) -> None:
        """Hears of the state that a run resumes from. Raises InputError if it must not go on."""

    def advance(self, state: trees.Tree, start: int, stop: int) -> tuple[trees.Tree, writers.Row]:
        """Returns the state after steps or rounds `start` + 1 to `stop`, and their metrics.

        Where one call did the work of several rows, each has its share of the time as `seconds`.
        """
        raise NotImplementedError

    def evaluated(self, state: trees.Tree, row: writers.Row) -> trees.Tree:
        """Returns the state to go on from, once it has been scored in `row`."""
        return state

    def is_terminated(self) -> bool:
        """Tells whether another of its processes has had a SIGTERM. It is asked after every row."""
        return False

    def scores(self, done: int) -> writers.Row:
        """Returns the metrics that cost too much for every row, and so come with evaluations."""
        return {}

    def result(self, rows: Sequence[writers.Row]) -> dict[str, Any]:
        """Returns the trainer's own entries of `result.json`, given all of its metrics."""
        return {}
