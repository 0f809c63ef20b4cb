"""A simulation is what the executors of one process have to work with."""

import dataclasses

from federated.client_data import ClientData
from federated.executors.threads import Threads
from federated.local_batches import LocalBatches


@dataclasses.dataclass(frozen=True)
class Simulation:
    """Describes `population` clients, of which about `cohort_size` work at a time."""

    data: ClientData
    batches: LocalBatches
    threads: Threads
    population: int
    cohort_size: int
    mean_examples: float
    xla: bool
