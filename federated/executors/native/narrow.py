"""Computes the products of a dense layer whose few units would leave most of a vector idle.

Its kernel is kept by unit, so that vectors run along the inputs. The arguments are as in `dense`.
"""

from typing import Any

import numpy as np

from federated.executors.native import terms
from federated.executors.native.pointers import Buffers, Pointer, at, clear, native
from federated.executors.native.sparse import BITS, add_rows, dot_rows, lowest


@native
def forward(buffers: Buffers, layer: Any, outputs: Pointer, count: int) -> None:
    size, width = layer.size, layer.width
    for first in range(0, count, BITS):
        examples, results = lowest(count - first), at(outputs, first * width)
        rows = at(buffers.memory, layer.inputs + first * size)
        for unit in range(layer.units):
            weights = at(buffers.memory, layer.kernel + unit * size)
            dot_rows(weights, examples, at(results, unit), width, rows, size)


@native
def backward(
    buffers: Buffers,
    layer: Any,
    upstream: Pointer,
    count: int,
    is_first: bool,
    term: terms.Term | None,
) -> None:
    memory, size, width = buffers.memory, layer.size, layer.width
    kernel, inputs = at(memory, layer.kernel), at(memory, layer.inputs)
    if not is_first:
        deltas, units, adjacent = at(memory, layer.deltas), lowest(layer.units), np.intp(1)
        clear(deltas, count * size)
        for n in range(count):
            add_rows(at(deltas, n * size), units, at(upstream, n * width), adjacent, kernel, size)
        for n in range(count * size):
            delta = deltas[n]  # Read either way, or the loop keeps a branch.
            deltas[n] = delta if inputs[n] > 0 else np.float32(0)
    terms.step_kernel(term, layer)
    for first in range(0, count, BITS):
        examples, factors = lowest(count - first), at(upstream, first * width)
        rows = at(inputs, first * size)
        for unit in range(layer.units):
            add_rows(at(kernel, unit * size), examples, at(factors, unit), width, rows, size)
