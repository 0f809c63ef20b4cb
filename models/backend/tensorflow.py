"""This is the back end for TensorFlow. Its functions have JAX's names where JAX has the same."""

import contextlib
import contextvars
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import keras
import numpy as np
import tensorflow as tf
from tensorflow.python.framework import config as tf_config

from models.backend import exact, thin_products

T = TypeVar("T")

Tensor = tf.Tensor
#: A compiled function raises this when it fails as it runs.
ExecutionError: Any = tf.errors.OpError

NAME = "tensorflow"
VERSIONS: dict[str, str] = {"tensorflow": tf.__version__}
#: A lost worker or a flaky file system raises these, so the work is worth another attempt.
TRANSIENT_ERRORS: tuple[Any, ...] = (
    tf.errors.AbortedError,
    tf.errors.DeadlineExceededError,
    tf.errors.FailedPreconditionError,
    tf.errors.InternalError,
    tf.errors.UnavailableError,
)

exact_matmul: Callable[[Any, Any], Any] = exact.matmul
exact_products: Callable[[], contextlib.AbstractContextManager[Any]] = exact.products

_in_xla = contextvars.ContextVar("in_xla", default=False)


def execution_error(kind: str, message: str) -> Exception:
    """Makes an `ExecutionError` like the one of the class `kind` that another process met."""
    return getattr(tf.errors, kind, tf.errors.UnknownError)(None, None, message)


def only_cpus() -> bool:
    return all(device.device_type == "CPU" for device in tf.config.get_visible_devices())


def has_gpu() -> bool:
    return bool(tf.config.get_visible_devices("GPU"))


def xla_trains_max_pooling() -> bool:
    """Says whether XLA takes the gradient of max pooling, as it does not for deterministic ops."""
    return not tf_config.is_op_determinism_enabled()


def profile(folder: str) -> contextlib.AbstractContextManager[Any]:
    """Traces the block into `folder`, for TensorBoard's profiler."""
    return tf.profiler.experimental.Profile(folder)


def in_xla() -> bool:
    """Says whether XLA will compile the code that is being traced, so that shapes are static."""
    return _in_xla.get()


def as_tensor(value: Any) -> Any:
    """Converts a NumPy array to a tensor of the same type, and a Python number to 32 bits.

    It is the only way to a constant of 64 bits: under JAX, `keras.ops` cuts one to 32 first.
    """
    return keras.ops.convert_to_tensor(value)


def jit(function: Callable[..., T], *, xla: bool = False) -> Any:
    """Returns `function` compiled. It is traced again for arguments of new shapes."""

    def traced(*arguments: Any) -> T:
        token = _in_xla.set(xla or in_xla())
        try:
            return function(*arguments)
        finally:
            _in_xla.reset(token)

    return tf.function(traced, jit_compile=xla or None, autograph=False)


def compile(function: Callable[..., T], *like: Any, xla: bool) -> Callable[..., T]:
    """Compiles `function` once, for trees with the shapes and types of `like`.

    With no `like`, the arguments of the first call stand for it. A size of None may vary.
    """
    outputs: list[T] = []
    concrete: list[Any] = []

    def trace(like: Sequence[Any]) -> None:
        def flat(*leaves: tf.Tensor) -> list[tf.Tensor]:
            outputs.append(function(*tf.nest.pack_sequence_as(like, leaves)))
            return tf.nest.flatten(outputs[0])

        graph = jit(flat, xla=xla).get_concrete_function(*tf.nest.flatten(_specs(like)))
        concrete.extend([graph, graph.captured_inputs])

    def call(*arguments: Any) -> T:
        if not concrete:
            trace(arguments)
        graph, captured = concrete
        leaves = [x if isinstance(x, tf.Tensor) else _tensor(x) for x in tf.nest.flatten(arguments)]
        # The public call matches arguments, which takes longer than a small client's training.
        return tf.nest.pack_sequence_as(outputs[0], graph._call_flat(leaves, captured))

    if like:
        trace(like)
    return call


def eager() -> Callable[..., Any]:
    """Returns a `run(function, *arguments)` for small work, which runs the Python at every call."""
    return lambda function, *arguments: function(*tf.nest.map_structure(as_tensor, arguments))


def eval_shape(function: Callable[..., T], *like: Any) -> T:
    """Returns leaves with the `shape` and `dtype` of what `function` gives, without running it."""
    return jit(function).get_concrete_function(*_specs(like)).structured_outputs


def value_and_grad(
    function: Callable[[T], tuple[Any, Any]], params: T, rows: int | None = None
) -> tuple[Any, T]:
    """Differentiates the first result of `function(params)`.

    Args:
        rows: The number of examples in the batch, by which a faster gradient may be chosen.

    Returns:
        The second result, and dense gradients in the structure of `params`.
    """
    params = tf.nest.map_structure(tf.identity, params)  # A tape can miss what a loop captures.
    leaves = tf.nest.flatten(params)
    if in_xla() and only_cpus() and rows is not None and rows <= thin_products.MAX_ROWS:
        # A tape does not honour overrides.
        with tf.compat.v1.get_default_graph().gradient_override_map(thin_products.OVERRIDES):
            value, auxiliary = function(params)
        grads = tf.gradients(value, leaves, unconnected_gradients="zero")
    else:
        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(leaves)
            value, auxiliary = function(params)
        grads = tape.gradient(value, leaves, unconnected_gradients="zero")
    # Making an embedding's gradient dense sums the rows of repeated ids.
    return auxiliary, tf.nest.pack_sequence_as(params, list(map(tf.convert_to_tensor, grads)))


