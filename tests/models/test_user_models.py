"""A model from the user's own `file.py:function`."""

import sys

import numpy as np
import pytest

from pipeline.errors import InputError

pytestmark = [pytest.mark.backends, pytest.mark.exhaustive(on="jax")]

SEED = np.zeros(2, np.int32)
FILE = """import keras
from keras import layers
def build(spec, *, units: int = 3):
    a, b, last = spec.inputs["output"], spec.inputs["size (m²)"], layers.Dense(spec.outputs)
    {}
"""


@pytest.fixture
def own(make_task, tmp_path, monkeypatch):
    """Builds the task of a function that ends in the given lines."""
    monkeypatch.setattr(sys, "path", list(sys.path))

    def make(*lines, label="class", name="models.py:build", **options):
        (tmp_path / "models.py").write_text(FILE.format("\n    ".join(lines)), "utf-8")
        return make_task({"name": f"{tmp_path}/{name}", **options}, label)

    return make


def test_its_keyword_parameters_are_config_keys(own):
    body = "return keras.Model(spec.inputs, last(layers.Dense(units, name='mine')(a)))"
    assert own(body, units=7)[0].initial_weights()["mine/bias"].shape == (7,)
    with pytest.raises(InputError, match=r"model\.unit: unknown key. Did you mean 'units'"):
        own(body, unit=7)
    with pytest.raises(InputError, match=r"model\.units: expected a valid integer"):
        own(body, units="many")


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize(
    "inputs",
    [
        "spec.inputs",
        "{'output': a, 'size (m²)': b}",
        "{'z': a, 'y': b}",
        "[b, a]",
        "list(spec.inputs.values())[::-1]",
    ],
)
def test_each_input_gets_its_own_feature_however_they_are_listed(own, inputs):
    task, batch = own(f"return keras.Model({inputs}, last(layers.concatenate([a, b])))")
    kernel, bias = (weights := task.initial_weights()).values()
    x = np.hstack([batch.features["output"], batch.features["size (m²)"]])
    np.testing.assert_allclose(task.outputs(weights, batch.features), x @ kernel + bias, atol=1e-5)


def test_a_model_of_a_single_input(own):
    task, batch = own("return keras.Model(a, last(a))")
    kernel, _ = (weights := task.initial_weights()).values()
    expected = batch.features["output"] @ kernel
    np.testing.assert_allclose(task.outputs(weights, batch.features), expected, atol=1e-6)


def test_a_subclass_is_called_with_all_features_by_name(own):
    task, batch = own(
        "class Mine(keras.Model):",
        "    def __init__(self): super().__init__(); self.last = last",
        "    def call(self, features): return self.last(features['output'])",
        "return Mine()",
    )
    kernel, _ = (weights := task.initial_weights()).values()
    expected = batch.features["output"] @ kernel
    np.testing.assert_allclose(task.outputs(weights, batch.features), expected, atol=1e-6)


def test_batch_norm_returns_its_state_and_uses_it_at_inference(own):
    task, batch = own(
        "x = layers.BatchNormalization(momentum=0.9, epsilon=1e-7, name='norm')(a)",
        "return keras.Model(spec.inputs, x)",
        label="number",
    )
    weights, x = task.initial_weights(), np.array(batch.features["output"])
    state = task.loss(weights, batch, SEED).state
    mean, variance = 0.1 * x.mean(), 0.9 + 0.1 * x.var()
    assert task.untrained == list(state) == ["norm/moving_mean", "norm/moving_variance"]
    np.testing.assert_allclose(np.ravel(list(state.values())), [mean, variance], rtol=1e-5)
    found = task.outputs(weights | state, batch.features)
    np.testing.assert_allclose(found, (x - mean) / np.sqrt(variance), atol=1e-5)
    assert task.initial_weights()["norm/moving_mean"] == 0


def test_a_regularizer_is_a_penalty_on_the_weights_given(own):
    task, batch = own(
        "last = layers.Dense(3, kernel_regularizer=keras.regularizers.L2(0.5), name='last')",
        "return keras.Model(spec.inputs, last(a))",
    )
    weights = task.initial_weights() | {"last/kernel": np.array([[1, 2, 3]], np.float32)}
    assert float(task.loss(weights, batch, SEED).penalty) == 7


def test_two_dropout_layers_draw_different_masks(own):
    task, batch = own(
        "x = layers.Dropout(0.5)(a) - layers.Dropout(0.5)(a)",
        "return keras.Model(spec.inputs, last(x))",
    )
    with_equal_masks = pytest.approx(32 * np.log(3))
    assert float(task.loss(task.initial_weights(), batch, SEED).total) != with_equal_masks


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("pass", "returned NoneType, not a keras.Model"),
        ("return (", r"models\.py, line 5: SyntaxError"),
        ("return spec.inputs['age']", r"models\.py, line 5: KeyError: 'age'"),
        ("return keras.Model(spec.inputs, layers.Dense(2)(a))", r"\(None, 2\), .* \(None, 3\)"),
        ("return keras.Model(spec.inputs, [last(a), a])", "a list or a dict"),
        ("return keras.Model(spec.inputs, layers.concatenate([a, b]))", "no trainable weights"),
        ("x = keras.Input([1]); return keras.Model(x, last(x))", r"not one of spec\.inputs"),
        ("return keras.Sequential([last])", r"Sequential .*spec\.vector\(\)"),
    ],
)
def test_a_mistake_is_explained(own, body, message):
    with pytest.raises(InputError, match=message):
        own(body)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("absent.py:build", r"cannot read .*absent\.py"),
        ("models.py:biuld", "Did you mean 'build'"),
        ("models.py", r"write file\.py:name"),
    ],
)
def test_a_wrong_name_is_explained(own, name, message):
    with pytest.raises(InputError, match=message):
        own("pass", name=name)
