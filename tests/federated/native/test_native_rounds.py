"""Whole runs whose clients train in native code."""

import numpy as np
import pytest

from federated import client_data
from federated.executors.native import executor
from federated.executors.native.trainer import NativeTrainer
from federated.run import train
from tests import oracle
from tests.federated.trials import assert_same, config, named, sgd, train_like_the_papers

FEDPROX, SCAFFOLD = {"algorithm": named("fedprox", mu=0.5)}, {"algorithm": named("scaffold")}
DECAY = {"client_optimizer": sgd(0.1, weight_decay=0.2)}
UNEVEN = {"local_epochs": 2, "stragglers": 0.5, "dropout": 0.2}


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
        (UNEVEN, True),
        ({"faults": {"type": "flipped_labels", "share": 0.4}}, True),
        ({"faults": {"type": "scaled_updates", "share": 0.4, "scale": -0.5}}, False),
        ({"aggregator": [named("top_k", share=0.3), named("median")]}, False),
        (FEDPROX | UNEVEN, True),
        ({"algorithm": named("fedprox", mu=0)}, True),
        (FEDPROX | {"aggregator": [named("clipping", norm=0.2), named("mean")]}, False),
        (SCAFFOLD | UNEVEN | {"client_optimizer": sgd(0.1, schedule={"warmup": 3})}, True),
        (
            SCAFFOLD | {"aggregator": [named("mean", weighting="uniform")], "client_state_mb": 0},
            True,
        ),
        (SCAFFOLD | {"aggregator": [named("top_k", share=0.3), named("mean")]}, False),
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


def assert_close(run, other):
    found, expected = map(oracle.last_checkpoint, (run, other))
    for name in (name for name in expected if name.startswith(("weights/", "control/"))):
        np.testing.assert_allclose(found[name], expected[name], rtol=0, atol=5e-6)
    for row, same in zip(oracle.rows(run), oracle.rows(other), strict=True):
        assert row == pytest.approx(same, 1e-4, nan_ok=True)


@pytest.mark.parametrize(
    "keys",
    [FEDPROX, SCAFFOLD, DECAY, FEDPROX | DECAY],
    ids=["fedprox", "scaffold", "decay", "both"],
)
def test_a_term_on_rows_that_steps_skip_gives_what_xla_does(table, tmp_path, calls, keys):
    for xla in True, "auto":
        settings = config(xla=xla, shuffle=True, batch_size=3, rounds=3, **keys)
        train(settings | {"model": named("mlp", hidden=[20, 17])}, table, tmp_path / str(xla))
        assert bool(calls) == (xla == "auto")
    assert_close(tmp_path / "auto", tmp_path / "True")


def test_scaffold_leaves_to_tensorflow_the_rounds_whose_rate_hides_the_gradients(
    table, tmp_path, calls
):
    schedule = named("piecewise", after=[1, 2, 3], factors=[0, 1e-4, 1])
    keys = SCAFFOLD | {"client_optimizer": sgd(0.1, schedule=schedule)}
    for xla in False, "auto":
        train(config(xla=xla, **keys), table, tmp_path / str(xla))
    assert calls
    assert_close(tmp_path / "auto", tmp_path / "False")


def test_a_client_of_scaffold_that_diverges_keeps_its_control_and_adds_nothing(
    table, tmp_path, monkeypatch, calls
):
    read = client_data.ClientData.windows

    def spoilt(data, clients):
        for client, windows in zip(clients, read(data, clients), strict=True):
            if client.id == "u3":
                windows = [[x * np.nan if x.dtype == "f" else x for x in rows] for rows in windows]
            yield windows

    monkeypatch.setattr(client_data.ClientData, "windows", spoilt)
    for xla in False, "auto":
        train(config(xla=xla, clients_per_round=8, **SCAFFOLD), table, tmp_path / str(xla))
    assert calls and {row["nonfinite_clients"] for row in oracle.rows(tmp_path / "auto")} == {1}
    stored = (max(tmp_path.glob("auto/checkpoints/*")) / "attachment.bin").read_bytes()
    assert b'"u2"' in stored and b'"u3"' not in stored
    assert_close(tmp_path / "auto", tmp_path / "False")


def test_scaffold_resumes_to_the_same_weights_and_memories(table, tmp_path, calls):
    for run, rounds in ("whole", 5), ("cut", 2), ("cut", 5):
        train(
            config(xla="auto", rounds=rounds, rounds_per_eval=2, **SCAFFOLD), table, tmp_path / run
        )
    assert calls
    assert_same(tmp_path / "cut", tmp_path / "whole")
