"""Turns the sampled clients into those that send an update, after dropout and stragglers."""

import dataclasses
import functools
from collections.abc import Callable

import numpy as np

from federated import columns
from federated.config import FederatedConfig
from federated.local_batches import LocalBatches
from federated.sampling import Cohort, Participant, Sampler
from pipeline.prepared.clients import Client, Clients

_REMEMBERED = 4096
_RECENT_ROUNDS, _RECENT_CLIENTS = 64, 1 << 15


@dataclasses.dataclass(frozen=True)
class Cohorts:
    """Gives the cohort of any round, at a cost that does not grow with the population."""

    clients: Clients
    sampler: Sampler
    batches: LocalBatches
    settings: FederatedConfig

    def __call__(self, round: int) -> Cohort:
        settings, numbers = self.settings, self.sampler(round).tolist()
        own = {columns.of_sampler(name): x for name, x in self.sampler.metrics(round).items()}
        if self._is_plain:  # A fast round shows every microsecond that is spent on a client.
            return Cohort(round, list(map(self._usual, numbers)), own)
        counts = dict.fromkeys(("dropped", "straggling", "empty", "faulty"), 0)
        participants = []
        has_draws, has_faults = settings.dropout or settings.stragglers, settings.faults
        for number in numbers:
            client, steps, *_ = self._usual(number)
            if has_draws:
                dropout, lateness, part = self._draws(round, client)
                if dropout < settings.dropout:
                    counts["dropped"] += 1
                    continue
                if lateness < settings.stragglers:
                    counts["straggling"] += 1
                    steps = int(part * steps)
            if not steps:
                counts["empty"] += 1
                continue
            if faulty := bool(has_faults and self.is_faulty(number)):
                counts["faulty"] += 1
            staleness = self.sampler.staleness(round, number)
            participants.append(Participant(client, steps, staleness, faulty))
        shown = {
            "dropped": settings.dropout,
            "straggling": settings.stragglers,
            "empty": settings.stragglers,
            "faulty": settings.faults,
        }
        metrics = {f"{name}_clients": count for name, count in counts.items() if shown[name]}
        return Cohort(round, participants, {**metrics, **own})

    @functools.cached_property
    def recent(self) -> "functools._lru_cache_wrapper[Cohort]":
        """Gives the same cohorts, and keeps those of as many rounds as may run ahead."""
        count = min(_RECENT_ROUNDS, 2 + _RECENT_CLIENTS // self.settings.clients_per_round)
        return functools.lru_cache(count)(self)

    @functools.cached_property
    def _is_plain(self) -> bool:
        """Tells whether each sampled client takes its usual part."""
        settings, is_fresh = self.settings, type(self.sampler).staleness is Sampler.staleness
        return is_fresh and not (settings.dropout or settings.stragglers or settings.faults)

    @functools.cached_property
    def _usual(self) -> Callable[[int], Participant]:
        """Gives a client's part in a round in which nothing befalls it."""

        @functools.lru_cache(_REMEMBERED)
        def usual(number: int) -> Participant:
            steps = self.batches.count(client := self.clients[number])
            return Participant(client, min(steps, self.settings.max_local_steps or steps))

        return usual

    def _draws(self, round: int, client: Client) -> list[float]:
        """Draws for each client alone: under privacy, no client may change another's fate."""
        return np.random.default_rng([self.batches.seed, round, client.key, 0]).random(3).tolist()

    def is_faulty(self, number: int) -> bool:
        """Tells whether a client is faulty. Numbers follow a hash, so a range is a random set."""
        if not self.settings.faults:
            return False
        population = len(self.clients)
        first = self.batches.seed * 0x9E3779B97F4A7C15 % 2**64 * population >> 64
        return (number - first) % population < round(self.settings.faults.share * population)
