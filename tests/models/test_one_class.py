import csv

import numpy as np
import pytest
import tensorflow as tf

from models.coordinates import with_gradients
from models.one_class.lipschitz import orthogonalized
from pipeline.config import load_config
from pipeline.errors import InputError
from pipeline.prepared.manifest import FeatureInfo
from tests.models.conftest import FEATURES
from training.experiment import Experiment
from training.run import train
from training.serving import predict

NAME = "lipschitz_one_class"
IMAGE = {"x": FeatureInfo(type="image", shape=(2, 3, 1))}
SEED = np.array([1, 2], np.int32)


def odd_matrices(rng, shape):
    plain = rng.normal(size=shape)
    yield from (plain * scale for scale in (0, 1e-30, 1, 1e30))
    yield np.ones(shape)
    yield np.outer(plain[:, 0], plain[0])
    yield plain * 10 ** rng.uniform(-8, 8, shape[1])
    yield rng.standard_cauchy(shape) ** 3


@pytest.mark.parametrize("shape", [(1, 1), (7, 1), (2, 16), (64, 64), (784, 64)])
def test_no_kernel_has_a_singular_value_above_one(shape):
    for kernel in odd_matrices(np.random.default_rng(0), shape):
        found = orthogonalized(tf.constant(kernel, tf.float32)).numpy()
        assert np.linalg.norm(found.astype(float), 2) <= 1 + 1e-4


def test_a_well_conditioned_kernel_becomes_orthogonal():
    kernel = tf.constant(np.random.default_rng(0).normal(size=(200, 32)), tf.float32)
    np.testing.assert_allclose(np.linalg.svd(orthogonalized(kernel))[1], 1, atol=1e-3)


def test_the_score_is_1_lipschitz_for_any_weights(make_task):
    task, _ = make_task({"name": NAME, "hidden": [16, 4, 8]}, None, features=IMAGE)
    rng, steepest = np.random.default_rng(0), []
    for scale in (0, 0.1, 1, 1000):
        weights = {
            name: x + rng.normal(0, scale if "kernel" in name else 0.1, x.shape)
            for name, x in task.initial_weights().items()
        }
        x = tf.constant(rng.random((500, 2, 3, 1)), tf.float32)
        scores, slopes = with_gradients(lambda x, w=weights: task.outputs(w, {"x": x}), x)
        ratios = np.abs(np.diff(scores[:, 0])) / np.sqrt(np.sum(np.diff(x, axis=0) ** 2, (1, 2, 3)))
        steepest += [ratios.max(), np.sqrt(np.sum(slopes**2, (1, 2, 3))).max()]
    assert 0.5 < max(steepest) <= 1 + 1e-4


def test_negatives_take_damped_newton_steps_to_the_level_set(make_task):
    features = {"x": FeatureInfo(type="vector", means=[0, 0], stds=[1, 1])}

    def negatives(steps):
        model = {"name": NAME, "steps": steps, "margin": 0.25}
        task, _ = make_task(model, None, features=features)
        return task.model.negatives(lambda x: 0.5 * (1 - x[:, :1]), 1000, seed=0).numpy()

    start, one, three = map(negatives, (0, 1, 3))
    assert -5 <= start.min() < -4.9 and 4.9 < start.max() <= 5
    left = (one[:, 0] - 1.5) / (start[:, 0] - 1.5)  # The score is -0.25 at 1.5.
    assert np.abs(np.sort(left) - np.linspace(0, 1, 1000)).max() < 0.05
    expected = np.c_[1.5 + (start[:, 0] - 1.5) * left**3, start[:, 1]]
    np.testing.assert_allclose(three, expected, atol=1e-4)


def test_loss_and_aucs_are_the_papers_and_other_classes_teach_nothing(make_task):
    keys = {"normal": ["cat", "eel"], "margin": 0.3, "hinge": 5, "certify": 0.05, "hidden": 4}
    task, batch = make_task({"name": NAME, **keys}, features=IMAGE, rows=200)
    weights, is_normal = task.initial_weights(), batch.label.numpy() != 1
    scores = task.outputs(weights, batch.features).numpy()[:, 0]
    signed, gaps = (
        np.where(is_normal, scores, -scores),
        scores[is_normal, None] - scores[~is_normal],
    )
    found = task.metrics(tf.nest.map_structure(np.asarray, task.metric_sums(weights, batch)))
    assert found["loss"] == pytest.approx(np.mean(5 * np.maximum(0.3 - signed, 0) - signed) / 5)
    assert found["auc"] == pytest.approx(np.mean(gaps > 0), abs=1e-3)
    assert found["certified_auc_0.05"] == pytest.approx(np.mean(gaps > 0.1), abs=1e-3)
    normal = tf.nest.map_structure(lambda x: x[is_normal], batch)
    whole, part = (float(task.loss(weights, each, SEED).total) for each in (batch, normal))
    assert whole == pytest.approx(part, rel=1e-5)


