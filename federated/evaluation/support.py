"""Divides a client's held-out examples into a support set to train on and a query set to score."""

import dataclasses
from collections.abc import Iterable, Iterator

import numpy as np

from federated.client_data import Rows
from pipeline.prepared.clients import Client


def divide(
    client: Client, windows: Iterable[Rows], share: float, seed: int
) -> tuple[Iterable[Rows], Iterable[Rows]]:
    """Returns the support and the query set. `share` is rounded down, so the query is not empty."""
    return _Part(client, windows, share, seed, True), _Part(client, windows, share, seed, False)


@dataclasses.dataclass(frozen=True)
class _Part:
    """Draws the same rows on each pass, a window at a time, so a client need not fit in memory."""

    client: Client
    windows: Iterable[Rows]
    share: float
    seed: int
    is_support: bool

    def __iter__(self) -> Iterator[Rows]:
        rng, start = np.random.default_rng([self.seed, 0, self.client.key, 0]), 0
        for rows in self.windows:
            end = start + len(rows[0])
            count = int(self.share * end) - int(self.share * start)
            wanted = (rng.permutation(end - start) < count) == self.is_support
            if wanted.any():
                yield [matrix[wanted] for matrix in rows]
            start = end
