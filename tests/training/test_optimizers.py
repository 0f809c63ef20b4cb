import keras
import numpy as np
import pytest

from models.backend import as_tensor
from pipeline.errors import InputError
from pipeline.plugins.registry import Choice
from training.optimizers import OPTIMIZERS

pytestmark = pytest.mark.backends

START = np.random.default_rng(0).normal(size=(3, 2)).astype(np.float32)
GRADIENTS = np.random.default_rng(1).normal(size=(6, 3, 2)).astype(np.float32)


def bind(name, **options):
    return OPTIMIZERS.bind(Choice(name=name, **options), "optimizer")()


def descend(name, start=START, gradients=GRADIENTS, **options):
    optimizer = bind(name, **options)
    weights = {"w": as_tensor(start)}
    state = optimizer.initialize(weights)
    for gradient in gradients:
        state, weights = optimizer.apply(state, weights, {"w": as_tensor(gradient)})
    return np.asarray(weights["w"])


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
        ("sgd", {"learning_rate": 0.1, "weight_decay": 0.3}, keras.optimizers.SGD),
        ("lamb", {"learning_rate": 0.1}, keras.optimizers.Lamb),
    ],
)
@pytest.mark.exhaustive(on="jax")
def test_it_moves_as_keras_does(name, options, peer):
    variable, optimizer = keras.Variable(START), peer(**options)
    for gradient in GRADIENTS:
        optimizer.apply([as_tensor(gradient)], [variable])
    moved = descend(name, **options) - START
    np.testing.assert_allclose(moved, variable.numpy() - START, rtol=1e-3, atol=1e-6)


def moments(g, m, v, beta_2=0.999):
    return 0.9 * m + 0.1 * g, beta_2 * v + (1 - beta_2) * g**2


def adam(w, g, t, m=0, v=0):
    m, v = moments(g, m, v)
    return np.sqrt(1 - 0.999**t) / (1 - 0.9**t) * m / (np.sqrt(v) + 1e-7), m, v


def adamw(w, g, t, m=0, v=0):
    step, m, v = adam(w, g, t, m, v)
    return step + 0.004 * w * (w.ndim > 1), m, v


def nadam(w, g, t, m=0, v=0):
    m, v = moments(g, m, v)
    ahead = 0.9 * m / (1 - 0.9 ** (t + 1)) + 0.1 * g / (1 - 0.9**t)
    return ahead / (np.sqrt(v / (1 - 0.999**t)) + 1e-7), m, v


def lamb(w, g, t, m=0, v=0):
    m, v = moments(g, m, v)
    r = m / (1 - 0.9**t) / (np.sqrt(v / (1 - 0.999**t)) + 1e-7)
    if w.ndim > 1:
        r = (r + 0.3 * w) * np.linalg.norm(w) / np.linalg.norm(r + 0.3 * w)
    return r, m, v


def yogi(w, g, t, m=0, v=1e-6):
    m, v = 0.9 * m + 0.1 * g, v - 0.001 * np.sign(v - g**2) * g**2
    return np.sqrt(1 - 0.999**t) / (1 - 0.9**t) * m / (np.sqrt(v) + 1e-3), m, v


def fedadam(w, g, t, m=0, v=1e-6):
    m, v = moments(g, m, v, 0.99)
    return m / (np.sqrt(v) + 1e-3), m, v


def fedyogi(w, g, t, m=0, v=1e-6):
    m, v = 0.9 * m + 0.1 * g, v - 0.01 * np.sign(v - g**2) * g**2
    return m / (np.sqrt(v) + 1e-3), m, v


#: From the weights, gradient, step and slots: what the rate multiplies, and the next slots.
ORACLES = {
    "sgd": lambda w, g, t: (g,),
    "momentum": lambda w, g, t, m=0: (0.9 * m + g, 0.9 * m + g),
    "rmsprop": lambda w, g, t, v=0: (g / np.sqrt((v := 0.9 * v + 0.1 * g**2) + 1e-7), v),
    "adagrad": lambda w, g, t, v=0.1: (g / np.sqrt(v + g**2 + 1e-7), v + g**2),
    "fedadagrad": lambda w, g, t, v=1e-6: (g / (np.sqrt(v + g**2) + 1e-3), v + g**2),
    **{rule.__name__: rule for rule in (adam, adamw, nadam, lamb, yogi, fedadam, fedyogi)},
}


