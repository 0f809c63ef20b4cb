"""The summable AUC, against one from exact ranks."""

import numpy as np
import pytest

from models import backend
from models.metrics import auc

pytestmark = [pytest.mark.backends, pytest.mark.exhaustive(on="jax")]

histogram = backend.jit(auc.histogram)


def error(labels, scores):
    scores = np.asarray(scores, np.float32)
    negatives = np.sort(scores[~labels])
    beaten = sum(negatives.searchsorted(scores[labels], side) for side in ("left", "right")) / 2
    counts = np.array(histogram(labels, scores, np.ones_like(scores)))
    return abs(auc.area(counts) - beaten.mean() / len(negatives))


def draw(rng, size):
    """Labels of which from 1% to half are positive, and normal scores that tell of them."""
    labels = rng.random(size) < rng.choice([0.01, 0.2, 0.5])
    labels[:2] = False, True
    return labels, rng.normal(size=size) + rng.choice([-1, 1.5, 4]) * labels


def around(rng, centres, scores):
    """From one float32 step to a million of them away from the centres."""
    centres = np.asarray(centres, np.float32)
    steps = np.round(scores * 2 ** rng.uniform(-1, 20))
    return centres + steps * np.spacing(np.abs(centres)).astype(np.float64)


def clusters(rng, scores):
    return around(
        rng, rng.choice(rng.normal(size=rng.choice([2, 5, 30, 500])), len(scores)), scores
    )


def partly(rng, some, others):
    return np.where(rng.random(len(some)) < rng.choice([0.05, 0.5, 0.99]), some, others)


HARD = {
    "a cluster": lambda rng, x: around(rng, rng.choice([0, -4.2, 1, 1e4, 1e-20]), x),
    "clusters": clusters,
    "outliers": lambda rng, x: partly(rng, around(rng, -4.2, x), 1e3 * x),
    "clusters among others": lambda rng, x: partly(rng, clusters(rng, x), x),
    "heavy tails": lambda rng, x: x + rng.standard_cauchy(len(x)) ** 3,
    "infinities": lambda rng, x: partly(rng, x, np.inf * x),
}


@pytest.mark.parametrize("kind", HARD)
def test_any_scores_are_within_a_thousandth(kind):
    rng = np.random.default_rng(0)
    for size in [2, 10, 100, 1000, 10_000] * 8 + [200_000]:
        labels, scores = draw(rng, size)
        assert error(labels, HARD[kind](rng, scores)) < 1e-3, size


def test_a_million_scores_in_three_neighbouring_floats_are_exact():
    labels, scores = draw(np.random.default_rng(0), 10**6)
    assert error(labels, 1e4 + np.clip(np.round(scores), -1, 1) / 1024) < 1e-12


def test_spread_scores_are_typically_within_a_hundred_thousandth():
    rng = np.random.default_rng(0)
    drawn = (draw(rng, size) for size in [1000, 10_000, 50_000] * 8)
    errors = [error(labels, x * rng.uniform(0.1, 5) - rng.uniform(0, 3)) for labels, x in drawn]
    assert np.mean(errors) < 1e-5 and max(errors) < 1e-4


def test_few_scores_and_few_values_are_exact():
    rng = np.random.default_rng(0)
    values = [-np.inf, -3e38, -1, -1e-45, -0.0, 0.0, 1e-45, 1, 1 + 2**-23, np.inf]
    for size in range(2, 100, 5):
        labels, scores = draw(rng, size)
        assert error(labels, scores) < 1e-12
        assert error(labels, rng.choice(values, size)) < 1e-12


def test_padded_batches_under_xla_add_up_to_the_whole_in_any_order():
    rng = np.random.default_rng(0)
    labels, scores = draw(rng, 256)
    scores, weights = clusters(rng, scores).astype(np.float32), np.ones(256, np.float32)
    scores[200:], weights[200:] = np.nan, 0
    compiled = backend.jit(auc.histogram, xla=True)
    batches = [(labels[x], scores[x], weights[x]) for x in rng.permutation(256).reshape(4, -1)]
    whole = histogram(labels[:200], scores[:200], weights[:200])
    np.testing.assert_array_equal(sum(compiled(*batch) for batch in batches), whole)


@pytest.mark.tensorflow
def test_it_needs_no_64_bit_numbers_which_a_tpu_lacks():
    graph = histogram.get_concrete_function(np.ones(4, bool), *np.ones((2, 4), np.float32)).graph
    types = {x.dtype.name for op in graph.get_operations() for x in op.outputs}
    assert not types & {"int64", "float64"}
