import itertools
import json

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import training.run
from federated.config import FederatedConfig
from models.vision.augmentation import Augment, Augmentation
from pipeline.config import load_config
from pipeline.errors import InputError
from pipeline.prepared.manifest import FeatureInfo, LabelInfo
from pipeline.run import prepare
from tests.models import cases
from tests.models.conftest import FEATURES, LABELS, STATISTICS
from training import trees
from training.config import CentralConfig
from training.experiment import Experiment

pytestmark = [pytest.mark.backends, pytest.mark.exhaustive(on="jax")]

SEED = np.array([1, 2], np.int32)
PICTURE = np.random.default_rng(0).uniform(0.1, 1, (6, 8, 2)).astype("f")


def image(*shape):
    return {"image": FeatureInfo(type="image", shape=shape)}


# As torchvision lists them, for ImageNet.
@pytest.mark.parametrize(("depth", "count"), [(18, 11_689_512), (34, 21_797_672), (50, 25_557_032)])
def test_a_resnet_has_the_standard_parameter_count(make_task, monkeypatch, depth, count):
    label = LabelInfo(column="y", type="class", vocabulary=list(map(str, range(1000))))
    monkeypatch.setitem(LABELS, "imagenet", label)
    model = {"name": "resnet", "depth": depth}
    task, _ = make_task(model, "imagenet", features=image(224, 224, 3), rows=1)
    assert sum(np.prod(x.shape) for x in task.model.trainable_weights) == count
    last = task.model.get_layer("stage4_block2_2_conv")
    assert last.output.shape == (None, 7, 7, 512)