def fori_loop(lower: Any, upper: Any, body: Callable[[Any, T], T], start: T, step: int = 1) -> T:
    """Runs `carry = body(number, carry)` for each number of the range, strictly in turn."""
    return tf.while_loop(
        lambda number, _: number < upper,
        lambda number, carry: (number + step, body(number, carry)),
        (tf.convert_to_tensor(lower), start),
        parallel_iterations=1,
    )[1]


def scan(
    body: Callable[[Any, T], tuple[T, Any]], start: T, count: Any, like: Any, length: int
) -> tuple[T, Any]:
    """Runs `carry, output = body(number, carry)` `count` times, and stacks the outputs.

    Args:
        like: A tree with the shapes of one output.
        length: The static length of the stacked outputs. Entries from `count` on mean nothing.
    """

    def write(number: tf.Tensor, both: tuple[T, Any]) -> tuple[T, Any]:
        carry, output = body(number, both[0])
        return carry, tf.nest.map_structure(lambda all, x: all.write(number, x), both[1], output)

    empty = tf.nest.map_structure(
        lambda x: tf.TensorArray(x.dtype, length, element_shape=x.shape), like
    )
    carry, written = fori_loop(0, count, write, (start, empty))
    return carry, tf.nest.map_structure(lambda all: all.stack(), written)


@contextlib.contextmanager
def building(seed: int) -> Iterator[None]:
    """Decides the first weights of the layers that are made within the block."""
    keras.utils.set_random_seed(seed)
    yield
    keras.random.uniform(())  # Makes the global seed generator now, and not within a trace.


def fold_in(seed: Any, number: Any) -> Any:
    """Derives an independent seed for `number`. A seed is two int32s."""
    return tf.random.experimental.stateless_fold_in(seed, tf.cast(number, tf.int32))


def uniform(seed: Any, shape: Sequence[Any], low: float = 0.0, high: float = 1.0) -> Any:
    return tf.random.stateless_uniform(shape, seed, low, high)


def normal(seed: Any, shape: Sequence[Any]) -> Any:
    return tf.random.stateless_normal(shape, seed)


def gather(array: Any, ids: Any) -> Any:
    """Returns these rows. Unlike `keras.ops.take`, it spends nothing on negative ids."""
    return tf.gather(array, ids)


def bitcast(array: Any, dtype: str) -> Any:
    """Reads the same bits as another type. `keras.ops.view` would need a static shape."""
    return tf.bitcast(array, dtype)


def unique_inverse(ids: Any) -> Any:
    """Numbers the distinct `ids` from 0, and returns the number of each entry."""
    return tf.unique(ids).idx


class RowVariable:
    """Keeps an array on its device, where it is read and written by rows and never copied.

    It takes a tensor's place in a trainer's state, but changes with every step. `np.asarray`
    copies it, for a checkpoint or an evaluation.
    """

    def __init__(self, value: Any) -> None:
        """A strategy passes its own variable, of which each replica has a copy."""
        self._variable = value if isinstance(value, tf.Variable) else tf.Variable(value, False)
        self.shape, self.dtype = self._variable.shape, self._variable.dtype

    def gather(self, ids: Any) -> Any:
        # The raw ops take the calling replica's copy, where a strategy's methods would synchronize.
        handle = self._variable.handle
        rows = tf.raw_ops.ResourceGather(resource=handle, indices=ids, dtype=self.dtype)
        return tf.ensure_shape(rows, [*ids.shape, *self.shape[1:]])

    def write(self, ids: Any, rows: Any) -> None:
        """Overwrites rows. A repeated id must come with the same row each time."""
        tf.raw_ops.ResourceScatterUpdate(resource=self._variable.handle, indices=ids, updates=rows)

    def add(self, ids: Any, rows: Any) -> None:
        tf.raw_ops.ResourceScatterAdd(resource=self._variable.handle, indices=ids, updates=rows)

    def assign(self, value: Any) -> None:
        if value is not self:
            self._variable.assign(value, read_value=False)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(tf.convert_to_tensor(self), dtype)

    def __tf_tensor__(self, dtype: Any = None, name: str | None = None) -> tf.Tensor:
        return self._variable.read_value()


def _specs(tree: Any) -> Any:
    return tf.nest.map_structure(lambda leaf: tf.TensorSpec(leaf.shape, leaf.dtype), tree)


def _tensor(value: Any) -> tf.Tensor:
    return tf.convert_to_tensor(value) if isinstance(value, RowVariable) else tf.constant(value)
