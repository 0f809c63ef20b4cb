"""Defines the IID partition of McMahan et al. 2017."""

import numpy as np

from pipeline.partitions.base import Partition, Runs


class Iid(Partition):
    """Shuffles the examples, and cuts equal parts."""

    by_class = False

    def deal(self, class_sizes: np.ndarray, rng: np.random.Generator) -> Runs:
        return Runs(self.equal_sizes(int(class_sizes.sum())), np.arange(self.count))
