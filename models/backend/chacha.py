"""Draws Gaussian noise on a device from a key of 256 bits, where JAX's own keys have 64.

The bits are the key stream of ChaCha20 (RFC 8439) with a nonce of zero, so no key may serve twice.
"""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

_CONSTANTS = np.frombuffer(b"expand 32-byte k", "<u4")
#: A block's 16 words make 5 pairs of numbers, each from two for its radius and one for its angle.
_PAIRS = 5


def normal(key: bytes, entries: int) -> jax.Array:
    """Returns standard normal float32s."""
    return _normal(np.frombuffer(key, "<u4"), entries)


@functools.partial(jax.jit, static_argnums=1)
def _normal(key: jax.Array, entries: int) -> jax.Array:
    words = blocks(key, -(-entries // (2 * _PAIRS))).astype(jnp.float32) * 2.0**-32
    high, low, turn = words[: 3 * _PAIRS].reshape(3, _PAIRS, -1)
    # Box and Muller's transform. With 32 bits, no number could exceed 6.8, and a sum beyond that
    # would betray a client. With 64, that bound is 9.5, and has a chance far below any delta.
    radius = jnp.sqrt(-2 * jnp.log(jnp.minimum(high + (low + 2.0**-33) * 2.0**-32, 1)))
    angle = 2 * np.pi * turn
    return (radius * jnp.stack([jnp.cos(angle), jnp.sin(angle)])).ravel()[:entries]


def blocks(key: jax.Array, count: int) -> jax.Array:
    """Returns the first `count` blocks of the stream of 8 words of key, as columns of 16 words."""
    fixed = jnp.concatenate([_CONSTANTS, key, jnp.zeros(4, jnp.uint32)])
    start = jnp.tile(fixed[:, None], (1, count)).at[12].set(jnp.arange(count, dtype=jnp.uint32))

    def two_rounds(_: int, rows: list[jax.Array]) -> list[jax.Array]:
        diagonals = [jnp.roll(row, -n, 0) for n, row in enumerate(_quarter_round(*rows))]
        return [jnp.roll(row, n, 0) for n, row in enumerate(_quarter_round(*diagonals))]

    return start + jnp.concatenate(lax.fori_loop(0, 10, two_rounds, jnp.split(start, 4)))


def _quarter_round(a: jax.Array, b: jax.Array, c: jax.Array, d: jax.Array) -> list[jax.Array]:
    for first, second in ((16, 12), (8, 7)):
        a += b
        d = _rotated(d ^ a, first)
        c += d
        b = _rotated(b ^ c, second)
    return [a, b, c, d]


def _rotated(words: jax.Array, bits: int) -> jax.Array:
    return words << bits | words >> 32 - bits
