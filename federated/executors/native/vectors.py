"""Emits LLVM's instructions on `LANES` floats, which it maps to whatever registers the CPU has.

Numba vectorises loops, but would keep running sums in memory and not in registers.
"""

from typing import Any

from llvmlite import binding, ir
from numba import config
from numba.core import cgutils

LANES = 16
#: Whether there are 32 registers of a whole vector each. Other CPUs hold about eight vectors.
HAS_AVX512 = "+avx512f" in (config.CPU_FEATURES or binding.get_host_cpu_features().flatten())
VECTOR = ir.VectorType(ir.FloatType(), LANES)


def address(builder: ir.IRBuilder, start: Any, offset: Any) -> Any:
    """Returns the address of the vector that begins `offset` floats after `start`."""
    offset = ir.IntType(64)(offset) if isinstance(offset, int) else offset
    return builder.bitcast(builder.gep(start, [offset]), VECTOR.as_pointer())


def load(builder: ir.IRBuilder, start: Any, offset: Any) -> Any:
    return builder.load(address(builder, start, offset), align=4)


def spread(builder: ir.IRBuilder, start: Any, offset: Any) -> Any:
    """Returns the float at `offset`, in every lane."""
    return splat(builder, builder.load(builder.gep(start, [offset])))


def splat(builder: ir.IRBuilder, number: Any) -> Any:
    single = builder.insert_element(VECTOR(None), number, ir.IntType(32)(0))
    return builder.shuffle_vector(single, single, ir.VectorType(ir.IntType(32), LANES)(None))


def multiply_add(builder: ir.IRBuilder, a: Any, b: Any, addend: Any) -> Any:
    return call(builder, f"llvm.fmuladd.v{LANES}f32", VECTOR, a, b, addend)


def call(builder: ir.IRBuilder, name: str, result: ir.Type, *arguments: Any, **flags: Any) -> Any:
    kind = ir.FunctionType(result, [argument.type for argument in arguments])
    function = cgutils.get_or_insert_function(builder.module, kind, name)
    return builder.call(function, arguments, **flags)


class Sum:
    """Keeps the vector at an address in a register while sums are added to it."""

    def __init__(self, builder: ir.IRBuilder, start: Any, offset: Any) -> None:
        self._builder, self._home = builder, address(builder, start, offset)
        self._value = cgutils.alloca_once_value(builder, builder.load(self._home, align=4))

    def add(self, a: Any, b: Any) -> None:
        builder = self._builder
        builder.store(multiply_add(builder, a, b, builder.load(self._value)), self._value)

    def store(self) -> None:
        self._builder.store(self._builder.load(self._value), self._home, align=4)
