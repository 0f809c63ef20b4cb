"""Implements the passes of a block: a convolution, ReLU, and the maximum of each 2 by 2 outputs.

Only a sum that won its pool and is positive has a gradient, which is about one in eight. The
forward pass notes these `winners`, and the backward pass visits no other. A winner is the offset of
its patch in the example's input, or -1. The arguments are as in `dense`.
"""

from typing import Any

import numpy as np

from federated.executors.native import terms
from federated.executors.native.contraction import Axis, contract, contract_row, single
from federated.executors.native.pointers import (
    Buffers,
    Pointer,
    at,
    clear,
    grid,
    native,
    repeat,
    spaced,
)
from federated.executors.native.vectors import LANES


@native
def forward(buffers: Buffers, layer: Any, above: Any, count: int) -> None:
    memory, tables, width = buffers.memory, buffers.tables, layer.width
    taps, positions = layer.kernel_rows * layer.taps, layer.rows * layer.columns
    # The kernel is kept by filter, for the backward pass. This one needs it by tap.
    kept = grid(tables[0], layer.kernel_rows, layer.span, layer.taps, 1)
    by_tap, filter_size = buffers.spare, layer.kernel_rows * layer.span
    for tap in range(taps):
        weights = at(memory, layer.kernel + kept[tap])
        for n in range(width):
            by_tap[tap * width + n] = weights[n * filter_size]
    patches = grid(tables[0], layer.rows, layer.pitch, layer.columns, layer.channels)
    rows = positions, spaced(tables[1], positions, width), patches
    within = grid(tables[2], layer.kernel_rows, layer.pitch, layer.taps, 1)
    steps = taps, within, spaced(tables[3], taps, width)
    across, sums = spaced(tables[4], width // LANES, LANES), at(by_tap, taps * width)
    for example in range(count):
        inputs = at(memory, layer.inputs + example * layer.size)
        repeat(sums, at(memory, layer.bias), width, positions)
        contract((sums, inputs, by_tap), rows, steps, (width // LANES, across, across))
        outputs = at(memory, above.inputs + example * above.size + above.origin)
        _pool(sums, patches, outputs, above.pitch, _winners(buffers, layer, example), layer)


@native
def _pool(
    sums: Pointer, patches: Pointer, outputs: Pointer, pitch: int, winners: Pointer, layer: Any
) -> None:
    """Of equal sums the first wins, as in TensorFlow. A pool at an odd edge repeats its sums."""
    width, columns = layer.width, layer.columns
    for row in range(layer.pooled_rows):
        down = columns * (2 * row + 1 < layer.rows)
        for column in range(layer.pooled_columns):
            a, across = 2 * (row * columns + column), 2 * column + 1 < columns
            b, c, d = a + across, a + down, a + down + across
            at_a, at_b, at_c, at_d = patches[a], patches[b], patches[c], patches[d]
            pooled = at(outputs, row * pitch + column * width)
            won = at(winners, (row * layer.pooled_columns + column) * width)
            for n in range(width):
                best = _better((np.float32(0), np.int32(-1)), sums[a * width + n], at_a)
                best = _better(best, sums[b * width + n], at_b)
                best = _better(best, sums[c * width + n], at_c)
                pooled[n], won[n] = _better(best, sums[d * width + n], at_d)


@native
def _better(best: tuple[Any, Any], value: Any, patch: int) -> tuple[Any, Any]:
    return (value, np.int32(patch)) if (value > best[0]) | (value != value) else best


@native
def _winners(buffers: Buffers, layer: Any, example: int) -> Pointer:
    each = layer.pooled_rows * layer.pooled_columns * layer.width
    return at(buffers.winners, layer.winners + example * each)


@native
def backward(
    buffers: Buffers, layer: Any, above: Any, count: int, is_first: bool, term: terms.Term | None
) -> None:
    """Updates the weights. Unless `is_first`, it computes the deltas of its inputs before that."""
    memory, tables, vectors = buffers.memory, buffers.tables, layer.span // LANES
    length = layer.kernel_rows * vectors
    in_filter = spaced(tables[0], length, LANES)
    in_patch = grid(tables[1], layer.kernel_rows, layer.pitch, vectors, LANES)
    cells = grid(tables[2], layer.pooled_rows, above.pitch, layer.pooled_columns, layer.width)
    if not is_first:
        clear(at(memory, layer.deltas), count * layer.size)
        for example in range(count):
            upstream = at(memory, above.deltas + example * above.size + above.origin)
            _deltas(buffers, layer, example, upstream, cells, (length, in_patch, in_filter))
    terms.step_kernel(term, layer)
    for example in range(count):
        upstream = at(memory, above.deltas + example * above.size + above.origin)
        _update_weights(buffers, layer, example, upstream, cells, (length, in_filter, in_patch))
    # A first layer's patches run on past their taps, which has spoilt the kernel's padding.
    for run in range(layer.width * layer.kernel_rows):
        clear(at(memory, layer.kernel + run * layer.span + layer.taps), layer.span - layer.taps)


@native
def _deltas(
    buffers: Buffers, layer: Any, example: int, upstream: Pointer, cells: Pointer, columns: Axis
) -> None:
    """Each patch gets the filters that won there, each times its delta."""
    memory, tables, winners = buffers.memory, buffers.tables, _winners(buffers, layer, example)
    deltas, kernel = at(memory, layer.deltas + example * layer.size), at(memory, layer.kernel)
    one, filters, kernels = single(tables[3]), tables[4], tables[5]
    width, filter_size = layer.width, layer.kernel_rows * layer.span
    for row in range(min(layer.rows, 2 * layer.pooled_rows)):
        for column in range(min(layer.columns, 2 * layer.pooled_columns)):
            cell = row // 2 * layer.pooled_columns + column // 2
            patch, hits = row * layer.pitch + column * layer.channels, 0
            for n in range(width):
                filters[hits], kernels[hits] = n, n * filter_size
                hits += winners[cell * width + n] == patch
            if hits:
                operands = at(deltas, patch), at(upstream, cells[cell]), kernel
                contract_row(operands, one, (hits, filters, kernels), columns)


@native
def _update_weights(
    buffers: Buffers, layer: Any, example: int, upstream: Pointer, cells: Pointer, columns: Axis
) -> None:
    """Each filter gets the patches at which it won, each times its delta."""
    memory, tables, winners = buffers.memory, buffers.tables, _winners(buffers, layer, example)
    inputs = at(memory, layer.inputs + example * layer.size)
    one, places, patches = single(tables[3]), tables[4], tables[5]
    width, filter_size = layer.width, layer.kernel_rows * layer.span
    for n in range(width):
        hits, total, deltas = 0, np.float32(0), at(upstream, n)
        for cell in range(layer.pooled_rows * layer.pooled_columns):
            patch = winners[cell * width + n]
            places[hits], patches[hits] = cells[cell], patch
            hits += patch >= 0
        for step in range(hits):
            total += deltas[places[step]]
        memory[layer.bias + n] += total
        operands = at(memory, layer.kernel + n * filter_size), deltas, inputs
        contract_row(operands, one, (hits, places, patches), columns)
