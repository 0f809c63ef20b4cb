"""Where Keras on JAX would draw, or choose a kernel, otherwise than fedbeam needs."""

import jax
import keras
import numpy as np
import pytest
import scipy.stats
from keras import initializers, layers

from models import backend
from models.task import Task

pytestmark = pytest.mark.jax

RECURRENT = """import keras
def build(spec):
    x = spec.embed("tags", 8)
    x = keras.layers.Bidirectional(keras.layers.LSTM(2, dropout=0.5, return_sequences=True))(x)
    x = keras.layers.LSTM(2)(keras.layers.MultiHeadAttention(1, 8)(x, x))
    return keras.Model(spec.inputs, keras.layers.Dense(spec.outputs)(x))
"""


@pytest.mark.parametrize(
    ("initializer", "law"),
    [
        (initializers.RandomUniform(1, 3), scipy.stats.uniform(1, 2)),
        (initializers.RandomNormal(1, 3), scipy.stats.norm(1, 3)),
        (initializers.TruncatedNormal(1, 3), scipy.stats.truncnorm(-2, 2, 1, 3)),
        (initializers.GlorotUniform(), scipy.stats.uniform(-0.1, 0.2)),
    ],
)
def test_first_weights_have_the_law_of_their_initializer(initializer, law, monkeypatch):
    initializer.seed = 7
    monkeypatch.setattr(jax, "random", None)  # They must not wait for JAX to compile its generator.
    with backend.building(0):
        values = initializer((200, 400))
    assert values.dtype == "float32" and scipy.stats.kstest(np.ravel(values), law.cdf).pvalue > 0.01


def test_layers_calls_steps_and_clients_draw_independently():
    class Unseeded(layers.Layer):
        def call(self, x):
            return x + keras.random.normal(x.shape[1:])

    x, shared = keras.Input((2000,), name="x"), layers.GaussianNoise(1, seed=1)
    with backend.building(0):
        noises = [shared, shared, layers.GaussianNoise(1, seed=1), Unseeded(), Unseeded()]
        task = Task(keras.Model({"x": x}, [noise(x) for noise in noises]), None)

    def draws(client, step):
        seed = backend.fold_in(backend.fold_in(np.array([-1, 0], np.int32), client), step)
        return task.apply({}, {"x": np.zeros((1, 2000), np.float32)}, seed, training=True)[0]

    found = jax.jit(jax.vmap(draws))(*np.indices((3, 3), np.int32).reshape(2, -1))
    np.testing.assert_allclose(np.cov(np.reshape(found, (45, 2000))), np.eye(45), atol=0.12)
    # Anywhere else such a draw would be the same at every call, and Keras still says so.
    with pytest.raises(ValueError, match="only use seeded random ops"):
        jax.jit(lambda: keras.random.normal((1,)))()


@pytest.mark.skipif(keras.__version__ < "3.16", reason="Keras had these names elsewhere")
def test_a_gpu_gets_no_fused_kernel_that_cannot_be_mapped_or_repeated(
    make_task, tmp_path, monkeypatch
):
    (tmp_path / "recurrent.py").write_text(RECURRENT)
    task, batch = make_task(f"{tmp_path}/recurrent.py:build")
    asked = []
    for module, name in [("rnn", "cudnn_ok"), ("ops.nn", "_can_use_flash_attention")]:
        monkeypatch.setattr(
            f"keras.src.backend.jax.{module}.{name}", lambda *x, **_: asked.append(x)
        )
    jax.eval_shape(task.loss, task.initial_weights(), batch, np.zeros(2, np.int32))
    assert not asked
