"""Mends a few habits of Keras on JAX. No setting reaches them, so this uses private names."""

import contextlib
import contextvars
import sys
import types
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import keras
import numpy as np
from keras.src import backend as keras_backend
from keras.src.backend.common import stateless_scope
from keras.src.initializers import random_initializers
from keras.src.random import seed_generator
from keras.src.saving import serialization_lib
from keras.src.utils import jax_utils

_is_building = contextvars.ContextVar("is_building", default=False)
_attention = jax.nn.dot_product_attention


def install() -> None:
    """Changes nothing that another model of the same process would notice."""
    jax.nn.dot_product_attention = _attention_on_any_device
    random_initializers.random = _InitialDraws()
    seed_generator.jax_utils = types.SimpleNamespace(is_in_jax_tracing_scope=_would_repeat)
    shapes: Any = sys.modules.get("keras.src.backend.common.standardization")  # From Keras 3.16.
    for module in (shapes, serialization_lib):
        if hasattr(module, "tf"):
            module.tf = _ImportedTensorFlow()


@contextlib.contextmanager
def building() -> Iterator[None]:
    seed_generator.global_seed_generator()  # It must not be made within a trace.
    token = _is_building.set(True)
    try:
        yield
    finally:
        _is_building.reset(token)


def _attention_on_any_device(query: Any, key: Any, value: Any, *more: Any, **keys: Any) -> Any:
    """JAX asks for a kind of product in float16 that a CPU lacks, so there it gets float32."""
    if query.dtype != jnp.float16 or jax.default_backend() != "cpu":
        return _attention(query, key, value, *more, **keys)
    wide = (x.astype(jnp.float32) for x in (query, key, value))
    return _attention(*wide, *more, **keys).astype(jnp.float16)


def _would_repeat() -> bool:
    """Keras refuses a traced draw without a seed, unless we give its generator each call's seed."""
    derives_seeds = getattr(stateless_scope.get_stateless_scope(), "derives_seeds", False)
    return not (derives_seeds or _is_building.get()) and jax_utils.is_in_jax_tracing_scope()


class _ImportedTensorFlow:
    """Keras imports TensorFlow to ask whether a list is a `TensorShape`, which takes seconds."""

    @property
    def available(self) -> bool:
        return sys.modules.get("tensorflow") is not None

    def __getattr__(self, name: str) -> Any:
        return getattr(sys.modules.get("tensorflow"), name)


class _InitialDraws:
    """Draws first weights with NumPy. JAX would compile its generator anew for each shape."""

    def __getattr__(self, name: str) -> Any:
        own = getattr(keras_backend.random, name)
        if name not in _DISTRIBUTIONS or not _is_building.get():
            return own

        def draw(shape: Sequence[int], *given: Any, seed: Any, dtype: Any, **keys: Any) -> Any:
            if not isinstance(seed, int):
                return own(shape, *given, seed=seed, dtype=dtype, **keys)
            values = _DISTRIBUTIONS[name](
                np.random.default_rng(seed % 2**64), shape, *given, **keys
            )
            dtype = jnp.dtype(dtype or keras.config.floatx())
            return jnp.asarray(np.asarray(values, dtype), dtype)

        return draw


def _uniform(rng: np.random.Generator, shape: Any, minval: float = 0, maxval: float = 1) -> Any:
    return minval + (maxval - minval) * rng.random(shape, np.float32)


def _normal(rng: np.random.Generator, shape: Any, mean: float = 0, stddev: float = 1) -> Any:
    return mean + stddev * rng.standard_normal(shape, np.float32)


def _truncated_normal(
    rng: np.random.Generator, shape: Any, mean: float = 0, stddev: float = 1
) -> Any:
    values = rng.standard_normal(shape, np.float32)
    while (outside := np.abs(values) > 2).any():
        values[outside] = rng.standard_normal(outside.sum(), np.float32)
    return mean + stddev * values


_DISTRIBUTIONS: dict[str, Callable[..., Any]] = {
    "uniform": _uniform,
    "normal": _normal,
    "truncated_normal": _truncated_normal,
}
