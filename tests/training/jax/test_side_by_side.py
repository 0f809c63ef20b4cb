"""Trials in one program give what they give alone, in a sweep and in the default search."""

import json
import os
import signal

import numpy as np
import pytest

import federated.run
import training.run
from launch.sweep.run import run_sweep
from pipeline.config import load_config
from pipeline.errors import InputError, Terminated
from tests import oracle
from training.control import together
from training.distribution.jax import capacity
from training.search import effort

pytestmark = pytest.mark.jax

TRAINERS = {"central": training.run, "federated": federated.run}
RATE = {"central": "optimizer", "federated": "client_optimizer"}
PATIENT = {"early_stopping": {"metric": "loss", "patience": 2, "min_delta": 0.01}}
SECTIONS = {
    "central": {"steps": 60, "batch_size": 16, "steps_per_loop": 5, "steps_per_eval": 10},
    "federated": {
        "rounds": 12,
        "clients_per_round": 3,
        "rounds_per_eval": 2,
        "algorithm": "fedavg",
    },
}
RATES = [0.0001, 0.03, 0.3, 1e9]


def config(mode, rate, **keys):
    section = {**SECTIONS[mode], **PATIENT, "search": False, **keys}
    section[RATE[mode]] = {"name": "sgd", "learning_rate": rate}
    return load_config({"seed": 1, "model": oracle.MODEL, mode: section})


def train_together(mode, data, folder, **keys):
    runs = [(config(mode, rate, **keys), str(folder / str(rate))) for rate in RATES]
    with TRAINERS[mode].training(runs[0][0], data) as train:
        return dict(train.together(runs, lambda _: None))


@pytest.fixture(scope="module", params=TRAINERS)
def side_by_side(request, table, tmp_path_factory):
    folder = tmp_path_factory.mktemp("together")
    return request.param, folder, train_together(request.param, table, folder)


def test_each_run_is_what_it_is_alone(table, tmp_path, side_by_side):
    mode, folder, ends = side_by_side
    assert isinstance(ends[3], InputError) and "iverged" in str(ends[3])
    assert "stopped_early" in ends[0] and "stopped_early" not in ends[1]
    with TRAINERS[mode].training(config(mode, 1), table) as train:
        for number, rate in enumerate(RATES[:3]):
            result = train(config(mode, rate), alone := tmp_path / str(rate))
            assert ends[number]["test"] == pytest.approx(result["test"], abs=1e-5)
            for found, expected in zip(*map(oracle.rows, (folder / str(rate), alone)), strict=True):
                assert found == pytest.approx(expected, abs=1e-5)


def test_a_sigterm_leaves_each_a_checkpoint_to_go_on_from(
    table, tmp_path, monkeypatch, side_by_side
):
    mode, calm, _ = side_by_side
    in_step, turns = together.in_step, []

    def turn(number):
        turns.append(number)
        if turns.count(1) == 3 and number == 1:  # So that trials stop at different rows.
            os.kill(os.getpid(), signal.SIGTERM)

    with monkeypatch.context() as patch, pytest.raises(Terminated):
        patch.setattr(together, "in_step", lambda works, width, _: in_step(works, width, turn))
        train_together(mode, table, tmp_path)
    assert len({len(oracle.rows(tmp_path / str(rate))) for rate in RATES[:3]}) == 2
    train_together(mode, table, tmp_path)
    for rate in map(str, RATES[:3]):
        np.testing.assert_equal(*(oracle.last_checkpoint(x / rate) for x in (tmp_path, calm)))


def test_trials_that_are_scored_at_their_own_rates_stay_apart(table, tmp_path):
    assert train_together("federated", table, tmp_path, client_eval={"fine_tune": {}}) == {}


@pytest.mark.parametrize("mode", TRAINERS)
@pytest.mark.exhaustive(but=["central"])
def test_the_search_tries_and_chooses_the_same_in_fewer_calls(table, tmp_path, monkeypatch, mode):
    monkeypatch.setattr(effort, "_LEAST_EXAMPLES", 100)
    monkeypatch.setattr(effort, "BUDGET", 30)
    settings = {"seed": 1, "model": oracle.MODEL, mode: {"batch_size": 32}}
    in_step, widths = together.in_step, []
    monkeypatch.setattr(together, "in_step", lambda x, n: widths.append(n) or in_step(x, n))

    def search(most):
        monkeypatch.setattr(capacity, "trials", lambda _: most)
        TRAINERS[mode].train(settings, table, tmp_path / str(most))
        return json.loads((tmp_path / str(most) / "search.json").read_text())

    alone, batched = search(1), search(64)
    assert batched["chosen"] == alone["chosen"] and 2 <= len(widths) <= 7
    assert batched["trials"] == [
        x | {"score": pytest.approx(x["score"], 0.02)} for x in alone["trials"]
    ]


def test_a_sweep_trains_its_rates_in_one_program_and_names_the_one_that_fails(table, tmp_path):
    rows = {"format": "csv", "files": [str(table.parent / "rows.csv")]}
    data = {
        "source": rows,
        "features": dict.fromkeys("abc", "numeric"),
        "client": {"column": "user"},
    }
    data["label"] = {"column": "kind", "type": "class"}
    settings = {**config("federated", 1).values, "backend": "jax", "data": data}
    grid = [f"federated.client_optimizer.learning_rate={','.join(map(str, RATES[::-1]))}"]
    run_sweep(settings, tmp_path, grid=grid, jobs=1)

    logs = [path.read_text() for path in tmp_path.glob("runs/*/*.log")]
    assert [log.count("4 trials train side by side") for log in logs] == [1] * 4
    assert sum("error: Training diverged" in log for log in logs) == 1
    results = [json.loads(path.read_text()) for path in tmp_path.glob("runs/*/*/result.json")]
    assert len({result["weights_sha256"] for result in results}) == len(results) == 3
