"""Divides a client's held-out examples into a support set to train on and a query set to score."""

import dataclasses
from collections.abc import Iterable, Iterator

import numpy as np

from federated.client_data import Rows
from pipeline.prepared.clients import Client


def support_size(client: Client, share: float) -> int:
    """Rounds `share` down, so that the query set is not empty."""
    return int(share * client.examples)


def is_support(client: Client, share: float, seed: int) -> np.ndarray:
    """Tells for each of a client's examples, in stored order, whether it is in the support set."""
    rng = np.random.default_rng([seed, 0, client.key, 0])
    return rng.permutation(client.examples) < support_size(client, share)


def divide(
    client: Client, windows: Iterable[Rows], share: float, seed: int
) -> tuple[Iterable[Rows], Iterable[Rows]]:
    """Returns the support and the query set."""
    mask = is_support(client, share, seed)
    return Selection(windows, mask), Selection(windows, ~mask)


@dataclasses.dataclass(frozen=True)
class Selection:
    """Gives the rows that `mask` marks, a window at a time, so a client need not fit in memory."""

    windows: Iterable[Rows]
    mask: np.ndarray

    def __iter__(self) -> Iterator[Rows]:
        start = 0
        for rows in self.windows:
            wanted = self.mask[start : start + len(rows[0])]
            if wanted.any():
                yield [matrix[wanted] for matrix in rows]
            start += len(wanted)
