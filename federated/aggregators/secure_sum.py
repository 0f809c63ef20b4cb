"""Simulates secure aggregation: updates become whole numbers, summed modulo a power of two.

Bonawitz et al. 2017, "Practical Secure Aggregation for Privacy-Preserving Machine Learning". There
are no masks and no keys here, so this shows what the rounding costs and hides nothing.
"""

import dataclasses
from typing import Annotated

import numpy as np
import pydantic
from keras import ops

from federated.aggregators.base import StreamingCombiner, Wire
from models import backend
from models.backend import Tensor
from pipeline.errors import InputError
from pipeline.schema import Count, Positive
from training import trees
from training.trees import Tree


@dataclasses.dataclass(frozen=True, kw_only=True)
class SecureSum(StreamingCombiner):
    """Clips each entry to within `range` of zero, and rounds it as finely as the sum allows.

    Attributes:
        range: Entries are clipped to within this of 0.
        bits: The width of the whole numbers that are summed.
    """

    range: Positive = 1.0
    bits: Annotated[Count, pydantic.Field(ge=2, le=32)] = 32

    def initialize(self, update: Tree, cohort_size: int) -> Tree:
        top = (2 ** (self.bits - 1) - 1) // cohort_size
        if not top:
            raise InputError(
                f"federated.aggregator: a secure_sum of {self.bits} bits has no room for "
                f"{cohort_size:,} clients. Set bits to {cohort_size.bit_length() + 1} or more."
            )
        return {"step": backend.as_tensor(np.float64(self.range / top))}

    def wire(self, wire: Wire) -> Wire:
        # Masks would cover every entry, so nothing that came before makes it shorter.
        return Wire(wire.tensors, wire.entries, wire.entries, self.bits)

    def contribute(self, state: Tree, update: Tree, weight: Tensor) -> Tree:
        # Under JAX a plain number has 32 bits, and a range that was rounded up could wrap a sum.
        most = backend.as_tensor(np.float64(self.range))

        def encode(values: Tensor) -> Tensor:
            held = ops.clip(ops.cast(values, "float64"), -most, most)
            return ops.cast(ops.round(held / state["step"]), "int64") % self._modulus()

        return trees.map_leaves(encode, update)

    def finish(self, state: Tree, total: Tree, weight: Tensor) -> Tree:
        modulus = self._modulus()

        def decode(residues: Tensor) -> Tensor:
            signed = (residues + modulus // 2) % modulus - modulus // 2
            return ops.cast(ops.cast(signed, "float64") * state["step"], "float32")

        return trees.scale(trees.map_leaves(decode, total), ops.divide_no_nan(1.0, weight))

    def _modulus(self) -> Tensor:
        return backend.as_tensor(np.int64(2**self.bits))
