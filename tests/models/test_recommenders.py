"""Each family's outputs against its paper's equations in NumPy."""

import itertools

import numpy as np
import pytest
from keras import ops

from pipeline.errors import InputError
from pipeline.prepared.manifest import FeatureInfo, Statistics
from tests.models.conftest import loss_and_gradients

pytestmark = [pytest.mark.backends, pytest.mark.exhaustive(on="jax")]

SEED = np.array([1, 2], np.int32)
IDS = FeatureInfo(type="categorical", vocabulary=list("abcdefgh"))
LIST = FeatureInfo(type="multi", vocabulary=list("abcdefgh"), max_length=3)
NUMBER = FeatureInfo(type="numeric", statistics=Statistics(count=9, mean=0, std=1, min=0, max=1))
OTHER = FeatureInfo(type="categorical", vocabulary=list("hgfedcba"))
PAIR = {"u": IDS, "i": IDS}
CLICKS = {"a": IDS, "b": LIST, "c": LIST, "x": NUMBER}


@pytest.fixture
def built(make_task):
    """A task, weights far from their start by their names less `/embeddings`, and features."""

    def build(model, features, label="number", scale=0.5):
        task, batch = make_task(model, label, features=features)
        rng = np.random.default_rng(0)
        weights = {
            name: rng.normal(0, scale, x.shape).astype("f")
            for name, x in task.initial_weights().items()
        }
        x = {name: np.array(value) for name, value in batch.features.items()}
        for lists in (values for values in x.values() if values.ndim == 2 and values.dtype == "i"):
            lists[0], lists[1, 1:], lists[2] = 1, 1, 4  # Empty, short, and one id thrice.
        w = {name.removesuffix("/embeddings"): value for name, value in weights.items()}
        return np.array(task.outputs(weights, x))[:, 0], w, x

    return build


def dense(w, name, x):
    return x @ w[f"{name}/kernel"] + w.get(f"{name}/bias", 0)


def relu(x):
    return np.maximum(x, 0)


def combined(table, lists, divisor):
    kept = [[each for each in ids if each != 1] for ids in lists]
    return np.array([table[ids].sum(0) / divisor(len(ids) or 1) for ids in kept])


def dots(vectors):
    pairs = sorted(itertools.combinations(range(len(vectors)), 2), key=lambda pair: pair[::-1])
    return np.stack([(vectors[i] * vectors[j]).sum(1) for i, j in pairs], axis=1)


@pytest.mark.parametrize(
    ("combiner", "divisor"), [("sum", lambda n: 1), ("mean", float), ("sqrtn", np.sqrt)]
)
def test_dlrm_with_a_shared_table_and_a_narrow_one(built, combiner, divisor):
    slots = {"b": {"table": "a"}, "c": {"width": 2, "combiner": "mean"}}
    keys = {"embedding_size": 4, "bottom": [], "top": 5, "combiner": combiner, "slots": slots}
    found, w, x = built({"name": "dlrm", **keys}, CLICKS)
    assert "embedding_b" not in w and w["embedding_c"].shape == (10, 2)
    z = relu(dense(w, "bottom_1", x["x"]))
    a, b = w["embedding_a"][x["a"]], combined(w["embedding_a"], x["b"], divisor)
    c = dense(w, "dense", combined(w["embedding_c"], x["c"], float))
    top = relu(dense(w, "top_1", np.hstack([z, dots([z, a, b, c])])))
    np.testing.assert_allclose(found, dense(w, "output", top)[:, 0], atol=1e-5)


def test_deepfm(built):
    found, w, x = built({"name": "deepfm", "embedding_size": 4, "hidden": 5}, CLICKS)
    lists = [combined(w[f"embedding_{name}"], x[name], np.sqrt) for name in "bc"]
    rows = [w["embedding_a"][x["a"]], *lists, dense(w, "dense", x["x"])]
    vectors = [row[:, :4] for row in rows]
    deep = dense(w, "output", relu(dense(w, "hidden_1", np.hstack(vectors))))[:, 0]
    expected = sum(row[:, 4] for row in rows) + dots(vectors).sum(1) + deep
    np.testing.assert_allclose(found, expected, atol=1e-5)


def test_matrix_factorization(built):
    found, w, x = built({"name": "matrix_factorization", "user": "u"}, PAIR)
    p, q = w["embedding_u"][x["u"]], w["embedding_i"][x["i"]]
    expected = w["output/bias"] + p[:, 32] + q[:, 32] + (p[:, :32] * q[:, :32]).sum(1)
    np.testing.assert_allclose(found, expected, atol=1e-5)


def test_ncf(built):
    found, w, x = built({"name": "ncf", "user": "u"}, PAIR, None)
    p, q = w["embedding_u"][x["u"]], w["embedding_i"][x["i"]]
    first = np.hstack([p[:, 16:], q[:, 16:]]) @ np.vstack([w["user/kernel"], w["item/kernel"]])
    mlp = relu(dense(w, "hidden_1", relu(first + w["user/bias"])))
    expected = dense(w, "output", np.hstack([p[:, :16] * q[:, :16], mlp]))[:, 0]
    np.testing.assert_allclose(found, expected, atol=1e-5)


