"""A cohort is dealt to a few threads, each of which carries running sums through its share.

Memory therefore does not grow with the cohort.
"""

import heapq
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from typing import TypeVar

from federated.sampling import Participant
from models import backend

_MAX_THREADS = 16

T = TypeVar("T")


class Threads:
    """Runs work on `count` threads: one a core, and no more than a cohort has clients."""

    def __init__(self, cohort_size: int) -> None:
        self.count = min(_cores(), _MAX_THREADS, cohort_size)
        self._pool = ThreadPoolExecutor(self.count, "fedbeam-clients")

    def close(self) -> None:
        self._pool.shutdown(cancel_futures=True)

    def map(
        self, work: Callable[[Sequence[Participant]], T], participants: Sequence[Participant]
    ) -> list[T]:
        """Returns what `work` makes of each thread's share of the participants."""
        first, *others = deal(participants, self.count)
        futures = [self._pool.submit(work, share) for share in others]
        try:
            results = [work(first)]
        finally:
            wait(futures)  # A retry must not overlap a thread of the failed attempt.
        return results + [future.result() for future in futures]


def deal(participants: Sequence[Participant], count: int) -> list[list[Participant]]:
    """Gives each client, the longest first, to the share that has the fewest steps so far."""
    shares: list[list[Participant]] = [[] for _ in range(count)]
    loads = [(0, number) for number in range(count)]
    for participant in sorted(participants, key=lambda each: -each.steps):
        load, number = loads[0]
        shares[number].append(participant)
        heapq.heapreplace(loads, (load + participant.steps + 1, number))
    return shares


def _cores() -> int:
    if backend.has_gpu():
        return 1
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
