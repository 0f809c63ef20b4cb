"""Adds the term `slope * weights + offsets` to each gradient.

A pass over all weights in each step would undo the skipping of rows in `dense`. But while a weight
has no gradient, steps of the term compose: one at rate q and then one at rate r are a single step
at rate q + r (1 - slope q). So a row of a kernel only keeps the rate that it `owes`, and settles
when it is next read or updated. Other weights take each step as it comes: after the last use of
their old values, and before they gain their gradient.
"""

from typing import Any, NamedTuple

import numpy as np

from federated.executors.native.pointers import Pointer, at, native
from federated.executors.native.sparse import BITS, count_bits, lowest, nonzero, step_and_add_rows


class Term(NamedTuple):
    """Holds a client's term. Its `offsets` lie as the weights do in the `memory`.

    A pass takes None in its place if there is no term, and is then compiled without it.
    """

    memory: Pointer
    offsets: Pointer
    rate: Any
    kernel_slope: float
    bias_slope: float


@native
def step_bias(term: Term | None, layer: Any) -> None:
    if term is not None:
        _step(term, layer.bias, layer.width, term.rate, term.bias_slope)


@native
def step_kernel(term: Term | None, layer: Any) -> None:
    if term is not None:
        _step(term, layer.kernel, layer.bias - layer.kernel, term.rate, term.kernel_slope)


@native
def defer(term: Term, layer: Any) -> None:
    """Adds one step to what each row of a dense layer owes."""
    owes = at(term.memory, layer.owes)
    for n in range(layer.size):
        owes[n] += term.rate - term.rate * term.kernel_slope * owes[n]


@native(forceinline=True)
def settle(term: Term, layer: Any, row: int, bits: int, inputs: Pointer, deltas: Pointer) -> None:
    """Steps a row by what it owes, and adds the gradient of the examples that `bits` picks."""
    owes, first = at(term.memory, layer.owes), layer.kernel + row * layer.width
    step = at(term.memory, first), at(term.offsets, first), -owes[row], term.kernel_slope
    step_and_add_rows(step, bits, inputs, layer.size, deltas, layer.width)
    owes[row] = 0


@native
def settle_rows(term: Term, layer: Any, begin: int, rows: int) -> None:
    """Settles row `begin + k` for each bit k of `rows`."""
    owes = at(term.memory, layer.owes + begin)
    rows &= nonzero(owes, min(BITS, layer.size - begin))
    while rows:
        k = count_bits(~rows & (rows - 1))
        first = layer.kernel + (begin + k) * layer.width
        _step(term, first, layer.width, owes[k], term.kernel_slope)
        owes[k] = 0
        rows &= rows - 1


@native
def settle_all(term: Term | None, layer: Any) -> None:
    if term is not None:
        for begin in range(0, layer.size if layer.owes else 0, BITS):
            settle_rows(term, layer, begin, lowest(BITS))


@native
def _step(term: Term, first: int, count: int, rate: float, slope: float) -> None:
    weights, none = at(term.memory, first), np.intp(0)
    step = weights, at(term.offsets, first), -rate, slope
    step_and_add_rows(step, none, weights, none, weights, count)
