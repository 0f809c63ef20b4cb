"""Each optimizer of tables against float64 NumPy, on whole matrices and repeated ids."""

import numpy as np
import pytest
import tensorflow as tf

from models.backend import RowVariable, as_tensor, jit
from pipeline.errors import InputError
from training.distribution import stored_tables
from training.distribution.tensorflow.sharded_rows import ShardedRows
from training.tables import plan, sparse_rows
from training.tables.config import EmbeddingOptimizer

ROWS, WIDTH, LOOKUPS, EXAMPLES, RATE = 9, 3, 8, 4, 0.05


@pytest.fixture(scope="module")
def data(make_clicks):
    return make_clicks(tags={"type": "multi", "separator": "|", "hash_buckets": ROWS - 2})


@pytest.fixture
def run(bench, data):
    """Yields the table before each step, its lookups' ids and gradients, and the table after."""

    def run(steps=6, size=1.0, **keys):
        model = {"name": "mlp", "embedding_size": WIDTH, "hidden": [2]}
        own = {"learning_rate": RATE, **keys}
        step = bench(data, model, batch_size=EXAMPLES, embedding_optimizer=own).step
        (name,) = step.plan.tables
        rest, parts = step.split(step.initialize())
        tables = stored_tables.StoredTables(step, parts, RowVariable)
        dense = {each: np.zeros_like(x) for each, x in rest["weights"].items()}
        rng, table = np.random.default_rng(0), tables.within(rest)["weights"][name]
        update = jit(lambda *x: stored_tables.update(step, *x))
        for _ in range(steps):
            ids = rng.integers(ROWS - 1, size=LOOKUPS).astype(np.int32)
            values = (size * rng.normal(size=(LOOKUPS, WIDTH))).astype(np.float32)
            values[-1] = 0  # As for a list's padding.
            before = np.array(table, np.float64)
            touched = {
                name: sparse_rows.touched(sparse_rows.SparseRows(*map(as_tensor, (values, ids))))
            }
            rest, rows = update(rest, tables.gather(touched), dense, touched, {})
            tables.write(touched, rows)
            yield before, ids, values.astype(np.float64), np.array(table)

    return run


def dense(ids, values):
    return np.eye(ROWS)[ids].T @ values


def adam(g, m, v, t):
    m, v = 0.9 * m + 0.1 * g, 0.999 * v + 0.001 * g**2
    return np.sqrt(1 - 0.999**t) / (1 - 0.9**t) * m / (np.sqrt(v) + 1e-7), m, v


def nadam(g, m, v, t):
    m, v = 0.9 * m + 0.1 * g, 0.999 * v + 0.001 * g**2
    ahead = 0.9 * m / (1 - 0.9 ** (t + 1)) + 0.1 * g / (1 - 0.9**t)
    return ahead / (np.sqrt(v / (1 - 0.999**t)) + 1e-7), m, v


def yogi(g, m, v, t):
    m, v = 0.9 * m + 0.1 * g, v - 0.001 * np.sign(v - g**2) * g**2
    return np.sqrt(1 - 0.999**t) / (1 - 0.9**t) * m / (np.sqrt(v) + 1e-3), m, v


def adagrad(g, m, v, t):
    return g / np.sqrt(v + g**2 + 1e-7), m, v + g**2


def rowwise_adagrad(g, m, v, t):
    v = v + (g**2).mean(axis=1, keepdims=True)
    return g / np.sqrt(v + 1e-7), m, v


def sgd(g, m, v, t):
    return g, m, v


@pytest.mark.parametrize(
    ("rule", "start", "is_lazy"),
    [
        *[(sgd, 0, False), (adagrad, 0.1, False), (rowwise_adagrad, 0.1, False)],
        *[(adam, 0, True), (nadam, 0, True), (yogi, 1e-6, True)],
    ],
)
@pytest.mark.backends
@pytest.mark.exhaustive(on="jax", but=["adam-0-True"])
def test_a_touched_row_takes_the_dense_step_and_no_other_moves(run, rule, start, is_lazy):
    m, v = np.zeros((ROWS, WIDTH)), np.full((ROWS, WIDTH), float(start))
    for t, (before, ids, values, after) in enumerate(run(name=rule.__name__), 1):
        assert len(set(ids)) < len(ids)
        direction, *moments = rule(dense(ids, values), m, v, t)
        moves = np.isin(np.arange(ROWS), ids)[:, None] | (not is_lazy)
        m, v = np.where(moves, moments, [m, v])
        np.testing.assert_allclose(after, before - RATE * direction * moves, rtol=0, atol=1e-6)


