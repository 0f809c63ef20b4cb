"""Decides which clients are read in the background, before a round needs them."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from federated.client_data import ENTRY_BYTES
from federated.config import FederatedConfig
from federated.executors import sharing
from federated.sampling import Cohort, Participant
from federated.simulation import Simulation
from pipeline.prepared.clients import Clients
from training.distribution.devices import Devices

if TYPE_CHECKING:
    from federated.executors.replicas import Replicas

#: Returns those of a cohort's participants that this process trains.
Share = Callable[[Sequence[Participant]], list[Participant]]


def own_share(replicas: "Replicas | None", devices: Devices | None) -> Share | None:
    """Returns None if this process trains them all."""
    if devices is None or (group := devices.group).size == 1:
        return None
    if replicas:
        return lambda everyone: [x for share in replicas.shares(everyone) for x in share]
    return lambda everyone: sharing.share_of(everyone, group)


def pays_to_keep(simulation: Simulation, settings: FederatedConfig, examples: int) -> bool:
    """Says whether a run will need most of its `examples`, and they fit in `cache_mb`."""
    are_most_needed = settings.rounds * settings.clients_per_round >= simulation.population
    size = examples * simulation.data.packing.row_bytes + simulation.population * ENTRY_BYTES
    return are_most_needed and size <= settings.cache_mb * 2**20


class ReadAhead:
    """Prefetches the next cohort as a round begins. All `clients` together have `examples`."""

    def __init__(
        self,
        simulation: Simulation,
        settings: FederatedConfig,
        share: Share | None,
        clients: Clients,
        examples: int,
    ) -> None:
        self._simulation, self._settings = simulation, settings
        self._share = share
        self._clients, self._examples, self._is_first = clients, examples, True

    def __call__(self, cohort: Cohort) -> None:
        simulation, settings, clients = self._simulation, self._settings, cohort.clients
        if self._share:
            # Each reads only its likely share. Stragglers can make that a wrong guess.
            counts = ((client, simulation.batches.count(client)) for client in clients)
            participants = [
                Participant(client, min(n, settings.max_local_steps or n)) for client, n in counts
            ]
            clients = [x.client for x in self._share(participants)]
        elif self._is_first:
            # Most clients will come anyway, and the first round leaves a core idle as it compiles.
            self._is_first = False
            draws = (settings.rounds - cohort.round) * settings.clients_per_round
            are_most_needed = draws >= len(self._clients)
            if are_most_needed and simulation.data.read_all(self._clients, self._examples):
                return
        simulation.data.prefetch(clients)
