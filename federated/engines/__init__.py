"""An engine runs one round: ours in `compiled`, or that of TensorFlow Federated in `tff`."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple, Protocol

import numpy as np

if TYPE_CHECKING:  # TFF's environment is built without importing TensorFlow.
    from federated.algorithms.base import Rates
    from federated.sampling import Cohort
    from federated.tables.storage import RowWrite
    from training.trees import Tree


class RoundResult(NamedTuple):
    """Holds the state after a round, its metrics, and each client's new memory, if it has one.

    `state` lacks the `writes`, which change rows of its variables once the round has succeeded.
    A round that shared a call with others has its part of that call's time in `seconds`.
    """

    state: "Tree"
    metrics: dict[str, float]
    memories: Mapping[str, np.ndarray]
    writes: "Sequence[RowWrite]" = ()
    seconds: float | None = None


class Ahead(Protocol):
    """Is a run's next round, which was started before it was asked for."""

    def continues(self, state: "Tree", rates: "Rates", round: int) -> bool:
        """Tells whether it is that round, from this very state."""
        ...

    def take(self) -> "tuple[Tree, list[float], float, Ahead | None]":
        """Returns its state, the server's tally, its seconds, and the round after it, if begun."""
        ...


class RoundEngine(Protocol):
    def initialize(self) -> "Tree":
        """Returns the state before round 1, with the model's weights under `weights`."""
        ...

    def next(self, state: "Tree", cohort: "Cohort") -> RoundResult:
        """Runs a round. It changes nothing, so it can be retried."""
        ...
