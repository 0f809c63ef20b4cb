"""The attacks and adversarial training, against closed forms on linear models."""

import functools
import itertools

import numpy as np
import pytest
from keras import ops

from models import backend
from models.attacks.adversary import Adversary
from models.attacks.ascent import ascend
from models.attacks.ball import Ball
from models.attacks.config import Adversarial, Attack
from models.attacks.generator import Generator
from models.attacks.target import Target
from models.coordinates import Coordinates, is_continuous
from pipeline.prepared.manifest import FeatureInfo
from tests.models.conftest import FEATURES
from training import gradients

pytestmark = [pytest.mark.backends, pytest.mark.exhaustive(on="jax")]

SEED = np.array([1, 2], np.int32)
VECTOR = {"x": FeatureInfo(type="vector", means=[0] * 6, stds=[1] * 6)}
IMAGE = {"x": FeatureInfo(type="image", shape=(2, 3, 1))}
W = np.array([0.5, -1, 2, 0.1, -0.3, 0], np.float32)
NORMS = {"linf": np.inf, "l2": 2}
MIXED = Coordinates({name: info for name, info in FEATURES.items() if is_continuous(info)})


def linear(make_task, features, scale=1):
    """Logistic regression with the weights W, a batch as points, and each label's sign."""
    task, batch = make_task("linear", "binary", features=features)
    weights = {"output/kernel": ops.array(scale * W[:, None]), "output/bias": ops.zeros(1)}
    target = Target(task, weights, batch, Coordinates(features))
    points = np.array(target.coordinates.join(batch.features))
    return target, points, 2 * np.array(batch.label)[:, None] - 1


def run(target, seed=SEED, **keys):
    attack = Attack(**keys)
    ball = Ball(attack, target.coordinates, target.batch.features)
    return np.array(ascend(attack, ball, target.log_odds, seed))


@pytest.mark.parametrize("norm", NORMS)
@pytest.mark.parametrize(
    "keys",
    [
        {"name": "fgsm"},
        {"name": "pgd", "steps": 6, "step_size": 3},
        {"name": "momentum_pgd", "steps": 6, "step_size": 3, "restarts": 2},
    ],
)
@pytest.mark.parametrize("scale", [1, 1e4])  # At the second, cross-entropy has no gradient left.
def test_an_attack_finds_a_linear_models_worst_point(make_task, keys, norm, scale):
    target, x, sign = linear(make_task, VECTOR, scale)
    direction = np.sign(W) if norm == "linf" else W / np.linalg.norm(W)
    found = run(target, epsilon=0.3, norm=norm, **keys)
    np.testing.assert_allclose(found[:, :5], (x - 0.3 * sign * direction)[:, :5], atol=1e-3)


def test_pixels_stop_at_their_range_and_l2_spends_the_rest_elsewhere(make_task):
    target, x, sign = linear(make_task, IMAGE)
    found = run(target, name="fgsm", epsilon=0.4)
    np.testing.assert_allclose(found, np.clip(x - 0.4 * sign * np.sign(W), 0, 1), atol=1e-6)

    # The optimum is the clipped ray along -W, as far as the ball allows.
    rays = np.clip(x - np.linspace(0, 20, 40001)[:, None, None] * sign * W, 0, 1)
    best = np.where(np.linalg.norm(rays - x, axis=2) <= 0.4, -(sign * rays) @ W, -np.inf).max(0)
    found = run(target, epsilon=0.4, norm="l2", steps=12, step_size=0.4)
    np.testing.assert_allclose(-(sign * found) @ W, best, atol=0.005)


def test_the_odds_have_the_direction_of_cross_entropys_gradient(make_task):
    task, batch = make_task({"name": "mlp", "hidden": 8}, features=VECTOR)
    weights, x = task.initial_weights(), batch.features["x"]

    def loss(x):
        logits = task.outputs(weights, {"x": x})
        return ops.sum(ops.sparse_categorical_crossentropy(batch.label, logits, True)), logits

    found = run(Target(task, weights, batch, Coordinates(VECTOR)), name="fgsm", epsilon=0.1)
    np.testing.assert_allclose(
        found, x + 0.1 * np.sign(backend.value_and_grad(loss, x)[1]), atol=1e-6
    )


def climb(height, rows, **keys):
    """Where an attack ends on a function of one number, from 0 and within 1."""
    attack = Attack(epsilon=1, **keys)
    coordinates = Coordinates({"x": FeatureInfo(type="numeric")})
    ball = Ball(attack, coordinates, {"x": ops.zeros([rows, 1])})
    return np.array(ascend(attack, ball, lambda x: (height(x[:, 0]),) * 2, SEED))[:, 0]


def test_restarts_keep_the_best_of_independent_starts():
    def two_peaks(x):  # The higher is at 1, and a quarter of the starts lead there.
        return ops.maximum(10 * (x - 0.5), 0.5 - x)

    for restarts in (1, 4):
        share = np.mean(climb(two_peaks, 4000, steps=10, restarts=restarts) == 1)
        assert share == pytest.approx(1 - 0.75**restarts, abs=0.03)


