"""Runs a dense layer on a batch of `count` examples. `above` is the layer that it feeds.

An input that is zero adds nothing to the outputs, asks no change of its weights, and passes no
gradient back through the ReLU that made it. So both passes skip it, unless the layer is
`narrow`, where that would cost more than it saves.
"""

from typing import Any

import numpy as np

from federated.executors.native import narrow, terms
from federated.executors.native.pointers import Buffers, Pointer, at, clear, native, repeat
from federated.executors.native.sparse import BITS, add_rows, count_bits, dot_rows, nonzero
from federated.executors.native.vectors import LANES


@native
def forward(
    buffers: Buffers, layer: Any, above: Any, count: int, rectified: bool, term: terms.Term | None
) -> None:
    memory, size, width = buffers.memory, layer.size, layer.width
    inputs, kernel = at(memory, layer.inputs), at(memory, layer.kernel)
    outputs = at(memory, above.inputs)
    repeat(outputs, at(memory, layer.bias), width, count)
    if width == LANES:
        narrow.forward(buffers, layer, outputs, count)
    else:
        for begin in range(0, size, BITS):  # These rows stay in the cache for all the examples.
            rows, length = at(kernel, begin * width), min(BITS, size - begin)
            if term is not None:
                needed = 0
                for example in range(count):
                    needed |= nonzero(at(inputs, example * size + begin), length)
                terms.settle_rows(term, layer, begin, needed)
            for example in range(count):
                values = at(inputs, example * size + begin)
                bits = nonzero(values, length)
                add_rows(at(outputs, example * width), bits, values, np.intp(1), rows, width)
    if rectified:
        for n in range(count * width):  # It lets a NaN through.
            outputs[n] = np.float32(0) if outputs[n] < 0 else outputs[n]


@native
def backward(
    buffers: Buffers, layer: Any, above: Any, count: int, is_first: bool, term: terms.Term | None
) -> None:
    """Updates the weights. Unless `is_first`, it computes the deltas of its inputs before that."""
    memory, width = buffers.memory, layer.width
    upstream, bias = at(memory, above.deltas), at(memory, layer.bias)
    for example in range(count):
        changes = at(upstream, example * width)
        for n in range(width):
            bias[n] += changes[n]
    if width == LANES:
        narrow.backward(buffers, layer, upstream, count, is_first, term)
    else:
        _by_rows(buffers, layer, upstream, count, is_first, term)


@native
def _by_rows(
    buffers: Buffers,
    layer: Any,
    upstream: Pointer,
    count: int,
    is_first: bool,
    term: terms.Term | None,
) -> None:
    """Each row of the kernel meets the examples in which its input is not zero."""
    memory, size, width, masks = buffers.memory, layer.size, layer.width, buffers.tables[0]
    inputs, deltas, groups = at(memory, layer.inputs), at(memory, layer.deltas), -(-count // BITS)
    clear(masks, groups * size)
    for example in range(count):
        mask, bit = at(masks, example // BITS * size), 1 << example % BITS
        values = at(inputs, example * size)
        for n in range(size):
            mask[n] |= bit if values[n] != 0 else 0
    if not is_first:
        clear(deltas, count * size)
    if term is not None:
        terms.defer(term, layer)
    order = buffers.tables[1]
    for place in range(_by_bits(masks, size, groups, order, buffers.tables[2], buffers.tables[3])):
        n = order[place]
        row = at(memory, layer.kernel + n * width)
        for group in range(0 if is_first else groups):
            first, rows = group * BITS * size + n, at(upstream, group * BITS * width)
            dot_rows(row, masks[group * size + n], at(deltas, first), size, rows, width)
        for group in range(groups):
            first, rows = group * BITS * size + n, at(upstream, group * BITS * width)
            if term is not None and not group:
                terms.settle(term, layer, n, masks[n], at(inputs, first), rows)
            else:
                add_rows(row, masks[group * size + n], at(inputs, first), size, rows, width)


@native
def _by_bits(
    masks: Pointer, size: int, groups: int, order: Pointer, live: Pointer, starts: Pointer
) -> int:
    """Sorts the inputs that have any bit by how many, so that the CPU foresees each loop's end.

    Returns how many there are.
    """
    live_count = 0
    for n in range(size):
        live[live_count] = n
        live_count += (masks[n] != 0) | (groups > 1)
    clear(starts, BITS + 2)
    for place in range(live_count):
        starts[count_bits(masks[live[place]]) + 1] += 1
    for bits in range(BITS):
        starts[bits + 1] += starts[bits]
    for place in range(live_count):
        bits = count_bits(masks[live[place]])
        order[starts[bits]] = live[place]
        starts[bits] += 1
    return live_count
