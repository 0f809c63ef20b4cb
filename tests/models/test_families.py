import numpy as np
import pytest

from pipeline.errors import InputError
from pipeline.prepared.manifest import FeatureInfo

pytestmark = [pytest.mark.backends, pytest.mark.exhaustive(on="jax")]

MNIST = {"image": FeatureInfo(type="image", shape=(28, 28, 1))}
WORDS = {"word": FeatureInfo(type="categorical", vocabulary=[f"w{n}" for n in range(300)])}


def random_weights(task):
    rng = np.random.default_rng(0)
    return {n: rng.normal(size=x.shape).astype("f") for n, x in task.initial_weights().items()}


@pytest.mark.parametrize(
    ("model", "count"), [("linear", 7_850), ("mlp", 199_210), ("cnn", 1_663_370)]
)
def test_the_defaults_have_the_published_sizes_on_mnist(make_task, model, count):
    task, _ = make_task(model, "digit", features=MNIST)
    assert sum(np.size(x) for x in task.initial_weights().values()) == count


def test_an_mlp_is_relu_layers_on_pixels_from_0_to_1(make_task):
    task, batch = make_task({"name": "mlp", "hidden": 4}, features=MNIST)
    w = random_weights(task)
    x = np.array(batch.features["image"]).reshape(-1, 784) / 255
    hidden = np.maximum(x @ w["hidden_1/kernel"] + w["hidden_1/bias"], 0)
    expected = hidden @ w["output/kernel"] + w["output/bias"]
    np.testing.assert_allclose(task.outputs(w, batch.features), expected, atol=1e-3)


def test_a_linear_model_of_one_large_vocabulary_is_a_table_and_a_bias(make_task):
    task, batch = make_task("linear", features=WORDS)
    w = random_weights(task)
    expected = w["embedding_word/embeddings"][batch.features["word"]] + w["output/bias"]
    np.testing.assert_allclose(task.outputs(w, batch.features), expected, atol=1e-6)


def test_a_list_is_pooled_without_its_padding(make_task):
    note = FeatureInfo(type="text", vocabulary=["a", "b"], max_length=4)
    task, _ = make_task("linear", features={"note": note})
    w, ids = random_weights(task), np.array([[2, 2, 0, 1], [3, 1, 1, 1], [1, 1, 1, 1]], np.int32)
    table = w["embedding_note/embeddings"]
    pooled = np.array([(2 * table[2] + table[0]) / 3**0.5, table[3], np.zeros(3)])
    np.testing.assert_allclose(task.outputs(w, {"note": ids}), pooled + w["output/bias"], atol=1e-6)


def test_a_cnn_needs_an_image(make_task):
    with pytest.raises(InputError, match="needs a feature of type image"):
        make_task("cnn", features=WORDS)


@pytest.mark.parametrize("model", ["mlp", "cnn"])
def test_dropout_follows_the_seed_and_is_off_at_inference(make_task, model):
    task, batch = make_task({"name": model, "dropout": 0.5})
    plain, _ = make_task(model)
    weights = task.initial_weights()
    seeds = np.array([[0, 0], [0, 1], [-5, 0], [0, 0]], np.int32)
    losses = [float(task.loss(weights, batch, seed).total) for seed in seeds]
    assert losses[0] == losses[3] and len(set(losses)) == 3
    assert not task.untrained
    np.testing.assert_array_equal(*(t.outputs(weights, batch.features) for t in (task, plain)))
