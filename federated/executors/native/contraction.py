"""Implements the one product that a convolution's passes are made of.

For each row i and each column j, `contract` does

    target[i + j] += sum over steps k of left[i + k] * right[k + j]

where an index stands for its offset in that operand, and a column is `LANES` adjacent numbers.
Offsets come from tables, so neither patches nor the omission of zeros need a copy.
A sum always runs in the order of the steps.
"""

import itertools
from typing import Any

import numba
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic

from federated.executors.native import vectors
from federated.executors.native.pointers import Pointer, at, native
from federated.executors.native.vectors import HAS_AVX512

#: A length, and the offsets in two operands: target and left for rows, left and right for steps,
#: and target and right for columns.
Axis = tuple[int, Pointer, Pointer]

# The shapes of tiles, whose sums must fit in registers.
_BLOCK, _NARROW = ((5, 4), (5, 2)) if HAS_AVX512 else ((5, 1), (5, 1))
_ROW = 1, 5
# So many vectors of `right` stay in the fastest cache while the rows go by.
_CACHED_VECTORS, _LEAST_STEPS = 400, 16


def _tile(height: int, width: int) -> Any:
    """Contracts so many rows and columns in registers.

    A tile that overhangs an axis repeats its last index, and so stores the same sum twice.
    """

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> None:
        operands, rows, steps, columns = (cgutils.unpack_tuple(builder, x) for x in arguments[:4])
        (target, left, right), (row, column) = operands, arguments[4:]
        in_target, in_left = _offsets(builder, rows, row, height)
        across, in_right = _offsets(builder, columns, column, width)
        sums = [
            [vectors.Sum(builder, builder.gep(target, [i]), j) for j in across] for i in in_target
        ]
        lefts = [builder.gep(left, [i]) for i in in_left]
        rights = [builder.gep(right, [j]) for j in in_right]
        with cgutils.for_range(builder, steps[0]) as loop:
            k_left, k_right = (
                builder.load(builder.gep(table, [loop.index])) for table in steps[1:]
            )
            loaded = [vectors.load(builder, start, k_right) for start in rights]
            for start, totals in zip(lefts, sums, strict=True):
                factor = vectors.spread(builder, start, k_left)
                for total, vector in zip(totals, loaded, strict=True):
                    total.add(factor, vector)
        for total in itertools.chain(*sums):
            total.store()

    @intrinsic
    def tile(_: Any, operands: Any, rows: Any, steps: Any, columns: Any, i: Any, j: Any) -> Any:
        return numba.void(operands, rows, steps, columns, numba.intp, numba.intp), generate

    return tile


def _offsets(builder: ir.IRBuilder, axis: Any, first: Any, count: int) -> list[list[Any]]:
    last = builder.sub(axis[0], first.type(1))
    indices = [builder.add(first, first.type(n)) for n in range(count)]
    indices = [builder.select(builder.icmp_signed("<", n, last), n, last) for n in indices]
    return [[builder.load(builder.gep(table, [n])) for n in indices] for table in axis[1:]]


_block, _narrow, _row = (_tile(*shape) for shape in (_BLOCK, _NARROW, _ROW))


@native
def contract(
    operands: tuple[Pointer, Pointer, Pointer], rows: Axis, steps: Axis, columns: Axis
) -> None:
    """Computes the module's product on `operands`, which are target, left and right."""
    height, depth, width = rows[0], steps[0], columns[0]
    even, most = width - width % _BLOCK[1], max(_CACHED_VECTORS // width, _LEAST_STEPS)
    for begin in range(0, depth, most):
        some = min(most, depth - begin), at(steps[1], begin), at(steps[2], begin)
        for row in range(0, height, _BLOCK[0]):
            for column in range(0, even, _BLOCK[1]):
                _block(operands, rows, some, columns, row, column)
            for column in range(even, width, _NARROW[1]):
                _narrow(operands, rows, some, columns, row, column)


@native
def contract_row(
    operands: tuple[Pointer, Pointer, Pointer], row: Axis, steps: Axis, columns: Axis
) -> None:
    """Does what `contract` does, for a single row."""
    for column in range(0, columns[0], _ROW[1]):
        _row(operands, row, steps, columns, 0, column)


@native
def single(table: Pointer) -> Axis:
    """Returns an axis with one index, at no offset."""
    table[0] = 0
    return 1, table, table
