"""A simulation is what the executors of one process have to work with."""

import dataclasses
from collections.abc import Callable, Sequence

from federated.client_data import ClientData
from federated.executors.threads import Threads
from federated.local_batches import LocalBatches


@dataclasses.dataclass(frozen=True)
class Simulation:
    """Describes `population` clients, of which about `cohort_size` work at a time.

    Attributes:
        client_sizes: Returns the examples of some clients, if those are known.
        cohort_varies: Whether each client takes part by a coin of its own.
        parallel_clients: How many a device is to train side by side, if the user has said so.
    """

    data: ClientData
    batches: LocalBatches
    threads: Threads
    population: int
    cohort_size: int
    mean_examples: float
    xla: bool
    client_sizes: Callable[[], Sequence[int]] = list
    cohort_varies: bool = False
    parallel_clients: int | None = None