def test_momentum_carries_an_attack_over_a_flat_stretch():
    def stairs(x):
        return ops.minimum(x, 0.0) + ops.relu(x - 0.6)

    plain, carried = (climb(stairs, 2000, name=n, steps=20) for n in ("pgd", "momentum_pgd"))
    assert np.mean(plain == 1) == pytest.approx(0.2, abs=0.03)
    assert np.mean(carried == 1) == pytest.approx(0.7, abs=0.03)


def test_l2_starts_are_uniform_in_the_ball():
    ball = Ball(Attack(epsilon=2, norm="l2"), Coordinates(VECTOR), {"x": ops.zeros([5000, 6])})
    volumes = np.sort(np.linalg.norm(ball.draw(SEED), axis=1) / 2) ** 6
    assert np.abs(volumes - np.linspace(0, 1, 5000)).max() < 0.03


@pytest.mark.parametrize("norm", NORMS)
def test_no_perturbation_leaves_its_ball_or_the_pixel_range(make_task, norm):
    task, batch = make_task({"name": "mlp", "hidden": 8})
    rng, features = np.random.default_rng(0), dict(batch.features)
    is_missing = rng.random(32) < 0.3
    features["size (m²)"] = ops.array(np.c_[~is_missing * 1.5, is_missing], "float32")
    features["front view"] = ops.array(rng.choice([0, 1, 128, 255], (32, 5, 6, 3)), "uint8")
    batch, clean = batch._replace(features=features), np.array(MIXED.join(features))
    names = ["fgsm", "pgd", "momentum_pgd", "generator"]
    for name, scale in itertools.product(names, [0, 1e-15, 1, 1e15, np.nan]):
        weights = {
            n: x * (scale if "output" in n else 1) for n, x in task.initial_weights().items()
        }
        target = Target(task, weights, batch, MIXED)
        keys = {"name": name, "norm": norm, "epsilon": 10 ** rng.uniform(-3, 1)}
        if name == "generator":
            generator = Generator(Attack(hidden=4, **keys), MIXED.size, 3, seed=0)
            own = {n: 100 * x for n, x in generator.initial_weights().items()}
            points = np.array(generator.perturb(own, target))
        else:
            steps = {} if name == "fgsm" else {"steps": 2, "step_size": 10 ** rng.uniform(-2, 4)}
            points = run(target, ops.array(rng.integers(2**31, size=2), "int32"), **keys | steps)
        moved, after = np.linalg.norm(points - clean, NORMS[norm], axis=1), MIXED.split(points)
        assert moved.max() <= keys["epsilon"] * (1 + 1e-6) + 1e-6
        assert scale != 1 or moved.max() > keys["epsilon"] / 10
        assert 0 <= np.min(after["front view"]) <= np.max(after["front view"]) <= 1
        numbers = np.array(after["size (m²)"])
        assert (numbers[:, 1] == is_missing).all() and not numbers[is_missing, 0].any()


@pytest.mark.parametrize(("name", "xla"), [("fgsm", False), ("pgd", True)])
def test_training_minimizes_the_robust_logistic_loss(make_task, name, xla):
    target, x, sign = linear(make_task, VECTOR)
    task, batch = target.task, target.batch
    task.adversary = Adversary(Adversarial(name=name, epsilon=0.2), target.coordinates)
    step = backend.jit(functools.partial(gradients.compute, task), xla=xla)
    found = step(target.weights, batch, SEED, 1.0)
    margins = (sign * x) @ W - 0.2 * np.abs(W).sum()
    slope = -(1 / (1 + np.exp(margins))) @ (sign * x - 0.2 * np.sign(W))
    np.testing.assert_allclose(found.loss, np.logaddexp(0, -margins).sum(), rtol=1e-5)
    np.testing.assert_allclose(found.gradients["output/kernel"][:5, 0], slope[:5], rtol=1e-4)


def test_training_perturbs_its_share_by_the_seed_and_leaves_ids(make_task):
    _, batch = make_task("linear", rows=1000)
    image = Coordinates({"front view": FEATURES["front view"]})
    adversary = Adversary(Adversarial(name="semantic", share=0.3), image)
    first, again, other = (adversary(batch, seed, None).features for seed in (SEED, SEED, SEED + 1))
    pixels, after = np.array(batch.features["front view"]) / 255, np.array(first["front view"])
    same, negative = (np.isclose(after, x, atol=1e-6).all((1, 2, 3)) for x in (pixels, 1 - pixels))
    assert (same ^ negative).all() and negative.mean() == pytest.approx(0.3, abs=0.04)
    assert (after == np.array(again["front view"])).all() and np.any(after != other["front view"])
    assert all(first[name] is x for name, x in batch.features.items() if name != "front view")
