"""These are TensorFlow's matrix products with all of float32's digits.

By default a GPU rounds the factors to TF32's 11 bits, and a TPU to bfloat16's 8. TensorFlow's one
switch for that belongs to a process, so it reaches neither a pod's servers nor an export.
"""

import contextlib
import contextvars
from collections.abc import Iterator
from typing import Any, Literal

import tensorflow as tf

Device = Literal["CPU", "GPU", "TPU"]

_target: contextvars.ContextVar[Device | None] = contextvars.ContextVar("target", default=None)


@contextlib.contextmanager
def traced_for(device: Device) -> Iterator[None]:
    """Makes the block's graphs right for this kind of device, whatever this machine has."""
    token = _target.set(device)
    try:
        yield
    finally:
        _target.reset(token)


def matmul(left: Any, right: Any) -> tf.Tensor:
    """Multiplies two matrices. Its gradient is as exact."""
    left, right = tf.convert_to_tensor(left), tf.convert_to_tensor(right)
    device = _target.get() or _own_device()
    if device == "TPU":  # It has no float64. XLA fuses this, and keeps it off the matrix unit.
        return tf.reduce_sum(left[:, :, None] * right, axis=1)
    if device == "GPU":
        return tf.cast(tf.cast(left, tf.float64) @ tf.cast(right, tf.float64), left.dtype)
    return left @ right


@contextlib.contextmanager
def products() -> Iterator[None]:
    """Makes every product exact that the block runs at once, outside a compiled function."""
    before = tf.config.experimental.tensor_float_32_execution_enabled()
    tf.config.experimental.enable_tensor_float_32_execution(False)
    try:
        yield
    finally:
        tf.config.experimental.enable_tensor_float_32_execution(before)


def _own_device() -> Device:
    if isinstance(tf.distribute.get_strategy(), tf.distribute.TPUStrategy):
        return "TPU"
    return "GPU" if tf.config.get_visible_devices("GPU") else "CPU"
