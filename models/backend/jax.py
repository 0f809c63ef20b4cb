"""This is the back end for JAX. `models.backend.tensorflow` documents each name."""

import contextlib
import functools
import random
import warnings
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import keras
import numpy as np
from jax import lax

from models.backend import keras_on_jax

T = TypeVar("T")

Tensor = jax.Array
ExecutionError = jax.errors.JaxRuntimeError

NAME = "jax"
VERSIONS = {"jax": jax.__version__}
#: A call that has failed on a device fails again, so none is worth another attempt.
TRANSIENT_ERRORS: tuple[type[Exception], ...] = ()
#: What stands for a size that may vary, where only shapes are asked for.
_ANY_SIZE = 7

# As under TensorFlow, a count or a sum that asks for 64 bits gets them, and nothing else does.
if hasattr(keras.config, "set_x64_mode"):
    keras.config.set_x64_mode("explicit_x64")
else:
    jax.config.update("jax_explicit_x64_dtypes", "allow")
warnings.filterwarnings("ignore", "Some donated buffers were not usable")
keras_on_jax.install()


def execution_error(kind: str, message: str) -> Exception:
    return ExecutionError(message)


def only_cpus() -> bool:
    return jax.default_backend() == "cpu"


def has_gpu() -> bool:
    return jax.default_backend() == "gpu"


def xla_trains_max_pooling() -> bool:
    return True


def profile(folder: str) -> contextlib.AbstractContextManager[Any]:
    return jax.profiler.trace(folder)


def in_xla() -> bool:
    return True


def as_tensor(value: Any) -> Any:
    if isinstance(value, jax.Array):
        return value
    if hasattr(value, "__array__") and not isinstance(value, keras.Variable):
        return jnp.asarray(np.asarray(value), value.dtype)  # Unasked, it would drop to 32 bits.
    return keras.ops.convert_to_tensor(value)


def jit(function: Callable[..., T], *, xla: bool = False) -> Any:
    compiled = jax.jit(function)
    return lambda *arguments: compiled(*jax.tree.map(_argument, arguments))


def compile(function: Callable[..., T], *like: Any, xla: bool) -> Callable[..., T]:
    return jit(_knowing_sizes(function, like))


def eager() -> Callable[..., Any]:
    # JAX's own eager mode compiles each operation, which takes far longer than to compile them all
    # together. A GPU's default products would also round too much for results to be compared.
    programs: dict[str, Any] = {}

    def run(function: Callable[..., T], *arguments: Any) -> T:
        arguments = jax.tree.map(as_tensor, arguments)
        with jax.default_matmul_precision("highest"):
            traced, like = jax.make_jaxpr(lambda *x: function(*x), return_shape=True)(*arguments)
        if any(isinstance(x, jax.core.Tracer) for x in traced.consts):
            raise TypeError(
                "it uses a tensor of an earlier call. Remove @jax.jit from its methods, as fedbeam "
                "compiles the whole step, and keep no tensor in an attribute."
            )
        values, split = [*traced.consts, *jax.tree.leaves(arguments)], len(traced.consts)

        def program(*values: Any) -> Any:
            return jax.core.eval_jaxpr(traced.jaxpr, values[:split], *values[split:])

        lowered = jax.jit(program, keep_unused=True).lower(*values)
        if (text := lowered.as_text()) not in programs:
            programs[text] = lowered.compile({"xla_backend_optimization_level": 0})
        return jax.tree.unflatten(jax.tree.structure(like), programs[text](*values))

    return run


def eval_shape(function: Callable[..., T], *like: Any) -> T:
    return jax.eval_shape(_knowing_sizes(function, like), *specs(like))


def specs(tree: Any) -> Any:
    """Returns the shapes and types of a tree's leaves, as JAX traces a function on them."""

    def spec(leaf: Any) -> Any:
        shape = [_ANY_SIZE if size is None else size for size in leaf.shape]
        return jax.ShapeDtypeStruct(shape, jnp.dtype(leaf.dtype))

    return jax.tree.map(spec, tree, is_leaf=lambda x: hasattr(x, "dtype"))


