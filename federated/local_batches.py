"""Plans a client's local batches, which depend on (seed, round, client) alone."""

import dataclasses
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from federated.client_data import Rows
from pipeline.prepared.clients import Client


class BatchRun(NamedTuple):
    """Holds each batch's `picks` among `rows`, and the `counts` of those that are real."""

    rows: Rows
    picks: np.ndarray
    counts: np.ndarray


@dataclasses.dataclass(frozen=True)
class LocalBatches:
    seed: int
    batch_size: int
    epochs: int
    shuffle: bool

    def per_epoch(self, client: Client) -> int:
        return -(-client.examples // self.batch_size)

    def count(self, client: Client) -> int:
        return self.epochs * self.per_epoch(client)

    def plan(
        self,
        round: int,
        client: Client,
        windows: Iterable[Rows],
        total: int,
        stream: int = 0,
        shuffle: bool = True,
        skipped: int = 0,
    ) -> tuple[np.ndarray, Iterator[BatchRun]]:
        """Returns the seed of the client's dropout and the like, and `total` of its batches.

        They are the first after those `skipped`. Passes other than its training take another
        `stream` of randomness.
        """
        rng = np.random.default_rng([self.seed, round, client.key, 1 + stream])
        seed = np.array([rng.bit_generator.random_raw()], np.uint64).view(np.int32)
        return seed, self._epochs(
            windows, total, skipped, rng if shuffle and self.shuffle else None
        )

    def _epochs(
        self, windows: Iterable[Rows], total: int, skipped: int, rng: np.random.Generator | None
    ) -> Iterator[BatchRun]:
        while True:
            for rows in windows:
                _, picks, counts = self._steps(rows, rng)
                taken, skipped = slice(skipped, skipped + total), max(skipped - len(picks), 0)
                yield BatchRun(rows, picks[taken], counts[taken])
                total -= len(picks[taken])
                if total <= 0:
                    return

    def _steps(self, rows: Rows, rng: np.random.Generator | None) -> BatchRun:
        size, examples = self.batch_size, len(rows[0])
        order = rng.permutation(examples) if rng else np.arange(examples)
        counts = np.full(-(-examples // size), size, np.int32)
        if rest := examples % size:
            # The last batch is filled with its own rows again, which cannot produce a NaN.
            order = np.concatenate([order, order[np.arange(size - rest) % rest - rest]])
            counts[-1] = rest
        return BatchRun(rows, order.reshape(-1, size), counts)
