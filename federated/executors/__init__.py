"""An executor runs a client program over a cohort, and alone knows of threads and devices.

`Executors.for_each_client` is the only way in which clients are trained or scored.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple, Protocol, Self

import numpy as np

from federated.client_data import Rows
from federated.programs import ClientProgram
from federated.sampling import Participant
from training.trees import Tree


class LocalPass(NamedTuple):
    """A client takes so many `steps` of one `phase`, going through `windows` as often as it needs.

    Attributes:
        stream: Passes with different streams have independent orders and seeds.
        shuffle: False keeps the stored order, whatever the run's setting is.
        reports: Whether the program's `finish` gives an output after this pass.
        skipped: How many batches it leaves out at first, to go on where another pass ended.
    """

    phase: int
    windows: Iterable[Rows]
    steps: int
    stream: int = 0
    shuffle: bool = True
    reports: bool = False
    skipped: int = 0


class ClientInput(NamedTuple):
    """Holds one client's work.

    Attributes:
        values: The program's `values_like` for this client, end to end.
        extras: Further features, with an entry for each step of all passes.
    """

    participant: Participant
    passes: Sequence[LocalPass]
    values: np.ndarray | None = None
    extras: Mapping[str, np.ndarray] = {}


class CohortInput(NamedTuple):
    """Holds a cohort's work. An executor calls `load` for each share, so none is read twice."""

    round: int
    participants: Sequence[Participant]
    load: Callable[[Sequence[Participant]], Iterable[ClientInput]]

    @classmethod
    def of(cls, round: int, clients: Iterable[ClientInput]) -> Self:
        """Makes a cohort of clients that are loaded already."""
        loaded = {client.participant: client for client in clients}
        return cls(round, list(loaded), lambda share: map(loaded.__getitem__, share))


#: The own outputs of each client by its id, one for each pass that reports.
OwnOutputs = dict[str, list[dict[str, np.ndarray]]]


class CohortOutput(NamedTuple):
    """Holds `partial_sums` of the clients' `summed` outputs, and their `own` in no order."""

    partial_sums: list[Tree]
    own: OwnOutputs


class Executor(Protocol):
    def takes(self, program: ClientProgram) -> bool: ...

    def compile(
        self, program: ClientProgram, shared: Tree
    ) -> Callable[[Tree, CohortInput], CohortOutput]:
        """Returns a function that runs `program` with shared inputs like these."""


class Executors:
    """Gives each program to the first of its executors that takes it, and compiles it once."""

    def __init__(self, *executors: Executor) -> None:
        self._executors = executors
        self._compiled: dict[ClientProgram, Callable[[Tree, CohortInput], CohortOutput]] = {}

    def for_each_client(
        self, program: ClientProgram, shared: Tree, cohort: CohortInput
    ) -> CohortOutput:
        if program not in self._compiled:
            executor = next(each for each in self._executors if each.takes(program))
            self._compiled[program] = executor.compile(program, shared)
        return self._compiled[program](shared, cohort)
