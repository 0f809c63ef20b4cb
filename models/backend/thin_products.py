"""This is a faster gradient of a dense layer's kernel on a small batch, for XLA on a CPU.

That gradient is a matrix product whose inner size is the batch. XLA would write it out whole and
read it back to update the kernel. Spelt as a sum of outer products, it fuses into the update.
"""

import functools
import operator
from typing import Any

import tensorflow as tf
from tensorflow.compiler.tf2xla.python import xla

#: Beyond this many rows, the matrix product is the faster.
MAX_ROWS = 16
#: For `tf.Graph.gradient_override_map`.
OVERRIDES = {"MatMul": "FedbeamThinMatMul"}


@tf.RegisterGradient(OVERRIDES["MatMul"])
def _gradient(op: tf.Operation, upstream: tf.Tensor) -> Any:
    left, right = op.inputs
    flip_left, flip_right = op.get_attr("transpose_a"), op.get_attr("transpose_b")
    if flip_left:
        of_left = tf.matmul(right, upstream, transpose_a=flip_right, transpose_b=True)
        left = tf.transpose(left)
    else:
        of_left = tf.matmul(upstream, right, transpose_b=not flip_right)
    return of_left, _product(upstream, left) if flip_right else _product(left, upstream)


def _product(left: tf.Tensor, right: tf.Tensor) -> tf.Tensor:
    """Returns the transpose of `left`, times `right`."""
    rows = left.shape[0]
    if not rows or rows > MAX_ROWS or left.dtype != tf.float32:
        return tf.matmul(left, right, transpose_a=True)
    # Without the barrier, XLA computes both factors anew for every cell of the product.
    left, right = (xla.optimization_barrier(factor)[0] for factor in (left, right))
    return functools.reduce(operator.add, (left[n][:, None] * right[n] for n in range(rows)))
