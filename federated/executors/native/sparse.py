"""Multiplies by those rows of a matrix that the set bits of a number pick.

Half of what ReLU gives is zero, as are most pixels of a drawing and nearly all of a one-hot id.
"""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import numba
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic

from federated.executors.native import vectors
from federated.executors.native.pointers import Pointer, at, native
from federated.executors.native.vectors import LANES, VECTOR

BITS = 64
# The most numbers of a row that stay in registers.
_SPAN = LANES * (16 if vectors.HAS_AVX512 else 6)

#: A target, offsets, a factor and a slope. The target gains factor * (slope * target + offsets).
Step = tuple[Pointer, Pointer, float, float]


@native
def add_rows(
    target: Pointer, bits: int, factors: Pointer, stride: int, matrix: Pointer, width: int
) -> None:
    """For each bit k, `target` gains row k of `matrix` times `factors[k * stride]`."""
    for begin in range(0, width if bits else 0, _SPAN):
        _add_rows(at(target, begin), bits, factors, stride, at(matrix, begin), width, width - begin)


@native(forceinline=True)
def step_and_add_rows(
    step: Step, bits: int, factors: Pointer, stride: int, matrix: Pointer, width: int
) -> None:
    """Takes the `step`, and does what `add_rows` does while its target is still in registers."""
    target, offsets, factor, slope = step
    for begin in range(0, width, _SPAN):
        part = at(target, begin), at(offsets, begin), factor, slope
        _step_and_add_rows(part, bits, factors, stride, at(matrix, begin), width, width - begin)


@native
def dot_rows(
    given: Pointer, bits: int, results: Pointer, stride: int, matrix: Pointer, width: int
) -> None:
    """For each bit k, `results[k * stride]` gains the product of `given` and row k of `matrix`."""
    for begin in range(0, width if bits else 0, _SPAN):
        _dot_rows(at(given, begin), bits, results, stride, at(matrix, begin), width, width - begin)


@native
def nonzero(numbers: Pointer, count: int) -> int:
    """Returns a bit for each of up to `BITS` numbers, in whole vectors. A NaN is not zero."""
    bits = 0
    for begin in range(0, count, LANES):
        bits |= _nonzero(at(numbers, begin)) << begin
    return bits


@native
def lowest(count: int) -> int:
    """Returns a mask of the lowest `count` bits, or of all that there are."""
    return -1 if count >= BITS else (1 << count) - 1


@intrinsic
def count_bits(_: Any, bits: Any) -> Any:
    return bits(bits), lambda context, builder, signature, arguments: builder.ctpop(*arguments)


@intrinsic
def _nonzero(_: Any, numbers: Any) -> Any:
    def generate(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> Any:
        flags = builder.fcmp_unordered("!=", vectors.load(builder, arguments[0], 0), VECTOR(None))
        return builder.zext(builder.bitcast(flags, ir.IntType(LANES)), ir.IntType(BITS))

    return numba.int64(numbers), generate


def _for_any_length(emit: Callable[..., None]) -> Any:
    """Has `emit` write a loop for each number of vectors, and picks one by the `rest` of a row."""

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> None:
        *given, rest = arguments
        widest, done = builder.append_basic_block(), builder.append_basic_block()
        choice = builder.switch(rest, widest)
        for length in range(LANES, _SPAN + 1, LANES):
            block = widest if length == _SPAN else builder.append_basic_block()
            if block is not widest:
                choice.add_case(length, block)
            builder.position_at_end(block)
            emit(builder, range(0, length, LANES), *given)
            builder.branch(done)
        builder.position_at_end(done)

    @intrinsic
    def product(
        _: Any, row: Any, bits: Any, column: Any, stride: Any, matrix: Any, pitch: Any, rest: Any
    ) -> Any:
        return numba.void(row, bits, column, stride, matrix, pitch, rest), generate

    return product


@contextlib.contextmanager
def _each_bit(builder: ir.IRBuilder, bits: Any) -> Iterator[Any]:
    """Emits a loop over the places of the set bits, lowest first."""
    before, body, after = builder.block, builder.append_basic_block(), builder.append_basic_block()
    builder.cbranch(cgutils.is_null(builder, bits), after, body)
    builder.position_at_end(body)
    left = builder.phi(bits.type)
    yield builder.cttz(left, cgutils.true_bit)
    rest = builder.and_(left, builder.sub(left, bits.type(1)))
    left.add_incoming(bits, before)
    left.add_incoming(rest, builder.block)
    builder.cbranch(cgutils.is_null(builder, rest), after, body)
    builder.position_at_end(after)


@_for_any_length
def _add_rows(builder: ir.IRBuilder, offsets: range, *arguments: Any) -> None:
    target, *rows = arguments
    _add_to(builder, [vectors.Sum(builder, target, n) for n in offsets], offsets, *rows)


@_for_any_length
def _step_and_add_rows(builder: ir.IRBuilder, offsets: range, *arguments: Any) -> None:
    step, *rows = arguments
    target, addends, *numbers = cgutils.unpack_tuple(builder, step)
    factor, slope = (vectors.splat(builder, number) for number in numbers)
    sums = [vectors.Sum(builder, target, n) for n in offsets]
    for total, n in zip(sums, offsets, strict=True):
        old, addend = vectors.load(builder, target, n), vectors.load(builder, addends, n)
        total.add(factor, vectors.multiply_add(builder, slope, old, addend))
    _add_to(builder, sums, offsets, *rows)


def _add_to(builder: ir.IRBuilder, sums: list[vectors.Sum], offsets: range, *rows: Any) -> None:
    bits, factors, stride, matrix, pitch = rows
    with _each_bit(builder, bits) as k:
        factor = vectors.spread(builder, factors, builder.mul(k, stride))
        row = builder.gep(matrix, [builder.mul(k, pitch)])
        for total, offset in zip(sums, offsets, strict=True):
            total.add(factor, vectors.load(builder, row, offset))
    for total in sums:
        total.store()


@_for_any_length
def _dot_rows(builder: ir.IRBuilder, offsets: range, *arguments: Any) -> None:
    given, bits, results, stride, matrix, pitch = arguments
    kept = [vectors.load(builder, given, offset) for offset in offsets]
    with _each_bit(builder, bits) as k:
        row = builder.gep(matrix, [builder.mul(k, pitch)])
        pairs = [(x, vectors.load(builder, row, n)) for x, n in zip(kept, offsets, strict=True)]
        chains = [builder.fmul(*pair) for pair in pairs[:2]]  # Two do not wait for each other.
        for number, pair in enumerate(pairs[2:]):
            chains[number % 2] = vectors.multiply_add(builder, *pair, chains[number % 2])
        lanes = builder.fadd(*chains) if len(chains) == 2 else chains[0]
        result = builder.gep(results, [builder.mul(k, stride)])
        name, old = f"llvm.vector.reduce.fadd.v{LANES}f32", builder.load(result)
        builder.store(
            vectors.call(builder, name, old.type, old, lanes, fastmath=["reassoc"]), result
        )
