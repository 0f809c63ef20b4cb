"""Provides bare pointers for native code, which Numba compiles faster than arrays.

Nothing checks their bounds: `layout` allocates all that a pass touches.
"""

import functools
from typing import Any, NamedTuple

import numba
from numba.extending import intrinsic

#: Indexing one reads or writes the element so many places on.
Pointer = Any


class Buffers(NamedTuple):
    """Points to the `memory` that `layout` describes, and to a pass's scratch space."""

    memory: Pointer
    spare: Pointer
    tables: tuple[Pointer, ...]
    winners: Pointer


#: For functions that only native code calls.
native = functools.partial(
    numba.njit, error_model="numpy", no_cpython_wrapper=True, no_cfunc_wrapper=True
)


@intrinsic
def at(_: Any, start: Any, offset: Any) -> Any:
    """Returns a pointer to the element at `offset` from a pointer, or in a contiguous array."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        first, places = arguments
        if isinstance(start, numba.types.Array):
            first = context.make_array(start)(context, builder, first).data
        return builder.gep(first, [places], inbounds=True)

    return numba.types.CPointer(start.dtype)(start, numba.intp), generate


@intrinsic
def located(_: Any, address: Any, kind: Any) -> Any:
    """Returns a pointer to the numbers of a NumPy type at an address."""
    pointer = numba.types.CPointer(kind.dtype)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.inttoptr(arguments[0], context.get_value_type(pointer))

    return pointer(address, kind), generate


@native
def clear(target: Pointer, count: int) -> None:
    for n in range(count):
        target[n] = 0


@native
def repeat(target: Pointer, source: Pointer, width: int, times: int) -> None:
    """Copies `width` numbers, so many times end to end."""
    for time in range(times):
        part = at(target, time * width)
        for n in range(width):
            part[n] = source[n]


@native
def spaced(table: Pointer, count: int, stride: int) -> Pointer:
    """Fills `table` with `count` multiples of `stride`, and returns it."""
    for n in range(count):
        table[n] = n * stride
    return table


@native
def grid(table: Pointer, outer: int, leap: int, inner: int, stride: int) -> Pointer:
    """Fills `table` like `spaced`, with `outer` runs of `inner` offsets that start `leap` apart."""
    for run in range(outer):
        for n in range(inner):
            table[run * inner + n] = run * leap + n * stride
    return table