def test_a_resnet_block_is_as_the_paper_has_it(make_task):
    model = {"name": "resnet", "width": 4, "blocks": [1, 1], "norm": "group"}
    task, batch = make_task(model, features=image(6, 6, 3), rows=2)
    rng = np.random.default_rng(0)
    w = {n: rng.normal(size=x.shape).astype("f") for n, x in task.initial_weights().items()}

    def layer(x, name, stride=1):
        x = np.array(tf.nn.conv2d(x, w[f"{name}_conv/kernel"], stride, "SAME"))
        pairs = x.reshape(2, -1, x.shape[-1] // 2, 2)
        centred = pairs - pairs.mean((1, 3), keepdims=True)
        x = (centred / np.sqrt(pairs.var((1, 3), keepdims=True) + 1e-5)).reshape(x.shape)
        return x * w[f"{name}_group_norm/gamma"] + w[f"{name}_group_norm/beta"]

    x = layer(np.array(batch.features["image"]) / np.float32(255), "stem").clip(0)
    x = (x + layer(layer(x, "stage1_block1_1").clip(0), "stage1_block1_2")).clip(0)
    residual = layer(layer(x, "stage2_block1_1", 2).clip(0), "stage2_block1_2")
    x = (layer(x, "stage2_block1_shortcut", 2) + residual).clip(0)
    expected = x.mean((1, 2)) @ w["output/kernel"] + w["output/bias"]
    np.testing.assert_allclose(task.outputs(w, batch.features), expected, atol=1e-3)


@pytest.fixture(scope="module")
def spots(tmp_path_factory):
    """Pictures that are bright on the left or on the right, and a fifth that are noise."""
    rng, folder = np.random.default_rng(0), tmp_path_factory.mktemp("spots")
    is_odd, left = np.arange(200) % 5 == 0, np.arange(6) < 3
    pixels = 255 * (left ^ rng.integers(2, size=(200, 5, 1)).astype(bool)[:, :1]).repeat(5, axis=1)
    pixels[is_odd] = rng.integers(256, size=(40, 5, 6))
    label = {"column": "odd", "type": "binary", "above": 0}
    columns = {"image": pixels, "odd": is_odd.astype(int)}
    section = cases.rows(folder, columns, features={"image": "image"}, label=label)
    prepare({"data": section}, folder / "data")
    return folder / "data"


@pytest.mark.parametrize(
    ("settings", "keys", "norm"),
    [
        (CentralConfig(), {}, "batch"),
        (FederatedConfig(), {}, "group"),
        (FederatedConfig(), {"norm": "batch"}, "batch"),
    ],
)
def test_the_norm_follows_the_trainer_unless_it_is_given(spots, settings, keys, norm):
    config = load_config({"model": {"name": "resnet", "width": 2, "blocks": 1, **keys}})
    experiment = Experiment.open(config, spots, settings)
    assert bool(experiment.task.untrained) == (norm == "batch")
    assert experiment.model.as_config()["norm"] == norm


def outcomes(count, **keys):
    layer = Augmentation(Augment(**keys))
    return np.array(layer(np.stack([PICTURE] * count), training=True))


def windows(picture, margin):
    """Every 6 by 8 window that overlaps `picture` most, or is within `margin` of doing so."""
    pads = [(max(n - m, 0) + margin,) * 2 for n, m in zip((6, 8), picture.shape, strict=False)]
    padded = np.pad(picture, [*pads, (0, 0)])
    corners = itertools.product(range(padded.shape[0] - 5), range(padded.shape[1] - 7))
    return [padded[y : y + 6, x : x + 8] for y, x in corners]


def resized(height, width):
    return np.array(tf.image.resize(PICTURE, [height, width]))


@pytest.mark.parametrize(
    ("keys", "possible"),
    [
        ({}, lambda: [PICTURE]),
        ({"flip": True}, lambda: [PICTURE, PICTURE[:, ::-1]]),
        ({"flip": "vertical"}, lambda: [PICTURE, PICTURE[::-1]]),
        ({"flip": "both"}, lambda: [PICTURE[::y, ::x] for y in (1, -1) for x in (1, -1)]),
        ({"crop": 2}, lambda: windows(PICTURE, 2)),
        ({"resize": [1.5, 1.5]}, lambda: windows(resized(9, 12), 0)),
        ({"resize": [0.5, 0.5], "crop": 1}, lambda: windows(resized(3, 4), 1)),
    ],
)
def test_augmentation_gives_what_plain_slicing_can_and_each_about_as_often(keys, possible):
    found, possible = outcomes(2000, **keys), np.stack(possible())
    gaps = abs(found[:, None] - possible).max(axis=(2, 3, 4))
    assert gaps.min(axis=1).max() < 1e-5
    counts = np.bincount(gaps.argmin(axis=1), minlength=len(possible))
    assert abs(counts - counts.mean()).max() < 5 * counts.mean() ** 0.5


def test_the_factor_is_even_in_its_logarithm():
    widths = (outcomes(2000, resize=[0.25, 1]).max(axis=(1, 3)) > 0).sum(axis=1)
    assert set(widths) == set(range(2, 9))
    assert np.mean(widths <= 4) == pytest.approx(np.log(4.5 / 2) / np.log(4), abs=0.05)


@pytest.mark.parametrize("model", [{"name": "cnn"}, {"name": "resnet", "width": 4, "blocks": 1}])
def test_augmentation_follows_the_seed_and_is_off_at_inference(make_task, model):
    task, batch = make_task(model | {"augment": {"crop": 1}})
    plain, weights = make_task(model)[0], task.initial_weights()
    seeds = np.array([[0, 0], [0, 1], [-5, 0], [0, 0]], np.int32)
    losses = [float(task.loss(weights, batch, seed).total) for seed in seeds]
    assert losses[0] == losses[3] and len(set(losses)) == 3
    np.testing.assert_array_equal(*(t.outputs(weights, batch.features) for t in (task, plain)))


TABLE = {"x": FeatureInfo(type="numeric", statistics=STATISTICS), "kind": FEATURES["input_0"]}


@pytest.mark.parametrize(
    ("model", "features", "message"),
    [
        ("resnet", TABLE, "needs a feature of type image"),
        ({"name": "resnet", "depth": 20}, FEATURES, "model.depth: expected 18, 34 or 50"),
        ({"name": "cnn", "augment": {"crop": 5}}, FEATURES, "model.augment.crop: .* greatest"),
        ({"name": "cnn", "augment": {"resize": [2, 1]}}, FEATURES, "model.augment.resize: give"),
        ({"name": "cnn", "augment": {"resize": [32, 32]}}, FEATURES, "model.augment.resize.0"),
        ("autoencoder", FEATURES, "data.features.città/東京: .* max_size of at most 254"),
        ({"name": "autoencoder", "filters": 4}, TABLE, "model.filters: .* image"),
        ({"name": "autoencoder", "normal_only": True}, TABLE, "model.normal_only: .* binary"),
    ],
)
def test_what_cannot_work_is_refused(make_task, model, features, message):
    with pytest.raises(InputError, match=message):
        make_task(model, features=features)


def test_a_dense_autoencoder_scores_a_table_by_its_mean_squared_error(make_task):
    model = {"name": "autoencoder", "hidden": 5, "code_size": 2, "normal_only": True}
    task, batch = make_task(model, "binary", features=TABLE)
    rng = np.random.default_rng(0)
    w = {n: rng.normal(size=x.shape).astype("f") for n, x in task.initial_weights().items()}

    def dense(x, name):
        return x @ w[f"{name}/kernel"] + w[f"{name}/bias"]

    x = np.hstack([np.eye(4)[batch.features["kind"]], batch.features["x"]])
    hidden = dense(dense(dense(x, "encoder_1").clip(0), "code"), "decoder_1").clip(0)
    errors = np.mean((np.hstack([dense(hidden, f"output_{n}") for n in (1, 2)]) - x) ** 2, axis=1)
    scores = task.head.decode(task.outputs(w, batch.features))["prediction"]
    np.testing.assert_allclose(scores, errors, rtol=1e-4)
    is_odd = np.array(batch.label) == 1
    np.testing.assert_allclose(task.loss(w, batch, SEED).total, errors[~is_odd].sum(), rtol=1e-4)
    metrics = task.metrics(trees.map_leaves(np.asarray, task.metric_sums(w, batch)))
    assert metrics["rmse"] == pytest.approx(errors.mean() ** 0.5, rel=1e-4)
    assert metrics["auc"] == pytest.approx(
        np.mean(errors[is_odd, None] > errors[~is_odd]), abs=0.01
    )


def test_an_autoencoder_finds_anomalies_and_shows_its_reconstructions(spots, tmp_path):
    model = {"name": "autoencoder", "filters": [8, 8], "hidden": [], "normal_only": True}
    optimizer = {"name": "adam", "learning_rate": 0.02}
    central = {"steps": 100, "steps_per_eval": 50, "batch_size": 16, "optimizer": optimizer}
    result = training.run.train({"model": model, "central": central}, spots, tmp_path)
    assert result["test"]["auc"] == 1 and result["figures"] == ["figures/reconstructions.png"]
    assert json.loads((tmp_path / "result.json").read_text()) == result
    events = EventAccumulator(str(tmp_path / "tensorboard")).Reload()
    assert [event.step for event in events.Images("reconstructions")] == [50, 100]
    assert [event.step for event in events.Tensors("reconstruction_error")] == [50, 100]
    shown = np.asarray(Image.open(tmp_path / result["figures"][0]), float).reshape(2, 5, 10, 6)
    is_normal = np.isin(shown[0], [0, 255]).all(axis=(0, 2))
    assert is_normal.any() and abs(shown[0] - shown[1])[:, is_normal].mean() < 8