@pytest.mark.parametrize("name", OPTIMIZERS.entries)
def test_it_equals_numpy_on_a_matrix_and_a_vector(name):
    options = {"learning_rate": 0.1} | ({"weight_decay": 0.3} if name == "lamb" else {})
    for start, gradients in ((START, GRADIENTS), (START[0], GRADIENTS[:, 0])):
        w, slots = start.astype(np.float64), []
        for t, g in enumerate(gradients.astype(np.float64), 1):
            step, *slots = ORACLES[name](w, g, t, *slots)
            w = w - 0.1 * step
        np.testing.assert_allclose(descend(name, start, gradients, **options), w, atol=1e-5)


def test_lamb_moves_a_matrix_of_zeros_and_keeps_one_without_a_gradient():
    assert np.abs(descend("lamb", 0 * START, GRADIENTS[:1])).min() > 9e-4
    np.testing.assert_array_equal(descend("lamb", START, 0 * GRADIENTS), START)


@pytest.mark.parametrize("key", ["clipvalue", "clipnorm", "global_clipnorm"])
@pytest.mark.exhaustive(on="jax")
def test_clipping_equals_keras(key):
    options = {"learning_rate": 1.0, key: 0.7}
    gradients = [as_tensor(g) for g in (GRADIENTS[0], GRADIENTS[1] / 100, 0 * GRADIENTS[2])]
    variables = [keras.Variable(START) for _ in gradients]
    keras.optimizers.SGD(**options).apply(gradients, variables)
    optimizer, weights = bind("sgd", **options), dict.fromkeys(range(3), as_tensor(START))
    _, moved = optimizer.apply(optimizer.initialize(weights), weights, dict(enumerate(gradients)))
    np.testing.assert_allclose(list(moved.values()), [v.numpy() for v in variables], atol=1e-6)


def test_lookahead_and_the_average_equal_numpy():
    optimizer = bind("sgd", lookahead={"every": 2, "share": 0.3}, moving_average=0.8)
    weights = {"w": as_tensor(START)}
    state, fast, slow, path = optimizer.initialize(weights), START, START, []
    for t, g in enumerate(GRADIENTS[:5], 1):
        state, weights = optimizer.apply(state, weights, {"w": as_tensor(g)})
        fast = fast - 0.01 * g
        if t % 2 == 0:
            fast = slow = slow + 0.3 * (fast - slow)
        path.append(fast)
        average = np.average(path, axis=0, weights=0.8 ** np.arange(t)[::-1])
        np.testing.assert_allclose(weights["w"], fast, atol=1e-6)
        np.testing.assert_allclose(state["average"]["w"], average, atol=1e-6)


@pytest.mark.parametrize(
    ("keys", "scores", "rates"),
    [
        (True, [3, 2, 2, 2, 2, 1, 1, np.nan], [8, 8, 8, 4, 4, 4, 4, 2]),
        ({"metric": "auc", "patience": 1}, [1, 2, 1, 3, 3], [8, 8, 4, 4, 2]),
        ({"mode": "max", "patience": 1, "min_delta": 1}, [1, 2, 4], [8, 4, 4]),
        ({"patience": 1, "cooldown": 1, "min_factor": 0.2}, [1] * 7, [8, 4, 4, 2, 2, 1.6, 1.6]),
    ],
)
def test_a_plateau_lowers_the_rate(keys, scores, rates):
    optimizer, weights = bind("sgd", learning_rate=8, plateau=keys), {"w": keras.ops.zeros([])}
    state, found = optimizer.initialize(weights), []
    for score in scores:
        state = optimizer.evaluated(state, {optimizer.plateau.column: score})
        state, moved = optimizer.apply(state, weights, {"w": -keras.ops.ones([])})
        found.append(float(moved["w"]))
    assert found == pytest.approx(rates)


def test_adamw_does_not_decay_a_bias():
    bias = {"start": START[0], "gradients": GRADIENTS[:, 0]}
    np.testing.assert_array_equal(descend("adamw", weight_decay=9, **bias), descend("adam", **bias))


def test_a_mistyped_option_is_named():
    with pytest.raises(InputError, match=r"optimizer\.lerning_rate.*'learning_rate'"):
        descend("adam", lerning_rate=1)
