"""Defines a partition's interface, and deals held-out examples to match train's.

Picture a split's examples in one line: sorted by class, and shuffled within each class. A
partition cuts that line into runs and gives each run to a client. It needs only the size of each
class, and a worker needs only an example's place in the line to find its client.
"""

import dataclasses
from typing import Annotated, ClassVar

import numpy as np
import pydantic

from pipeline import schema
from pipeline.errors import InputError

MAX_CLIENTS = 10_000_000


@dataclasses.dataclass(frozen=True)
class Runs:
    """Holds consecutive stretches of the line: the size of each, and the client that gets it."""

    sizes: np.ndarray
    clients: np.ndarray

    def clients_at(self, places: np.ndarray) -> np.ndarray:
        return self.clients[np.searchsorted(np.cumsum(self.sizes), places, side="right")]


class Partition(schema.Section):
    """Configures `data.client` with a `partition`. A subclass adds its own keys.

    Attributes:
        partition: How examples are dealt to made-up clients.
        count: The number of clients.
    """

    #: If false, all examples count as one class, and the data needs no label.
    by_class: ClassVar[bool]

    partition: str
    count: Annotated[schema.Count, pydantic.Field(le=MAX_CLIENTS)]

    def deal(self, class_sizes: np.ndarray, rng: np.random.Generator) -> Runs:
        """Cuts the train split, leaving no client empty."""
        raise NotImplementedError

    def check_enough(self, examples: int) -> None:
        if examples < self.count:
            raise InputError(
                f"data.client.count: {self.count:,} clients cannot share {examples:,} train "
                "examples. Lower it."
            )

    def equal_sizes(self, examples: int) -> np.ndarray:
        """Returns the clients' sizes if they are to differ by one at most."""
        self.check_enough(examples)
        return examples // self.count + (np.arange(self.count) < examples % self.count)

    def follow(
        self, train: Runs, train_sizes: np.ndarray, sizes: np.ndarray, rng: np.random.Generator
    ) -> Runs:
        """Cuts a held-out split, so that a client has the same share of each class as in train."""
        class_ends = np.cumsum(train_sizes)
        ends = np.union1d(np.cumsum(train.sizes), class_ends)
        ends = ends[ends > 0]
        lengths, owners = np.diff(ends, prepend=0), train.clients_at(ends - 1)
        bounds = np.searchsorted(ends, class_ends[:-1], side="right")
        dealt, clients = [], []
        for size, weights, holders in zip(
            sizes.tolist(), np.split(lengths, bounds), np.split(owners, bounds), strict=True
        ):
            if not len(holders):  # No client has this class in train.
                holders = rng.choice(self.count, min(size, self.count), replace=False)
                weights = np.ones_like(holders)
            dealt.append(apportion(size, weights, rng))
            clients.append(holders)
        return Runs(np.concatenate(dealt), np.concatenate(clients))


def apportion(total: int, weights: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Returns whole numbers that add up to `total`, by largest remainder, with random ties."""
    shares, remainders = np.divmod(total * weights, max(weights.sum(), 1))
    order = np.lexsort((rng.random(len(weights)), -remainders))
    shares[order[: total - shares.sum()]] += 1
    return shares
