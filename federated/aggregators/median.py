"""Takes the median over the clients of each entry.

Yin et al. 2018, "Byzantine-Robust Distributed Learning: Towards Optimal Statistical Rates",
arXiv:1803.01498.
"""

from keras import ops

from federated.aggregators.base import CohortCombiner
from federated.aggregators.trimmed_mean import trimmed
from models.backend import Tensor


class Median(CohortCombiner):
    by_rows = True

    def combine(self, updates: Tensor, weights: Tensor) -> Tensor:
        return trimmed(updates, (ops.shape(updates)[0] - 1) // 2)
