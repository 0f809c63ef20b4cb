"""Defines the non-IID partition of McMahan et al. 2017."""

import numpy as np

from pipeline import schema
from pipeline.errors import InputError
from pipeline.partitions.base import Partition, Runs


class Shards(Partition):
    """Sorts the examples by class, and deals a few shards of them to each client.

    Attributes:
        shards_per_client: How many runs of the examples, sorted by class, each client gets.
    """

    by_class = True

    shards_per_client: schema.Count = 2

    def deal(self, class_sizes: np.ndarray, rng: np.random.Generator) -> Runs:
        examples, each = int(class_sizes.sum()), self.shards_per_client
        totals = self.equal_sizes(examples)[:, None]
        if examples < self.count * each:
            raise InputError(
                f"data.client: {examples:,} train examples do not fill {self.count:,} clients "
                f"with {each:,} shards each. Lower count or shards_per_client."
            )
        # Sizing the clients first keeps them equal where the shards cannot be.
        sizes = (totals // each + (np.arange(each) < totals % each)).ravel()
        order = rng.permutation(len(sizes))
        return Runs(sizes[order], order // each)
