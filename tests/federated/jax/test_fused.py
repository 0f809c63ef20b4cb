"""Whole rounds on the device: how many share a call, and where their data lies, changes no bit."""

import shutil

import numpy as np
import pytest

from federated import client_data
from federated.engines import fused
from federated.engines.fused import FusedRounds
from federated.executors.jax import resident
from federated.run import train
from pipeline.errors import InputError
from tests import oracle
from tests.federated import trials
from tests.federated.trials import config, named, sgd
from tests.training.test_runs import NET
from training.control.loop import Loop
from training.runs.run_folder import RunFolder

pytestmark = pytest.mark.jax

ROUGH = {
    **{"rounds": 12, "rounds_per_eval": 9, "rounds_per_checkpoint": 9, "shuffle": True},
    **{"dropout": 0.65, "stragglers": 0.3, "clients_per_round": 6, "local_epochs": 2},
    "server_optimizer": named("adam", learning_rate=0.01),
    "aggregator": [named("clipping", start=0.3), named("mean")],
    "parallel_clients": 2,
}


@pytest.fixture
def calls(monkeypatch):
    """The rounds of each call."""
    seen, start = [], FusedRounds.start

    def watched(rounds, states, rates, cohorts, block):
        seen.append([cohort.round for cohort in cohorts])
        return start(rounds, states, rates, cohorts, block)

    monkeypatch.setattr(FusedRounds, "start", watched)
    return seen


@pytest.fixture(scope="module")
def rough(table, tmp_path_factory):
    """A run with dropout and batch norm, of which some rounds have no client."""
    (folder := tmp_path_factory.mktemp("rough")).joinpath("net.py").write_text(NET)
    settings = config(**ROUGH) | {"model": f"{folder}/net.py:build"}
    train(settings, table, folder / "run")
    cohorts = [row["clients"] for row in oracle.rows(folder / "run")]
    assert min(cohorts) == 0 and max(cohorts) > 2
    return settings, folder / "run"


@pytest.mark.mesh
@pytest.mark.parametrize("lanes", [1, 3])
def test_many_rounds_a_call_equal_the_paper_up_to_each_pause(table, tmp_path, calls, lanes):
    keys = {"rounds": 9, "rounds_per_eval": 4, "rounds_per_checkpoint": 7, "local_epochs": 2}
    trials.train_like_the_papers(config(**keys, parallel_clients=lanes), table, tmp_path)
    assert calls == [[1, 2, 3, 4], [5, 6, 7], [8], [9]]
    rows = RunFolder(tmp_path).read_metrics()
    assert rows[0]["seconds"] == rows[3]["seconds"] != rows[4]["seconds"]


def test_neither_calls_nor_memory_nor_a_resume_change_a_bit(
    table, tmp_path, monkeypatch, rough, calls
):
    settings, calm = rough
    monkeypatch.setattr(fused, "MOST_ROUNDS", 2)
    save = Loop.save

    def stop_in_mid_call(loop):  # As after a SIGTERM.
        save(loop)
        shutil.copytree(tmp_path / "first", tmp_path / "resumed")
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Loop, "save", stop_in_mid_call)
        patch.setattr("federated.rounds.RoundTrainer.is_terminated", lambda _: len(calls) > 2)
        train(settings, table, tmp_path / "first")
    assert calls == [[1, 2], [3, 4], [5, 6]]

    monkeypatch.setattr(fused, "MOST_ROUNDS", 1)
    settings = settings | {"federated": settings["federated"] | {"cache_mb": 0}}
    train(settings, table, tmp_path / "resumed")
    assert calls[3:] == [[round] for round in range(4, 13)]
    trials.assert_same(tmp_path / "resumed", calm)


@pytest.mark.mesh
def test_the_executor_takes_the_rounds_that_are_too_large_and_agrees(
    table, tmp_path, monkeypatch, rough, calls
):
    settings, calm = rough
    monkeypatch.setattr(resident, "_ROUND_BYTES", 4000)
    train(
        settings | {"federated": settings["federated"] | {"parallel_clients": 3}}, table, tmp_path
    )
    assert 0 < sum(map(len, calls)) < 10
    for name, expected in oracle.last_checkpoint(calm).items():
        if "bias" not in name:  # Before a batch norm, Adam makes much of a bias's rounding errors.
            np.testing.assert_allclose(oracle.last_checkpoint(tmp_path)[name], expected, 0, 2e-2)
    pairs = zip(oracle.rows(tmp_path), oracle.rows(calm), strict=True)
    for found, expected in pairs:
        assert found["train/loss"] == pytest.approx(expected["train/loss"], 1e-4, nan_ok=True)


def test_a_client_of_several_windows_equals_the_paper(table, tmp_path, monkeypatch, calls):
    monkeypatch.setattr(client_data, "WINDOW_BYTES", 5 * 8 * 16)
    trials.train_like_the_papers(config(local_epochs=2, cache_mb=0), table, tmp_path)
    assert calls


def test_a_round_that_diverges_in_mid_call_is_named(table, tmp_path):
    schedule = named("piecewise", after=[2], factors=[1e30])
    keys = {"server_optimizer": sgd(1, schedule=schedule), "rounds_per_checkpoint": 5}
    with pytest.raises(InputError, match="diverged in round 3"):
        train(config(**keys), table, tmp_path)
    assert len(oracle.rows(tmp_path)) == 2
