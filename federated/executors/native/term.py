"""Adds the term `slope * weights + offsets` to each gradient.

A pass over all weights in each step would undo the skipping of rows in `dense`. But while a weight
has no gradient, steps of the term compose: one at rate q and then one at rate r are a single step
at rate q + r (1 - slope q). So a row of a kernel only keeps the rate that it `owes`, and settles
when it is next read or updated. Other weights take each step as it comes: after the last use of
their old values, and before they gain their gradient.
"""

from typing import Any

import numpy as np

from federated.executors.native.pointers import Buffers, Pointer, at, native
from federated.executors.native.sparse import BITS, count_bits, nonzero, step_and_add_rows


@native
def step_bias(buffers: Buffers, layer: Any) -> None:
    _step(buffers, layer.bias, layer.width, buffers.term.rate, buffers.term.bias_slope)


@native
def step_kernel(buffers: Buffers, layer: Any) -> None:
    term = buffers.term
    _step(buffers, layer.kernel, layer.bias - layer.kernel, term.rate, term.kernel_slope)


@native
def defer(buffers: Buffers, layer: Any) -> None:
    """Adds one step to what each row of a dense layer owes."""
    owes, term = at(buffers.memory, layer.owes), buffers.term
    for n in range(layer.size):
        owes[n] += term.rate - term.rate * term.kernel_slope * owes[n]


@native(forceinline=True)
def settle(
    buffers: Buffers, layer: Any, row: int, bits: int, inputs: Pointer, deltas: Pointer
) -> None:
    """Steps a row by what it owes, and adds the gradient of the examples that `bits` picks."""
    owes, term = at(buffers.memory, layer.owes), buffers.term
    first = layer.kernel + row * layer.width
    step = at(buffers.memory, first), at(term.offsets, first), -owes[row], term.kernel_slope
    step_and_add_rows(step, bits, inputs, layer.size, deltas, layer.width)
    owes[row] = 0


@native
def settle_rows(buffers: Buffers, layer: Any, begin: int, rows: int) -> None:
    """Settles row `begin + k` for each bit k of `rows`."""
    owes = at(buffers.memory, layer.owes + begin)
    rows &= nonzero(owes, min(BITS, layer.size - begin))
    while rows:
        k = count_bits(~rows & (rows - 1))
        first = layer.kernel + (begin + k) * layer.width
        _step(buffers, first, layer.width, owes[k], buffers.term.kernel_slope)
        owes[k] = 0
        rows &= rows - 1


@native
def _step(buffers: Buffers, first: int, count: int, rate: float, slope: float) -> None:
    weights, none = at(buffers.memory, first), np.intp(0)
    step = weights, at(buffers.term.offsets, first), -rate, slope
    step_and_add_rows(step, none, weights, none, weights, count)
