"""A shuffled central run goes the same way on both back ends, and can change between them."""

import json
import os
import shutil
import subprocess
import sys

import numpy as np
import pytest

from pipeline.prepared import indexes
from tests import oracle
from training.run import train

pytestmark = pytest.mark.jax

NET = """
import keras
from keras import layers

def build(spec):
    x = layers.Reshape((8, 2))(layers.Dense(16, "tanh")(spec.vector()))
    x = layers.BatchNormalization()(layers.Conv1D(3, 3, use_bias=False)(x))
    return keras.Model(spec.inputs, layers.Dense(spec.outputs)(layers.Flatten()(x)))
"""
# It takes the run on to its middle, leaves a copy of that, and goes on to the end.
ON_TENSORFLOW = """
import json, shutil, sys
from training.run import train

config, data, folder = json.loads(sys.argv[1]), *sys.argv[2:]
for steps in (20, 40):
    config["central"]["steps"] = steps
    assert train(config, data, f"{folder}/tensorflow")["backend"] == "tensorflow"
    shutil.copytree(f"{folder}/tensorflow", f"{folder}/tensorflow-{steps}")
"""
MLP = oracle.MODEL | {"embedding_size": 3}
CASES = {
    "rows": {"optimizer": {"learning_rate": 0.01}, "embedding_optimizer": "adagrad"},
    "kfac": {"embedding_optimizer": {"name": "sgd", "kfac": True}, "micro_batches": 2},
    "convolution": {"optimizer": {"name": "momentum", "moving_average": 0.9}},
}


@pytest.fixture(scope="module")
def data(make_dataset):
    rng = np.random.default_rng(0)
    x, user = rng.normal(size=400), rng.integers(20, size=400)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(indexes, "BLOCK_RECORDS", 16)
        return make_dataset(
            {"x": x, "user": user, "label": (x > 0) + user % 2},
            features={"x": "numeric", "user": {"type": "categorical", "hash_buckets": 500}},
            label={"column": "label", "type": "class"},
        )


@pytest.mark.parametrize("case", CASES)
@pytest.mark.exhaustive(but=["rows"])
def test_the_back_ends_agree_and_resume_each_other(data, tmp_path, case):
    (tmp_path / "net.py").write_text(NET)
    model = f"{tmp_path}/net.py:build" if case == "convolution" else MLP
    keys = {"batch_size": 24, "shuffle_window": 60, "steps_per_loop": 20, "search": False}
    config = {"seed": 5, "model": model, "central": keys | {"xla": False} | CASES[case]}

    def on_jax(name, steps):
        train(config | {"central": config["central"] | {"steps": steps}}, data, tmp_path / name)
        return oracle.last_checkpoint(tmp_path / name)

    first = on_jax("jax", 1)  # A seed gives each back end other first weights.
    shutil.copytree(tmp_path / "jax", tmp_path / "tensorflow")
    program = [sys.executable, "-c", ON_TENSORFLOW, json.dumps(config), data, tmp_path]
    subprocess.run(program, env=os.environ | {"KERAS_BACKEND": "tensorflow"}, check=True)
    expected = oracle.last_checkpoint(tmp_path / "tensorflow")
    assert max(abs(expected[n] - first[n]).max() for n in first if n.startswith("weights")) > 0.05
    for name in ("jax", "tensorflow-20"):
        found = on_jax(name, 40)
        assert {n: x.dtype for n, x in found.items()} == {n: x.dtype for n, x in expected.items()}
        for path, leaf in expected.items():
            np.testing.assert_allclose(found[path], leaf, atol=1e-4, err_msg=f"{name}: {path}")
        losses = [oracle.rows(tmp_path / run)[-1]["train/loss"] for run in (name, "tensorflow")]
        assert losses[0] == pytest.approx(losses[1], abs=1e-4)
