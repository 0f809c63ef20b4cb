import keras
import numpy as np
import pytest
import tensorflow as tf

from pipeline.errors import InputError
from pipeline.plugins import Choice
from training.optimizers import OPTIMIZERS

START = np.random.default_rng(0).normal(size=(3, 2)).astype(np.float32)
GRADIENTS = np.random.default_rng(1).normal(size=(6, 3, 2)).astype(np.float32)


def descend(name, start=START, gradients=GRADIENTS, **options):
    optimizer = OPTIMIZERS.bind(Choice(name=name, **options), "optimizer")()
    weights = {"w": tf.constant(start)}
    state = optimizer.initialize(weights)
    for gradient in gradients:
        state, weights = optimizer.apply(state, weights, {"w": tf.constant(gradient)})
    return weights["w"].numpy()


@pytest.mark.parametrize(
    ("name", "options", "peer"),
    [
        ("sgd", {}, keras.optimizers.SGD),
        ("sgd", {"momentum": 0.8, "nesterov": True}, keras.optimizers.SGD),
        ("momentum", {"momentum": 0.9}, keras.optimizers.SGD),
        ("rmsprop", {}, keras.optimizers.RMSprop),
        ("adagrad", {"learning_rate": 0.3}, keras.optimizers.Adagrad),
        ("adam", {}, keras.optimizers.Adam),
        ("adam", {"learning_rate": 0.1, "beta_1": 0.5, "epsilon": 0.01}, keras.optimizers.Adam),
        ("adamw", {"learning_rate": 0.1, "weight_decay": 0.3}, keras.optimizers.AdamW),
    ],
)
def test_it_moves_as_keras_does(name, options, peer):
    variable, optimizer = keras.Variable(START), peer(**options)
    for gradient in GRADIENTS:
        optimizer.apply([tf.constant(gradient)], [variable])
    moved = descend(name, **options) - START
    np.testing.assert_allclose(moved, variable.numpy() - START, rtol=1e-3, atol=1e-6)


def test_yogi_follows_its_paper():
    w, m, v = START.astype(np.float64), 0.0, 1e-6
    for t, g in enumerate(GRADIENTS, 1):
        m = 0.9 * m + 0.1 * g
        v = v - 0.001 * np.sign(v - g**2) * g**2
        w = w - 0.01 * np.sqrt(1 - 0.999**t) / (1 - 0.9**t) * m / (np.sqrt(v) + 1e-3)
    np.testing.assert_allclose(descend("yogi"), w, atol=1e-5)


def test_adamw_does_not_decay_a_bias():
    bias = {"start": START[0], "gradients": GRADIENTS[:, 0]}
    np.testing.assert_array_equal(descend("adamw", weight_decay=9, **bias), descend("adam", **bias))


def test_a_mistyped_option_is_named():
    with pytest.raises(InputError, match=r"optimizer\.lerning_rate.*'learning_rate'"):
        descend("adam", lerning_rate=1)
