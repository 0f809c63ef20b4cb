"""Negatives, ranking losses and ranking metrics, on prepared data."""

import collections
import csv
import math

import numpy as np
import pytest
import tensorflow as tf
from keras import ops

import training.run
from launch.report import scores
from models import backend
from models.recommenders.pairs.losses import ranking_loss
from pipeline.config import load_config
from pipeline.errors import InputError
from pipeline.prepared.manifest import SPLITS
from pipeline.preprocess import Batch
from tests.models.conftest import first_batch
from training import serving
from training.distribution import devices
from training.experiment import Experiment
from training.serving.trained import Trained

pytestmark = [pytest.mark.backends, pytest.mark.exhaustive(on="jax")]

SEED = np.array([1, 2], np.int32)
USERS, ITEMS = 40, 30
MODEL = {"name": "two_tower", "item_features": "genre", "embedding_size": 8, "hidden": []}


@pytest.fixture(scope="module")
def log():
    """Users keep to the items of one genre. User 0 has all items, and user 1 a last one alone."""
    rng = np.random.default_rng(0)
    pairs = [(0, item) for item in [*range(ITEMS), 0, 1]]
    for user in range(1, USERS):
        own = rng.permutation(np.arange(user % 3, ITEMS, 3))
        pairs += [(user, item) for item in own[: rng.integers(4, 10)]]
    users, items = zip(*pairs, (1, ITEMS), strict=True)
    times = 1_600_000_000 + np.arange(len(users))
    return {"user": users, "item": items, "genre": [item % 3 for item in items], "time": times}


KEYS = {
    "features": dict.fromkeys(("user", "item", "genre"), "categorical"),
    "client": {"column": "user"},
    "split": {"by": "leave_last_out", "column": "time"},
}


@pytest.fixture(scope="module")
def data(make_dataset, log):
    return make_dataset(log, **KEYS)


def opened(data, **keys):
    return Experiment.open(load_config({"model": MODEL | keys}), data)


def whole(reader, split):
    return first_batch(reader, split, batch_size=1000)


def items_by_user(reader, splits):
    known = collections.defaultdict(set)
    for x in (whole(reader, split).features for split in splits):
        for user, item in zip(np.array(x["user"]), np.array(x["item"]), strict=True):
            known[user].add(item)
    return known


def test_training_draws_evenly_from_all_that_train_does_not_give_the_user(data):
    experiment = opened(data, ranking={"negatives": 3000})
    task, known = experiment.task, items_by_user(experiment.reader, ["train"])
    train = whole(experiment.reader, "train").features
    genres = dict(zip(np.array(train["item"]), np.array(train["genre"]), strict=True))
    # Known and new pairs, and users and items outside the vocabulary.
    pairs = np.array([(u, i) for u in range(USERS + 2) for i in (0, 2, 17, ITEMS + 1)], np.int32)
    batch = Batch({"user": pairs[:, 0], "item": pairs[:, 1]}, None, None)
    items, their_genres = (np.array(task.sample(batch, SEED)[name]) for name in task.sampled)
    for (user, own), drawn in zip(pairs, items, strict=True):
        allowed = set(range(2, ITEMS + 2)) - known[user] - {own}
        counts = collections.Counter(drawn)
        assert counts.keys() == (allowed or {own})
        even = 3000 / len(counts)
        assert all(abs(count - even) < 5 * math.sqrt(even) for count in counts.values())
    np.testing.assert_array_equal(their_genres[items > 0], [genres[i] for i in items[items > 0]])
    assert np.mean(task.sample(batch, SEED + 1)[task.sampled[0]] == items) < 0.1