def within(x, most):
    return x * np.minimum(1, most / np.linalg.norm(x, axis=1, keepdims=True))


@pytest.mark.backends
@pytest.mark.exhaustive(on="jax")
def test_max_norm_holds_for_every_row_from_the_start(run):
    for before, ids, values, after in run(name="sgd", max_norm=0.02):
        assert np.linalg.norm(before, axis=1).max() == pytest.approx(0.02)
        expected = within(before - RATE * dense(ids, values), 0.02)
        np.testing.assert_allclose(after, expected, atol=1e-6)


@pytest.mark.backends
@pytest.mark.exhaustive(on="jax")
def test_riemannian_steps_stay_inside_the_ball(run):
    for before, ids, values, after in run(name="riemannian_sgd", size=40):
        metric = (2 / (1 - (before**2).sum(axis=1, keepdims=True))) ** 2
        expected = within(before - RATE * dense(ids, values) / metric, 1 - 1e-5)
        np.testing.assert_allclose(after, expected, atol=1e-6)
    assert 0.9999 < np.linalg.norm(after.astype(np.float64), axis=1).max() < 1 - 9e-6


@pytest.mark.backends
def test_kfac_solves_the_damped_kronecker_product(run):
    a, g, damping = np.zeros((ROWS, ROWS)), np.zeros((WIDTH, WIDTH)), 0.01
    steps = run(name="sgd", kfac={"damping": damping, "decay": 0.8})
    for t, (before, ids, values, after) in enumerate(steps, 1):
        inputs, outputs = np.eye(ROWS)[ids[:-1]], values[:-1] * EXAMPLES
        a = 0.8 * a + 0.2 * inputs.T @ inputs / EXAMPLES
        g = 0.8 * g + 0.2 * outputs.T @ outputs / len(outputs)
        pi = np.sqrt(np.trace(a) / ROWS / (np.trace(g) / WIDTH))
        fisher = np.kron(
            a / (1 - 0.8**t) + pi * np.sqrt(damping) * np.eye(ROWS),
            g / (1 - 0.8**t) + np.sqrt(damping) / pi * np.eye(WIDTH),
        )
        natural = np.linalg.solve(fisher, dense(ids, values).ravel()).reshape(ROWS, WIDTH)
        np.testing.assert_allclose(after, before - RATE * natural, atol=1e-6)


def test_equal_choices_are_recorded_alike():
    short, long = ({"kfac": True}, {"name": "adam", "beta_1": 0.9, "kfac": {"decay": 0.95}})
    assert plan.as_config(EmbeddingOptimizer(**short)) == plan.as_config(EmbeddingOptimizer(**long))
    with pytest.raises(InputError, match="Did you mean 'riemannian_sgd'"):
        plan.as_config(EmbeddingOptimizer(name="riemanian_sgd"))


@pytest.mark.parametrize("shards", [1, 2, 3, 11])
def test_shards_act_as_one_array(shards, monkeypatch):
    monkeypatch.setattr("training.distribution.tensorflow.sharded_rows._PART_BYTES", 40)
    rng = np.random.default_rng(shards)
    whole = rng.normal(size=(10, 2)).astype(np.float32)
    rows = ShardedRows(whole, ["/CPU:0"] * shards)
    sizes = [shard.shape[0] for shard in rows.shards]
    assert sum(sizes) == 10 and max(sizes) - min(sizes) <= 1
    ids, values = np.array([7, 0, 7, 4], np.int32), rng.normal(size=(4, 2)).astype(np.float32)
    rows.add(tf.constant(ids), values)
    np.add.at(whole, ids, values)
    rows.write(tf.constant([9, 1]), values[:2])
    whole[[9, 1]] = values[:2]
    np.testing.assert_allclose(rows, whole, atol=1e-6)
    np.testing.assert_allclose(rows.gather(tf.reshape(ids, [2, 2])), whole[ids.reshape(2, 2)], 1e-6)
