"""Applies `min_examples` and `max_examples`, for the partitions whose clients differ in size.

Drawing again until every client fits may never end. Here one draw is mended, in one pass.
"""

from typing import Self

import numpy as np
import pydantic

from pipeline import schema
from pipeline.errors import InputError
from pipeline.partitions.base import Partition, Runs, apportion


class Bounded(Partition):
    """Draws a partition freely, and then moves the fewest examples that meet the bounds.

    Attributes:
        min_examples: The fewest train examples that a client may have.
        max_examples: The most.
    """

    min_examples: schema.Count = 1
    max_examples: schema.Count | None = None

    @pydantic.model_validator(mode="after")
    def _check_bounds(self) -> Self:
        if self.max_examples and self.max_examples < self.min_examples:
            raise schema.key_error("max_examples", "it is below min_examples. Raise it.")
        return self

    def draw(self, class_sizes: np.ndarray, rng: np.random.Generator) -> Runs:
        """Cuts the train split without regard to the bounds. No run may span two classes."""
        raise NotImplementedError

    def deal(self, class_sizes: np.ndarray, rng: np.random.Generator) -> Runs:
        self._check_fit(int(class_sizes.sum()))
        runs = self.draw(class_sizes, rng)
        held = np.bincount(runs.clients, runs.sizes, self.count).astype(np.int64)
        gains = self._within_bounds(held, rng) - held
        if not gains.any():
            return runs
        given_up = _take(runs, held, np.maximum(-gains, 0), rng)
        takers = rng.permutation(np.flatnonzero(gains > 0))
        return _hand_over(runs, given_up, Runs(gains[takers], takers))

    def _check_fit(self, examples: int) -> None:
        self.check_enough(examples)
        if self.min_examples * self.count > examples:
            raise InputError(
                f"data.client.min_examples: {examples:,} train examples cannot give "
                f"{self.min_examples:,} to each of {self.count:,} clients. Lower it to "
                f"{examples // self.count:,} or less, or lower count."
            )
        if self.max_examples and self.max_examples * self.count < examples:
            raise InputError(
                f"data.client.max_examples: {self.count:,} clients of {self.max_examples:,} "
                f"cannot hold {examples:,} train examples. Raise it to "
                f"{-(-examples // self.count):,} or more, or raise count."
            )

    def _within_bounds(self, held: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Clips the sizes, and spreads the difference by how far each client is from its bound."""
        examples = int(held.sum())
        least, most = self.min_examples, min(self.max_examples or examples, examples)
        sizes = held.clip(least, most)
        excess = int(sizes.sum()) - examples
        if excess > 0:
            return sizes - apportion(excess, sizes - least, rng)
        return sizes + apportion(-excess, most - sizes, rng) if excess else sizes


def _take(runs: Runs, held: np.ndarray, losses: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Returns how much of each run its client gives up: equal shares, so that its mix stays."""
    order = np.argsort(runs.clients, kind="stable")
    clients, sizes = runs.clients[order], runs.sizes[order]
    ends = np.cumsum(sizes) - (np.cumsum(held) - held)[clients]
    # Systematic sampling: evenly spaced examples of the client's own, from a random start.
    start = rng.integers(np.maximum(held, 1))[clients]
    loss, total = losses[clients], held[clients]
    taken = np.empty_like(sizes)
    taken[order] = (ends * loss + start) // total - ((ends - sizes) * loss + start) // total
    return taken


def _hand_over(runs: Runs, given_up: np.ndarray, takers: Runs) -> Runs:
    """Gives the head of each run away. A taker gets neighbouring heads, and so few classes."""
    head_ends = np.cumsum(given_up)
    ends = np.union1d(head_ends[given_up > 0], np.cumsum(takers.sizes))
    sources = np.searchsorted(head_ends, ends)
    order = np.argsort(np.concatenate([sources, np.arange(len(given_up))]), kind="stable")
    sizes = np.concatenate([np.diff(ends, prepend=0), runs.sizes - given_up])[order]
    clients = np.concatenate([takers.clients_at(ends - 1), runs.clients])[order]
    return Runs(sizes[sizes > 0], clients[sizes > 0])