def value_and_grad(
    function: Callable[[T], tuple[Any, Any]], params: T, rows: int | None = None
) -> tuple[Any, T]:
    grads, auxiliary = jax.grad(function, has_aux=True)(params)
    return auxiliary, grads


def fori_loop(lower: Any, upper: Any, body: Callable[[Any, T], T], start: T, step: int = 1) -> T:
    if step == 1:
        return lax.fori_loop(lower, upper, body, start)
    count = (upper - lower + step - 1) // step
    return lax.fori_loop(0, count, lambda n, carry: body(lower + n * step, carry), start)


def scan(
    body: Callable[[Any, T], tuple[T, Any]], start: T, count: Any, like: Any, length: int
) -> tuple[T, Any]:
    def write(number: Any, both: tuple[T, Any]) -> tuple[T, Any]:
        carry, output = body(number, both[0])
        return carry, jax.tree.map(lambda all, x: all.at[number].set(x), both[1], output)

    empty = jax.tree.map(lambda x: jnp.zeros((length, *x.shape), x.dtype), like)
    return lax.fori_loop(0, count, write, (start, empty))


def building(seed: int) -> contextlib.AbstractContextManager[None]:
    # Keras's own call would import TensorFlow, to seed that too.
    random.seed(seed)
    np.random.seed(seed)
    return keras_on_jax.building()


def fold_in(seed: Any, number: Any) -> Any:
    word = lax.bitcast_convert_type(jnp.asarray(number).astype(jnp.int32), jnp.uint32)
    key = jax.random.fold_in(_key(seed), word)
    return lax.bitcast_convert_type(jax.random.key_data(key), jnp.int32)


def uniform(seed: Any, shape: Sequence[Any], low: float = 0.0, high: float = 1.0) -> Any:
    return jax.random.uniform(_key(seed), shape, jnp.float32, low, high)


def normal(seed: Any, shape: Sequence[Any]) -> Any:
    return jax.random.normal(_key(seed), shape, jnp.float32)


def gather(array: Any, ids: Any) -> Any:
    return jnp.take(array, ids, axis=0, mode="clip")


def exact_matmul(left: Any, right: Any) -> Any:
    return jnp.matmul(left, right, precision="highest")


def exact_products() -> contextlib.AbstractContextManager[Any]:
    return jax.default_matmul_precision("highest")


def bitcast(array: Any, dtype: str) -> Any:
    return lax.bitcast_convert_type(array, jnp.dtype(dtype))


def unique_inverse(ids: Any) -> Any:
    return jnp.unique(ids, return_inverse=True, size=ids.shape[0])[1]


class RowVariable:
    """Keeps an array in the host's memory, which has room for tables that no device has.

    JAX would also compile anew for each number of rows.
    """

    def __init__(self, value: Any) -> None:
        self._array = np.array(value)
        self.shape, self.dtype = self._array.shape, self._array.dtype

    def gather(self, ids: Any) -> Any:
        return self._array[np.asarray(ids)]

    def write(self, ids: Any, rows: Any) -> None:
        self._array[np.asarray(ids)] = np.asarray(rows)

    def add(self, ids: Any, rows: Any) -> None:
        np.add.at(self._array, np.asarray(ids), np.asarray(rows))

    def assign(self, value: Any) -> None:
        self._array[...] = np.asarray(value)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self._array, dtype)


def _knowing_sizes(function: Callable[..., T], like: Any) -> Callable[..., T]:
    """Code for sizes that vary works them out with tensors, which JAX must then do as it traces."""
    leaves = jax.tree.leaves(like, is_leaf=lambda x: hasattr(x, "dtype"))
    varies = any(None in getattr(leaf, "shape", ()) for leaf in leaves)
    return jax.ensure_compile_time_eval()(function) if varies else function


def _argument(value: Any) -> Any:
    """Leaves to JAX's own, faster transfer what it passes on as it is."""
    is_plain = isinstance(value, np.ndarray | np.generic) and value.dtype.itemsize < 8
    return value if is_plain else as_tensor(value)


_key_of = functools.partial(jax.random.wrap_key_data, impl="threefry2x32")


def _key(seed: Any) -> Any:
    return _key_of(lax.bitcast_convert_type(jnp.asarray(seed, jnp.int32), jnp.uint32))
