"""Decides which clients are read in the background, before a round needs them."""

from typing import TYPE_CHECKING

from federated.config import FederatedConfig
from federated.sampling import Cohort, Participant
from federated.simulation import Simulation
from pipeline.prepared.clients import Clients

if TYPE_CHECKING:
    from federated.executors.replicas import Replicas


class ReadAhead:
    """Prefetches the next cohort as a round begins. All `clients` together have `examples`."""

    def __init__(
        self,
        simulation: Simulation,
        settings: FederatedConfig,
        replicas: "Replicas | None",
        clients: Clients,
        examples: int,
    ) -> None:
        self._simulation, self._settings = simulation, settings
        self._workers = replicas if replicas and replicas.group.size > 1 else None
        self._clients, self._examples, self._is_first = clients, examples, True

    def __call__(self, cohort: Cohort) -> None:
        simulation, settings, clients = self._simulation, self._settings, cohort.clients
        if self._workers:
            # Each reads only its likely share. Stragglers can make that a wrong guess.
            counts = ((client, simulation.batches.count(client)) for client in clients)
            participants = [
                Participant(client, min(n, settings.max_local_steps or n)) for client, n in counts
            ]
            clients = [x.client for share in self._workers.shares(participants) for x in share]
        elif self._is_first:
            # Most clients will come anyway, and the first round leaves a core idle as it compiles.
            self._is_first = False
            draws = (settings.rounds - cohort.round) * settings.clients_per_round
            are_most_needed = draws >= len(self._clients)
            if are_most_needed and simulation.data.read_all(self._clients, self._examples):
                return
        simulation.data.prefetch(clients)
