"""The permutations that are drawn in NumPy, against TensorFlow's own."""

import numpy as np
import pytest
import tensorflow as tf

from pipeline import shuffling


@pytest.mark.parametrize("seed", [0, 2**32 - 1, 2**40 + 3])
def test_they_are_those_of_stateless_shuffle(seed):
    sizes = np.array([*range(1, 14), 1, 1000, 70_001, 2, 2, 3, 3])
    numbers = np.arange(len(sizes)) * (2**31 + 5)
    for number, size, found in zip(
        numbers, sizes, shuffling.permutations(seed, numbers, sizes), strict=True
    ):
        key = tf.constant([seed, number], tf.int64)
        np.testing.assert_array_equal(
            found, tf.random.experimental.stateless_shuffle(range(size), key)
        )
