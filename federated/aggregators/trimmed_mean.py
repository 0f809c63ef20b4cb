"""Takes the mean over the clients of each entry, without its largest and smallest values.

Yin et al. 2018, "Byzantine-Robust Distributed Learning: Towards Optimal Statistical Rates",
arXiv:1803.01498.
"""

import dataclasses
from typing import Annotated

import numpy as np
import pydantic
from keras import ops

from federated.aggregators.base import CohortCombiner
from models import backend
from models.backend import Tensor
from pipeline.schema import NonNegative


@dataclasses.dataclass(frozen=True, kw_only=True)
class TrimmedMean(CohortCombiner):
    """
    Attributes:
        share: The share of the clients left out at each end, rounded down.
    """

    by_rows = True

    share: Annotated[NonNegative, pydantic.Field(lt=0.5)] = 0.2

    def combine(self, updates: Tensor, weights: Tensor) -> Tensor:
        return trimmed(updates, count_of(self.share, updates))


def count_of(share: float, updates: Tensor) -> Tensor:
    """Returns that share of the clients, rounded down. The margin keeps 0.29 of 100 at 29."""
    exact = backend.as_tensor(np.float64(share + 1e-12))
    return ops.cast(ops.cast(ops.shape(updates)[0], "float64") * exact, "int32")


def trimmed(updates: Tensor, cut: Tensor) -> Tensor:
    largest = ops.top_k(ops.transpose(updates), ops.shape(updates)[0] - cut)[0]
    return ops.mean(largest[:, cut:], axis=1)
