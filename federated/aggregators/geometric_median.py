"""Takes the point with the least summed distance to the updates (smoothed Weiszfeld algorithm).

Pillutla et al. 2022, "Robust Aggregation for Federated Learning", arXiv:1912.13445.
"""

import dataclasses
from typing import Literal

from keras import ops

from federated.aggregators.base import CohortCombiner
from federated.aggregators.median import Median
from models import backend
from models.backend import Tensor
from pipeline.schema import Count, Positive


@dataclasses.dataclass(frozen=True, kw_only=True)
class GeometricMedian(CohortCombiner):
    """Iterates from each entry's median.

    One faulty client can put the mean anywhere. Zero is no better: the iteration is slow to leave
    a point on which an update lies, and zeroed updates lie there.

    Attributes:
        iterations: Weiszfeld steps.
        smoothing: The least distance that a step divides by.
        weighting: Whether a client counts by its examples.
    """

    by_rows = True

    iterations: Count = 10
    smoothing: Positive = 1e-6
    weighting: Literal["examples", "uniform"] = "uniform"

    def weight(self, examples: Tensor) -> Tensor:
        return examples if self.weighting == "examples" else ops.ones_like(examples)

    def combine(self, updates: Tensor, weights: Tensor) -> Tensor:
        def improve(_: Tensor, point: Tensor) -> Tensor:
            distances = ops.sqrt(ops.sum(ops.square(updates - point), axis=1))
            pulls = weights / ops.maximum(distances, self.smoothing)
            return ops.matmul(ops.divide_no_nan(pulls, ops.sum(pulls))[None], updates)[0]

        return backend.fori_loop(0, self.iterations, improve, Median().combine(updates, weights))