def test_metrics_equal_those_of_a_sort_whatever_the_batches(data):
    experiment = opened(data, ranking={"k": [1, 30]})
    task, reader, weights = experiment.task, experiment.reader, experiment.task.initial_weights()
    seen = []

    def spy(pairs):
        seen.append((pairs, task.outputs(weights, pairs)))
        return seen[0][1]

    by_pairs = task.metrics(task.sums_by(spy, whole(reader, "test")))
    ((pairs, outputs),) = seen
    users, items, outputs = (
        np.array(x).reshape(USERS, 101) for x in (pairs["user"], pairs["item"], outputs)
    )
    known = items_by_user(reader, SPLITS)
    clashes = [not known[u[0]].isdisjoint(i[1:]) for u, i in zip(users, items, strict=True)]
    assert sum(clashes) == 1 and sum(items[:, 0] == 0) == 1  # Users 0 and 1.
    popularity = np.bincount(whole(reader, "train").features["item"])[items]
    expected = {"examples": USERS, "loss": by_pairs["loss"]}
    for prefix, values in (("", outputs), ("popularity_", popularity)):
        places = [sorted(range(101), key=lambda n: (-row[n], -n)).index(0) for row in values]
        places = np.where(items[:, 0] == 0, 100, places)
        for k in (1, 30):
            expected[f"{prefix}hit_rate_{k}"] = np.mean(places < k)
            expected[f"{prefix}ndcg_{k}"] = np.mean((places < k) / np.log2(places + 2))
    assert 0 < expected["hit_rate_30"] < 1 and by_pairs == pytest.approx(expected, rel=1e-5)
    for replicas, batch_size in ((1, 7), (2, 64)):
        own = devices.start("mirrored", 1 if backend.NAME == "jax" else replicas, "central")
        found = own.evaluator(task, reader, batch_size)({"weights": weights}, "test")
        assert found == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("value", [0.0, math.nan])
def test_a_model_that_tells_nothing_apart_finds_nothing(data, value):
    experiment = opened(data, ranking={"k": 100})
    weights = {name: x * value for name, x in experiment.task.initial_weights().items()}
    assert (
        experiment.task.metric_sums(weights, whole(experiment.reader, "test"))["hit_rate_100"] == 0
    )


def test_the_losses_follow_their_papers():
    s, choices = np.random.default_rng(0).normal(0, 3, (5, 8)), np.array([1, 9, 50, 50, 99])
    e, noise = np.exp(s), 7 / choices[:, None]
    logistic, is_data = e / (e + 1), (e / 100) / (e / 100 + noise)
    expected = {
        "logistic": -np.log(logistic[:, 0]) - np.log(1 - logistic[:, 1:]).sum(1),
        "nce": -np.log(is_data[:, 0]) - np.log(1 - is_data[:, 1:]).sum(1),
        "softmax": -np.log(e[:, 0] / e.sum(1)),
        "sampled_softmax": -np.log(e[:, 0] / (e[:, 0] + (e[:, 1:] / noise).sum(1))),
    }
    for name, losses in expected.items():
        for given in (s, np.hstack([s, s[:, 1:]])):  # Evaluation has more negatives than training.
            found = ranking_loss(name, ops.array(given, "float32"), 7, choices, 100)
            np.testing.assert_allclose(found, losses, rtol=1e-4, atol=1e-6)


def test_a_history_that_would_show_held_out_items_is_refused(make_dataset, log):
    history = {"past": {"column": "item", "time": "time"}}
    with pytest.raises(InputError, match=r"history\.past: it would show held-out items"):
        opened(make_dataset(log, **KEYS | {"split": {}, "history": history}))


def test_a_task_tells_what_crosses_between_clients(data):
    assert not opened(data, item="item", item_features=[]).task.crosstalk
    assert "'genre', which negatives take" in opened(data).task.crosstalk[0]
    assert (
        "share an id of 'genre'"
        in opened(data, user="genre", item="item", item_features=[]).task.crosstalk[0]
    )


def test_a_feature_of_the_item_on_the_users_side_stops_a_new_run(make_dataset, tmp_path):
    users, items, hours = np.random.default_rng(0).integers(20, size=(3, 600))
    is_stray = np.arange(600) % 200 == 7
    columns = {"user": users, "item": items, "hour": hours, "age": users % 7}
    columns |= {"rare": is_stray * 1, "year": items % 5 + is_stray}
    features = dict.fromkeys(columns, "numeric") | dict.fromkeys(("user", "item"), "categorical")
    data = make_dataset(columns, features=features, client={"column": "user"})
    config = {"model": "two_tower", "central": {"steps": 1, "xla": False}}
    with pytest.raises(InputError, match=r"^model\.item_features: 'year' has the same value"):
        training.run.train(config, data, tmp_path / "run")
    experiment = opened(data, item_features=[], user_features="year")
    experiment.task.check_start(experiment.reader)


