"""Shuffles a client's examples as `LocalBatches` does, without the interpreter.

It yields what `np.random.default_rng(words)` does: PCG64, seeded through a SeedSequence. Making
that object for each client would take longer than training a small one.
"""

from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.extending import intrinsic

from federated.executors.native.pointers import Pointer, native

#: A generator is so many uint64: the halves of its state and of its increment, half a draw that is
#: not used yet, whether there is one, and the four words of the seed's pool.
GENERATOR_SIZE = 10
_HIGH, _LOW, _STEP_HIGH, _STEP_LOW, _HALF, _HAS_HALF, _POOL = range(7)

# Numba makes a float of an unsigned number with a signed one, so every constant is unsigned.
_ONE, _16, _32, _58, _63, _WORD = map(np.uint64, (1, 16, 32, 58, 63, 2**32 - 1))
_FACTOR_HIGH, _FACTOR_LOW = map(np.uint64, (0x2360ED051FC65DA4, 0x4385DF649FCCF645))
_SALT_IN, _GROWTH_IN = map(np.uint64, (0x43B0D7E5, 0x931E8875))
_SALT_OUT, _GROWTH_OUT = map(np.uint64, (0x8B51F9DD, 0x58F38DED))
_OF_OLD, _OF_NEW = map(np.uint64, (0xCA01F9DD, 0x4973F715))


def words_of(number: int) -> list[int]:
    """Splits a number into words of 32 bits, as a SeedSequence does."""
    return [number >> shift & 2**32 - 1 for shift in range(0, number.bit_length() or 1, 32)]


@native
def seed(generator: Pointer, words: Pointer, count: int) -> None:
    """Seeds a generator from `count` words of 32 bits, at least four."""
    salt = _SALT_IN
    for n in range(4):
        generator[_POOL + n], salt = _hash(words[n], salt, _GROWTH_IN)
    for source in range(count):
        for n in range(4):
            if n != source:
                word = generator[_POOL + source] if source < 4 else words[source]
                hashed, salt = _hash(word, salt, _GROWTH_IN)
                mixed = _OF_OLD * generator[_POOL + n] - _OF_NEW * hashed & _WORD
                generator[_POOL + n] = mixed ^ mixed >> _16
    salt = _SALT_OUT
    for n in range(4):
        low, salt = _hash(generator[_POOL + 2 * n % 4], salt, _GROWTH_OUT)
        high, salt = _hash(generator[_POOL + 2 * n % 4 + 1], salt, _GROWTH_OUT)
        generator[n] = high << _32 | low
    generator[_STEP_HIGH] = generator[_STEP_HIGH] << _ONE | generator[_STEP_LOW] >> _63
    generator[_STEP_LOW] = generator[_STEP_LOW] << _ONE | _ONE
    generator[_HAS_HALF] = 0
    _increase(generator)
    draw(generator)


@native
def draw(generator: Pointer) -> Any:
    """Returns the next 64 bits."""
    high, low = generator[_HIGH], generator[_LOW]
    generator[_HIGH] = high * _FACTOR_LOW + low * _FACTOR_HIGH + _overflow(low, _FACTOR_LOW)
    generator[_LOW] = low * _FACTOR_LOW
    _increase(generator)
    folded, turn = generator[_HIGH] ^ generator[_LOW], generator[_HIGH] >> _58
    return folded >> turn | folded << (~turn + _ONE & _63)


@native
def shuffle(generator: Pointer, order: Pointer, count: int) -> None:
    """Runs Fisher-Yates. A draw is masked to the bits that it needs, and repeated if too high."""
    mask = _WORD
    for last in range(count - 1, 0, -1):
        while mask >> _ONE >= np.uint64(last):
            mask >>= _ONE
        other = np.intp(count)
        while other > last:
            other = np.intp(_half_draw(generator) & mask)
        order[last], order[other] = order[other], order[last]


@native
def _half_draw(generator: Pointer) -> Any:
    generator[_HAS_HALF] ^= _ONE
    if not generator[_HAS_HALF]:
        return generator[_HALF]
    whole = draw(generator)
    generator[_HALF] = whole >> _32
    return whole


@native
def _hash(word: Any, salt: Any, growth: Any) -> tuple[Any, Any]:
    """Returns the hashed word, and the next salt."""
    following = salt * growth & _WORD
    hashed = (word ^ salt) * following & _WORD
    return hashed ^ hashed >> _16, following


@native
def _increase(generator: Pointer) -> None:
    generator[_LOW] += generator[_STEP_LOW]
    generator[_HIGH] += generator[_STEP_HIGH] + np.uint64(generator[_LOW] < generator[_STEP_LOW])


@intrinsic
def _overflow(_: Any, a: Any, b: Any) -> Any:
    """Returns the upper 64 bits of a product."""

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> Any:
        wide = ir.IntType(128)
        product = builder.mul(*(builder.zext(factor, wide) for factor in arguments))
        return builder.trunc(builder.lshr(product, wide(64)), ir.IntType(64))

    return numba.uint64(numba.uint64, numba.uint64), generate