def test_two_tower(built):
    keys = {"user": "u", "item_features": "c", "slots": {"b": {"table": "i"}}, "embedding_size": 3}
    features = PAIR | {"b": LIST, "c": LIST, "x": NUMBER}
    found, w, x = built({"name": "two_tower", **keys}, features)
    sides = {
        "user": [w["embedding_u"][x["u"]], combined(w["embedding_i"], x["b"], np.sqrt), x["x"]],
        "item": [w["embedding_i"][x["i"]], combined(w["embedding_c"], x["c"], np.sqrt)],
    }
    p, q = (dense(w, n, relu(dense(w, f"{n}_1", np.hstack(parts)))) for n, parts in sides.items())
    np.testing.assert_allclose(found, (p * q).sum(1), atol=1e-4)


def test_poincare(built):
    found, w, x = built({"name": "poincare", "node": "u"}, PAIR, None, scale=0.15)
    u, v = (w["embedding_u"][x[name]].astype(float) for name in "ui")
    uu, vv, between = ((each**2).sum(1) for each in (u, v, u - v))
    np.testing.assert_allclose(found, -np.arccosh(1 + 2 * between / (1 - uu) / (1 - vv)), atol=1e-5)


@pytest.mark.parametrize("scale", [0, 1e-30, 1, 1e6])
def test_poincare_is_finite_wherever_an_optimizer_puts_its_points(make_task, scale):
    task, batch = make_task({"name": "poincare", "node": "u", "ancestor": "i"}, None, features=PAIR)
    ((name, table),) = task.initial_weights().items()
    points = table / ops.norm(table, axis=1, keepdims=True) * scale
    loss, found = loss_and_gradients(task, {name: points}, batch)
    assert np.isfinite(loss) and np.isfinite(found[name]).all()


def test_l2_counts_the_vectors_that_each_example_looks_up(make_task):
    (plain, batch), (penalized, _) = (
        make_task({"name": "ncf", "user": "u", "l2": l2}, None, features=PAIR) for l2 in (0, 3)
    )
    w, x = plain.initial_weights(), plain.with_samples(batch, SEED).features
    looked_up = {"u": [x["u"]], "i": [x["i"], x[plain.sampled[0]]]}
    squares = sum(
        np.square(np.array(w[f"embedding_{name}/embeddings"])[ids]).sum()
        for name, every in looked_up.items()
        for ids in every
    )
    added = penalized.loss(w, batch, SEED).total - plain.loss(w, batch, SEED).total
    assert float(added) == pytest.approx(3 * squares, rel=1e-4)


HASHED = FeatureInfo(type="categorical", hash_buckets=9)


@pytest.mark.parametrize(
    ("name", "keys", "features", "label", "message"),
    [
        ("dlrm", {}, {"a": IDS}, "binary", "needs a feature of ids, and one other"),
        ("dlrm", {"slots": {"x": {}}}, CLICKS, "binary", "slots.x: 'x' is no feature of ids"),
        ("dlrm", {"slots": {"a": {"table": "z"}}}, CLICKS, "binary", "slots.a.table: 'z' is no"),
        ("dlrm", {"slots": {"a": {"combiner": "sum"}}}, CLICKS, "binary", "is one id"),
        ("dlrm", {"slots": {"a": {"table": "b", "width": 2}}}, CLICKS, "binary", "set it on 'b'"),
        ("dlrm", {"slots": {"a": {"table": "b"}, "b": {"table": "c"}}}, CLICKS, "pair", "Name 'c'"),
        ("dlrm", {"slots": {"u": {"table": "i"}}}, PAIR | {"i": OTHER}, "pair", "differently"),
        ("deepfm", {}, CLICKS, "class", "gives one number"),
        ("ncf", {}, CLICKS, None, "needs two categorical features"),
        ("ncf", {}, PAIR, None, "model.user: name the user's feature, of i, u"),
        ("ncf", {"user": "uu", "item": "i"}, PAIR, None, "model.user: 'uu' is no categorical"),
        ("ncf", {"user": "u", "item": "u"}, PAIR, None, "model.item: 'u' is the user too"),
        ("ncf", {"user": "u"}, PAIR | {"x": NUMBER}, None, "would ignore 'x'"),
        ("ncf", {"user": "u"}, PAIR, "class", "gives one number"),
        ("ncf", {"user": "u", "ranking": "nce"}, PAIR, "number", "which ranking would ignore"),
        ("ncf", {"user": "u", "ranking": {"k": 101}}, PAIR, None, "model.ranking.k"),
        ("ncf", {"user": "u"}, PAIR | {"i": HASHED}, None, "features.i.hash_buckets"),
        ("two_tower", {"user": "u", "item_features": "z"}, PAIR, None, "item_features: 'z' is no"),
        ("two_tower", {"user": "u", "item_features": "x"}, PAIR | {"x": NUMBER}, None, "several"),
        ("poincare", {"node": "u"}, PAIR | {"i": OTHER}, None, "features.i.vocabulary_of"),
        ("poincare", {"node": "u"}, PAIR, "number", "predicts no label"),
    ],
)
def test_what_cannot_work_is_refused(make_task, name, keys, features, label, message):
    with pytest.raises(InputError, match=message):
        make_task({"name": name, **keys}, label, features=features)
