"""Whole runs whose clients train in native code."""

import numpy as np
import pytest

from federated import client_data
from federated.executors.native import executor
from federated.executors.native.trainer import NativeTrainer
from federated.run import train
from tests import oracle
from tests.federated.trials import config, named, sgd, train_like_the_papers


@pytest.fixture
def calls(monkeypatch):
    """For each call to native code, whether it summed the updates too."""
    found, learn = [], NativeTrainer.train

    def heard(*arguments, summed):
        found.append(summed)
        return learn(*arguments, summed=summed)

    monkeypatch.setattr(NativeTrainer, "train", heard)
    return found


@pytest.mark.parametrize(
    ("keys", "summed"),
    [
        ({"local_epochs": 2, "stragglers": 0.5, "dropout": 0.2}, True),
        ({"faults": {"type": "flipped_labels", "share": 0.4}}, True),
        ({"faults": {"type": "scaled_updates", "share": 0.4, "scale": -0.5}}, False),
        ({"aggregator": [named("top_k", share=0.3), named("median")]}, False),
    ],
)
def test_rounds_equal_the_papers(table, tmp_path, monkeypatch, calls, keys, summed):
    monkeypatch.setattr(executor, "CHUNK_BYTES", 700)
    monkeypatch.setattr(client_data, "WINDOW_BYTES", 5 * 8 * 16)
    train_like_the_papers(config(xla="auto", **keys), table, tmp_path)
    assert set(calls) == {summed}


def test_an_explicit_xla_trains_in_tensorflow_with_the_same_draws(table, tmp_path, calls):
    keys = {
        **{"shuffle": True, "aggregator": [named("quantization", bits=2)], "rounds": 3},
        "client_optimizer": sgd(0.2, schedule={"name": "linear", "over": 3}),
    }
    train(config(xla=True, **keys), table, tmp_path / "xla")
    assert not calls
    train(config(xla="auto", **keys), table, tmp_path / "native")
    assert calls
    native, xla = (oracle.final_weights(tmp_path / name) for name in ("native", "xla"))
    np.testing.assert_allclose(native, xla, rtol=0, atol=1e-6)
