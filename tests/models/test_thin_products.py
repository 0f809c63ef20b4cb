import itertools

import numpy as np
import pytest
import tensorflow as tf

from models import backend


@pytest.mark.parametrize(
    ("rows", "flip_left", "flip_right"), list(itertools.product([3, 20], [0, 1], [0, 1]))
)
def test_gradients_equal_tensorflows_own(rows, flip_left, flip_right):
    rng = np.random.default_rng(rows)
    left, right = (rng.normal(size=shape).astype("f") for shape in [(rows, 5), (5, 4)])
    factors = [
        tf.constant(m.T if flip else m) for m, flip in [(left, flip_left), (right, flip_right)]
    ]

    def objective(a, b):
        return tf.reduce_sum(tf.sin(tf.matmul(a, b, bool(flip_left), bool(flip_right))))

    def ours(*both):
        return backend.value_and_grad(lambda x: (objective(*x), ()), both, rows=3)[1]

    ours = backend.jit(ours, xla=True)
    with tf.GradientTape() as tape:
        tape.watch(factors)
        value = objective(*factors)
    for found, expected in zip(ours(*factors), tape.gradient(value, factors), strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-5)


@pytest.mark.parametrize(
    ("xla", "rows", "expected"), [(True, 10, True), (True, 17, False), (False, 10, False)]
)
def test_only_small_batches_under_xla_take_the_thin_path(xla, rows, expected):
    def gradient(x, kernel):
        return backend.value_and_grad(lambda w: (tf.reduce_sum(x @ w), ()), kernel, rows)[1]

    traced = backend.jit(gradient, xla=xla).get_concrete_function(tf.ones([rows, 2]), tf.eye(2))
    kinds = {operation.type for operation in traced.graph.get_operations()}
    assert ("XlaOptimizationBarrier" in kinds) is expected
