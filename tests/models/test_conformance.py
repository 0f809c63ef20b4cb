"""What every model must do. A model joins this suite by its line in the registry."""

import numpy as np
import pytest
import tensorflow as tf

from models.config import MODELS
from pipeline.errors import InputError

SEED = np.array([1, 2], np.int32)

pytestmark = pytest.mark.parametrize("model", MODELS.entries)


@pytest.fixture(params=["class", "binary", "number"])
def case(request, make_task, model):
    """A task, a batch, and weights off their start, where a linear model is all zeros."""
    task, batch = make_task(model, request.param)
    rng, weights = np.random.default_rng(0), task.initial_weights()
    for name in task.trainable:
        weights[name] += rng.normal(0, 0.01, weights[name].shape)
    return task, weights, batch


def loss_and_gradients(task, weights, batch):
    trainable = {name: weights[name] for name in task.trainable}
    with tf.GradientTape() as tape:
        tape.watch(trainable)
        total = task.loss(weights, batch, SEED).total
    return total, tf.nest.map_structure(tf.convert_to_tensor, tape.gradient(total, trainable))


def assert_close(found, expected):
    tf.nest.map_structure(
        lambda a, b: np.testing.assert_allclose(a, b, rtol=1e-4, atol=1e-4), found, expected
    )


def test_a_step_moves_every_weight_and_lowers_the_loss(case):
    task, weights, batch = case
    before, gradients = loss_and_gradients(task, weights, batch)
    assert all(gradient.numpy().any() for gradient in gradients.values())
    rate = 1e-2 / tf.linalg.global_norm(list(gradients.values()))
    moved = {name: weights[name] - rate * gradient for name, gradient in gradients.items()}
    assert task.loss(weights | moved, batch, SEED).total < before


def test_padding_changes_no_loss_gradient_or_metric(case):
    task, weights, batch = case
    real = tf.nest.map_structure(lambda x: x[:20], batch)
    padded = batch._replace(weight=tf.cast(tf.range(32) < 20, tf.float32))
    assert_close(*(loss_and_gradients(task, weights, each) for each in (padded, real)))
    sums = (task.metric_sums(weights, each) for each in (padded, real))
    found, expected = (task.metrics(tf.nest.map_structure(np.asarray, each)) for each in sums)
    assert found == pytest.approx(expected, rel=1e-5) and found["examples"] == 20


def test_every_feature_reaches_the_output(make_task, model):
    task, batch = make_task(model)
    rng = np.random.default_rng(0)
    weights = {n: x + rng.normal(0, 0.01, x.shape) for n, x in task.initial_weights().items()}
    outputs = task.outputs(weights, batch.features)
    for name, values in batch.features.items():
        assert np.any(task.outputs(weights, batch.features | {name: values[::-1]}) != outputs)


def test_xla_agrees_with_eager(make_task, model):
    task, batch = make_task(model, "binary")

    def step(weights, batch):
        return loss_and_gradients(task, weights, batch), task.metric_sums(weights, batch)["loss"]

    weights = task.initial_weights()
    assert_close(tf.function(step, jit_compile=True)(weights, batch), step(weights, batch))


def test_names_and_weights_depend_on_the_seed_alone(make_task, model):
    first, other, again = (make_task(model, seed=n)[0].initial_weights() for n in (0, 2**62, 0))
    assert list(first) == list(other) == list(again)
    for name, values in first.items():
        np.testing.assert_array_equal(values, again[name])
        assert np.ptp(values) == 0 or np.any(values != other[name])


def test_an_unknown_key_is_refused(make_task, model):
    with pytest.raises(InputError, match=r"^model\.colour: unknown key"):
        make_task({"name": model, "colour": 1})


def test_a_dataset_without_a_label_is_refused(make_task, model):
    with pytest.raises(InputError, match="needs a label"):
        make_task(model, None)