@pytest.mark.exhaustive
def test_a_ranker_trains_and_serves(data, tmp_path):
    central = {"steps": 60, "batch_size": 32, "xla": False, "steps_per_eval": 60}
    central["optimizer"] = {"name": "adam", "learning_rate": 0.03}
    run = tmp_path / "run"
    result = training.run.train(
        {"model": MODEL | {"ranking": {"k": 30}}, "central": central}, data, run
    )
    test = result["test"]
    assert test["hit_rate_30"] > 0.8 > 0.5 > test["popularity_hit_rate_30"]
    assert scores.headline(result)[1].key == "hit_rate_30"
    assert "Hit rate at 30 by popularity" in scores.score_tables({"": result})[0].rows

    (evaluated,) = serving.evaluate(run, data).values()
    assert evaluated["metrics"] == pytest.approx(test)
    measured = serving.export(run, tmp_path / "lite", format="tflite", data=data)["measured"]
    assert measured["tflite"] == pytest.approx(test, rel=1e-4)

    (tmp_path / "new.csv").write_text("user,item,genre\n5,2,2\n5,3,0\n")
    serving.predict(run, tmp_path / "new.csv", tmp_path / "out.csv")
    with (tmp_path / "out.csv").open() as file:
        liked, other = (float(row["prediction"]) for row in csv.DictReader(file))
    serving.export(run, tmp_path / "saved")
    serve = tf.saved_model.load(str(tmp_path / "saved")).signatures["serving_default"]
    columns = {"user": ["5", "5"], "item": ["2", "3"], "genre": ["2", "0"]}
    served = serve(**{name: ops.array(x) for name, x in columns.items()})["prediction"]
    assert liked > other and np.array(served) == pytest.approx([liked, other], rel=1e-5)


def test_poincare_puts_a_trees_root_in_the_middle(make_dataset, tmp_path, caplog):
    paths = ["r"]
    for depth in range(1, 4):
        paths += [path + step for path in paths if len(path) == depth for step in "abcd"]
    pairs = [(path, path[:end]) for path in paths for end in range(1, len(path))]
    data = make_dataset(
        dict(zip(("node", "above"), zip(*pairs, strict=True), strict=True)),
        features={"node": "categorical", "above": {"type": "categorical", "vocabulary_of": "node"}},
        split={"validation": 0, "test": 0},
    )
    central = {"steps": 400, "batch_size": 32, "xla": False, "steps_per_eval": 400}
    central["optimizer"] = {"name": "adam", "learning_rate": 0.01}
    config = {"model": {"name": "poincare", "node": "node"}, "central": central}
    with pytest.raises(InputError, match="riemannian_sgd works by rows"):
        training.run.train(load_config(config, ["central.tables=whole"]), data, tmp_path / "whole")
    training.run.train(config, data, tmp_path / "run")
    assert "central.optimizer moves nothing" in caplog.text
    trained = Trained.open(tmp_path / "run", new_client=False)
    (points,) = trained.weights()[1].values()
    depths = np.array([len(path) for path in trained.manifest.features["node"].vocabulary])
    norms = np.linalg.norm(points[2:], axis=1)
    root, *others = (np.minimum(norms, 1 / norms)[depths == depth].mean() for depth in range(1, 5))
    assert root < min(others) and others[0] < others[-1]
    experiment = Experiment.open(load_config(config), data)
    sums = experiment.task.metric_sums(trained.weights()[1], whole(experiment.reader, "train"))
    assert sums["hit_rate_10"] > 0.9 * len(pairs)
    drawn = experiment.task.sample(batch := whole(experiment.reader, "train"), SEED)
    assert not any(np.any(ids == batch.features["node"][:, None]) for ids in drawn.values())
