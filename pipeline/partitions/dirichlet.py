"""Skews labels: each class is shared among the clients by its own draw from Dirichlet(alpha)."""

from typing import Annotated, ClassVar

import numpy as np
import pydantic

from pipeline import schema
from pipeline.partitions.base import Runs
from pipeline.partitions.bounded import Bounded

#: Far past where the shares look equal, and far below where their sum would overflow.
MAX_ALPHA = 1_000_000_000


class Dirichlet(Bounded):
    """Shares each class among the clients in proportions drawn from a Dirichlet distribution.

    Attributes:
        alpha: The Dirichlet's concentration. Lower is more skewed.
    """

    by_class: ClassVar[bool] = True

    alpha: Annotated[schema.Positive, pydantic.Field(le=MAX_ALPHA)] = 0.5

    def draw(self, class_sizes: np.ndarray, rng: np.random.Generator) -> Runs:
        # Both ways draw from one distribution. Taking the cheaper spares a table of every
        # client by every class.
        drawn = [
            self._by_shares(size, rng) if size >= self.count else self._by_urn(size, rng)
            for size in class_sizes.tolist()
        ]
        clients, sizes = map(np.concatenate, zip(*drawn, strict=True))
        return Runs(sizes, clients)

    def _by_shares(self, size: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Returns the clients that get some of a class, and how many each. Costs O(clients)."""
        # At a small alpha NumPy breaks a stick, where normalized gamma draws would be 0 / 0.
        shares = rng.dirichlet(np.full(self.count, self.alpha))
        sizes = rng.multinomial(size, shares / shares.sum())
        return np.flatnonzero(sizes), sizes[sizes > 0]

    def _by_urn(self, size: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Draws the same from Pólya's urn, at a cost that depends on the examples alone.

        Example i picks a client at random with probability K alpha / (K alpha + i), and otherwise
        follows one of the examples before it.
        """
        places, weight = np.arange(size), self.count * self.alpha
        picks = rng.random(size) < weight / (weight + places)
        leaders = np.where(picks, places, rng.integers(np.maximum(places, 1)))
        while not picks[leaders].all():  # Each pass halves every chain of followers.
            leaders = leaders[leaders]
        return np.unique(rng.integers(self.count, size=size)[leaders], return_counts=True)
