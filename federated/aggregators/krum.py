"""Krum: takes the update that lies closest to its n - f - 2 nearest neighbours.

Blanchard et al. 2017, "Machine Learning with Adversaries: Byzantine Tolerant Gradient Descent".
With `keep` above 1 it is that paper's Multi-Krum, the mean of the best few.
"""

import dataclasses

from keras import ops

from federated.aggregators.base import CohortCombiner
from models import backend
from models.backend import Tensor
from pipeline.errors import InputError
from pipeline.schema import Count, Whole
from training.trees import Tree


@dataclasses.dataclass(frozen=True, kw_only=True)
class Krum(CohortCombiner):
    """
    Attributes:
        faulty: The paper's f: how many faulty clients a round is to withstand.
        keep: How many updates are averaged.
    """

    by_rows = True

    faulty: Whole = 1
    keep: Count = 1

    def initialize(self, update: Tree, cohort_size: int) -> Tree:
        if cohort_size < (least := max(2 * self.faulty + 3, self.keep)):
            raise InputError(
                f"federated.aggregator: krum with faulty: {self.faulty} and keep: {self.keep} "
                f"needs {least} clients a round. Lower those, or raise clients_per_round."
            )
        return {}

    def combine(self, updates: Tensor, weights: Tensor) -> Tensor:
        clients = ops.shape(updates)[0]
        wide = ops.cast(updates, "float64")  # Distances are small differences of large products.
        products = backend.exact_matmul(wide, ops.transpose(wide))
        squares = ops.sum(ops.square(wide), axis=1)
        distances = ops.sort(squares[:, None] + squares - 2 * products, axis=1)
        neighbours = ops.maximum(clients - self.faulty - 2, 1)
        scores = ops.sum(distances[:, 1 : 1 + neighbours], axis=1)
        best = ops.top_k(-scores, ops.minimum(self.keep, clients))[1]
        return ops.mean(backend.gather(updates, best), axis=0)
