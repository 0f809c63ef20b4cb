"""Simulates who finishes when, among clients that train without waiting for each other."""

import heapq
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from federated.sampling import Sampler
from pipeline.errors import InputError


class _Buffer(NamedTuple):
    """Holds each buffered client's `staleness`, when the buffer filled, and how many were late."""

    staleness: dict[int, int]
    time: float
    too_stale: int


class SimulatedClock(Sampler):
    """Keeps `concurrency` clients busy, each for a log-normal time with a median of 1.

    The times depend on the seed alone, so a resume replays them and needs no stored state.
    """

    def __init__(
        self,
        population: int,
        size: int,
        seed: int,
        concurrency: int | None,
        max_staleness: int,
        spread: float,
    ) -> None:
        # A client whose update waits in the buffer does not start again.
        most = population - size + 1
        if concurrency and concurrency > most:
            raise InputError(
                f"federated.algorithm.concurrency: of {population:,} clients, a buffer of {size:,} "
                f"leaves {most:,} free to train. Set it to that or less."
            )
        self._population, self._size, self._seed = population, size, seed
        self._concurrency = concurrency or min(2 * size, most)
        self._max_staleness, self._spread = max_staleness, spread
        self._buffers = enumerate(self._simulate(), 1)
        self._recent: dict[int, _Buffer] = {}

    def __call__(self, round: int) -> np.ndarray:
        return np.array(sorted(self._buffer(round).staleness))

    def staleness(self, round: int, number: int) -> int:
        return self._buffer(round).staleness[number]

    def metrics(self, round: int) -> dict[str, float]:
        staleness, time, too_stale = self._buffer(round)
        mean = sum(staleness.values()) / self._size
        return {"clock": time, "staleness": mean, "stale_clients": too_stale}

    def _buffer(self, round: int) -> _Buffer:
        if round < min(self._recent, default=0):
            self._buffers, self._recent = enumerate(self._simulate(), 1), {}
        while round not in self._recent:
            reached, buffer = next(self._buffers)
            self._recent[reached] = buffer
            self._recent.pop(reached - 3, None)
        return self._recent[round]

    def _simulate(self) -> Iterator[_Buffer]:
        rng = np.random.default_rng([self._seed, 0, 2])
        training: list[tuple[float, int, int]] = []  # When it ends, who, and from which version.
        busy: set[int] = set()
        buffer: dict[int, int] = {}
        now, version, too_stale = 0.0, 0, 0
        while True:
            while len(training) < self._concurrency:
                number = int(rng.integers(self._population))
                if number not in busy and number not in buffer:
                    busy.add(number)
                    ends = now + rng.lognormal(0, self._spread)
                    heapq.heappush(training, (ends, number, version))
            now, number, began = heapq.heappop(training)
            busy.remove(number)
            if version - began > self._max_staleness:
                too_stale += 1
            else:
                buffer[number] = version - began
            if len(buffer) == self._size:
                yield _Buffer(buffer, now, too_stale)
                buffer, version, too_stale = {}, version + 1, 0
