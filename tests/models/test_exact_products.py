"""A CPU rounds no product, so these tests read what an accelerator would be asked to do."""

import re

import keras
import numpy as np
import pytest

from federated.aggregators.krum import Krum
from models import backend, probing
from models.backend import exact
from pipeline.config import load_config
from pipeline.prepared.manifest import FeatureInfo
from tests import oracle
from training.config import CentralConfig
from training.experiment import Experiment

pytestmark = pytest.mark.backends

SEED = np.array([1, 2], np.int32)


@pytest.fixture
def one_class(make_task):
    """A function that trains and evaluates the Lipschitz network, and its weights."""
    features = {"x": FeatureInfo(type="vector", means=[0] * 3, stds=[1] * 3)}
    task, batch = make_task({"name": "lipschitz_one_class", "hidden": 4}, None, features=features)
    batch = keras.tree.map_structure(np.asarray, batch)

    def both(weights):
        _, grads = backend.value_and_grad(lambda w: (task.loss(w, batch, SEED).total, ()), weights)
        return grads, task.outputs(weights, batch.features)

    return both, task.initial_weights()


@pytest.mark.jax
def test_jax_asks_for_every_digit_of_the_lipschitz_network(one_class):
    import jax

    both, weights = one_class
    products = re.findall(r"dot_general.*", jax.jit(both).lower(weights).as_text())
    assert products and all("precision = [HIGHEST, HIGHEST]" in each for each in products)


@pytest.mark.tensorflow
@pytest.mark.parametrize(("device", "types"), [("GPU", {"float64"}), ("TPU", set())])
def test_tensorflow_leaves_no_product_of_it_to_round(one_class, device, types):
    both, weights = one_class
    with exact.traced_for(device):
        traced = backend.jit(both).get_concrete_function(weights)
    assert oracle.product_types(traced.graph.as_graph_def()) == types
    keras.tree.map_structure(
        lambda *pair: np.testing.assert_allclose(*pair, atol=1e-3), traced(weights), both(weights)
    )


def test_krum_tells_apart_updates_that_float32_products_would_not():
    updates = 1000 + np.random.default_rng(0).normal(0, 0.01, (7, 50)).astype(np.float32)
    distances = np.square(updates[:, None].astype(float) - updates).sum(axis=2)
    best = np.sort(distances)[:, 1:5].sum(axis=1).argmin()
    found = Krum().combine(*map(backend.as_tensor, (updates, np.ones(7, np.float32))))
    np.testing.assert_array_equal(found, updates[best])


def rounds_products():
    if backend.NAME == "jax":
        import jax

        return jax.config.jax_default_matmul_precision != "highest"
    return exact.tf.config.experimental.tensor_float_32_execution_enabled()


def test_a_users_model_is_probed_with_exact_products(table, tmp_path, monkeypatch):
    (tmp_path / "net.py").write_text(
        "import keras\n\ndef build(spec):\n"
        "    return keras.Model(spec.inputs, keras.layers.Dense(spec.outputs)(spec.vector()))"
    )
    seen, probe = [], probing.probe
    monkeypatch.setattr(probing, "probe", lambda *x: seen.append(rounds_products()) or probe(*x))
    Experiment.open(load_config({"model": f"{tmp_path}/net.py:build"}), table, CentralConfig())
    assert (seen, rounds_products()) == ([False], True)
