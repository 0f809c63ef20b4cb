"""Rounds each tensor to a few levels at random, so that the mean stays unbiased.

Alistarh et al. 2017, "QSGD: Communication-Efficient SGD via Gradient Quantization and Encoding",
arXiv:1610.02132, scaled by the largest entry as in its experiments. Zero is always a level.
"""

import dataclasses
from typing import Annotated

import pydantic
from keras import ops

from federated.aggregators.base import Passed, Stage, Wire
from models import backend
from models.backend import Tensor
from pipeline.schema import Count
from training import trees
from training.trees import Tree


@dataclasses.dataclass(frozen=True, kw_only=True)
class Quantization(Stage):
    """
    Attributes:
        bits: Bits for each value.
    """

    by_rows = True

    bits: Annotated[Count, pydantic.Field(ge=2, le=16)] = 8

    def apply(self, state: Tree, memory: Tree, update: Tree, seed: Tensor) -> Passed:
        # One draw for all: XLA takes seconds to compile each further generator.
        draws = trees.unravel(update, backend.uniform(seed, [trees.size(update)]))
        return Passed(trees.map_leaves(self._round, update, draws), memory, {})

    def wire(self, wire: Wire) -> Wire:
        return wire._replace(bits=self.bits, extra_bits=wire.extra_bits + 32 * wire.tensors)

    def _round(self, values: Tensor, draws: Tensor) -> Tensor:
        top = 2.0 ** (self.bits - 1) - 1
        step = ops.max(ops.abs(values)) / top
        exact = ops.divide_no_nan(values, step)
        lower = ops.floor(exact)
        up = draws < exact - lower
        return ops.clip(lower + ops.cast(up, "float32"), -top, top) * step