@pytest.mark.exhaustive
def test_it_learns_the_distance_to_a_ring(make_dataset, tmp_path):
    rng = np.random.default_rng(0)
    angle, is_ring = rng.uniform(0, 2 * np.pi, 1000), rng.random(1000) < 0.7
    off = rng.choice([-1, 1], 1000) * rng.uniform(0.6, 1.5, 1000)
    radius = 2 + np.where(is_ring, rng.uniform(-0.1, 0.1, 1000), off)
    data = make_dataset(
        {"a": radius * np.cos(angle), "b": radius * np.sin(angle), "odd": ~is_ring},
        features={name: {"type": "numeric", "scale": "none"} for name in "ab"},
        label={"column": "odd", "type": "binary"},
        split={"validation": 0, "test": 0.3},
    )
    model = {"name": NAME, "normal": "False", "hidden": [32, 32, 32], "hinge": 10}
    central = {"steps": 500, "batch_size": 64, "optimizer": {"learning_rate": 0.01}}
    central |= {"evaluate_on": "test", "steps_per_eval": 500, "xla": False}
    result = train({"model": model, "central": central}, data, tmp_path / "run")
    assert result["test"]["auc"] > 0.99
    assert 0.8 < result["test"]["mean_gradient_norm"] <= result["test"]["max_gradient_norm"] < 1.001
    assert result["figures"] == [
        f"figures/{n}.png" for n in ("scores", "gradient_norms", "level_sets")
    ]

    predict(tmp_path / "run", data.parent / "rows.csv", tmp_path / "out.csv")
    with (tmp_path / "out.csv").open() as file:
        scores = np.array([row["prediction"] for row in csv.DictReader(file)], float)
    slope, _ = np.polyfit(np.abs(radius - 2)[~is_ring], scores[~is_ring], 1)
    assert -1.05 < slope < -0.7 and np.mean(scores[is_ring] > 0) > 0.9


def test_negatives_are_drawn_beyond_the_normal_numbers_or_the_run_stops(make_dataset, tmp_path):
    rng = np.random.default_rng(0)
    columns = {"a": rng.normal(size=500), "b": 40 * (np.arange(500) < 9) + rng.normal(size=500)}
    whole = {"validation": 0, "test": 0}
    data = make_dataset(columns, features=dict.fromkeys("ab", "numeric"), split=whole)
    experiment = Experiment.open(load_config({"model": NAME}), data)
    model, (batch,) = experiment.task.model, experiment.reader.batches(batch_size=500)
    assert model.high[0] == 5 < np.max(batch.features["b"]) < model.high[1] / 1.5
    experiment.task.check_start(experiment.reader)

    data = make_dataset(columns, features={"b": {"type": "numeric", "scale": "none"}}, split=whole)
    with pytest.raises(InputError, match=r"^model\.extent: 2% of the normal .* Set it to 4\d"):
        train({"model": NAME, "central": {"steps": 1}}, data, tmp_path / "run")


@pytest.mark.parametrize(
    ("keys", "label", "features", "message"),
    [
        ({}, "class", IMAGE, r"^model\.normal: say which class"),
        ({"normal": "cats"}, "class", IMAGE, r"^model\.normal: .* no class 'cats'.*cat"),
        ({"normal": "cat"}, None, IMAGE, r"^model\.normal: with no data\.label"),
        ({"certify": 1}, None, IMAGE, r"^model\.certify: "),
        ({"hidden": 5}, None, IMAGE, r"^model\.hidden\.0: .*multiple of 2"),
        ({}, "number", IMAGE, r"^data\.label: "),
        ({}, None, FEATURES, r"^data\.features\.input_0: "),
    ],
)
def test_what_it_cannot_learn_is_refused(make_task, keys, label, features, message):
    with pytest.raises(InputError, match=message):
        make_task({"name": NAME, **keys}, label, features=features)
