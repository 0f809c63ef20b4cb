"""What is stored with a run for its report, against NumPy."""

import collections
import itertools
import json
import shutil

import numpy as np
import pytest
import yaml

import federated.run
import training.run
from federated.config import FederatedConfig
from federated.evaluation import sample
from federated.evaluation.alone import AloneTrainer, affordable_steps
from federated.evaluation.baselines import score_baselines, score_personalized
from federated.evaluation.config import TrainAlone
from launch.cli import dispatch
from launch.report.measuring import add_baselines
from pipeline.config import load_config
from pipeline.reader import Reader
from tests import oracle
from training.runs.run_folder import RunFolder

pytestmark = [pytest.mark.backends, pytest.mark.exhaustive(on="jax")]

BATCH, RATE, STOPS = 8, 1.0, (5, 15, 45, 135, 405)
ALONE = {"steps": STOPS[-1], "optimizer": {"learning_rate": RATE}}


def config(**federated):
    settings = {"rounds": 2, "clients_per_round": 2, "batch_size": BATCH, "shuffle": False}
    settings |= {"xla": False, "evaluate_on": [], "client_optimizer": {"learning_rate": RATE}}
    return {"model": oracle.MODEL, "federated": {"search": False, **settings, **federated}}


def stored(run, name="baselines"):
    return json.loads((run / f"{name}.json").read_text())


@pytest.fixture(scope="module")
def run(table, tmp_path_factory):
    folder = tmp_path_factory.mktemp("measured") / "run"
    federated.run.train(config(train_alone=ALONE), table, folder)
    assert not (folder / "baselines.json").exists()
    flags = [str(folder), f"--data={table}", f"--output={folder.parent / 'report.html'}"]
    assert dispatch(["report", *flags]) == 0
    return folder


def train_alone(weights, x, y):
    """The weights at the start and at each stop."""
    yield weights
    starts = itertools.cycle(range(0, len(y), BATCH))
    for done, stop in itertools.pairwise((0, *STOPS)):
        for start in itertools.islice(starts, stop - done):
            batch = slice(start, start + BATCH)
            weights = weights - RATE * oracle.gradient(weights, x[batch], y[batch])
        yield weights


def test_each_client_trains_alone_and_keeps_its_best_on_validation(run, table):
    train, validation, test = (oracle.clients(table, s) for s in ("train", "validation", "test"))
    start = oracle.initial_weights(config(), table)
    models = {id: list(train_alone(start, *train[id])) for id in test}
    losses = {
        id: np.array([oracle.losses(weights, *validation[id]).sum() for weights in models[id]])
        for id in test
        if id in validation
    }
    enough = [id for id in losses if len(validation[id][1]) >= 20]
    best = {id: np.argmin(losses[id] if id in enough else sum(losses.values())) for id in test}
    assert 0 < len(enough) < len(test) and len(set(best.values())) > 1

    found = stored(run)["clients"]
    assert found["sizes"] == [len(train[id][1]) for id in test]
    assert found["alone"]["steps"] == [(0, *STOPS)[best[id]] for id in test]
    own = [oracle.losses(models[id][best[id]], *test[id]) for id in test]
    shared = [oracle.losses(oracle.final_weights(run), *test[id]) for id in test]
    for scores, expected in ((found["alone"], own), (found["run"], shared)):
        each = [client["loss"] for client in scores["each"]]
        assert each == pytest.approx([x.mean() for x in expected], abs=1e-4)
        assert scores["pooled"]["loss"] == pytest.approx(np.concatenate(expected).mean(), abs=1e-4)


@pytest.mark.parametrize("rate", [1e-3, 300])
def test_training_alone_finds_its_own_rate(run, table, tmp_path, rate):
    folder = RunFolder(shutil.copytree(run, tmp_path / "run"))
    values = folder.read_config()
    values["federated"]["client_optimizer"]["learning_rate"] = rate
    (tmp_path / "run/inputs.json").unlink()
    (tmp_path / "run/config.yaml").write_text(yaml.safe_dump(values))
    alone = score_baselines(folder, str(table), TrainAlone(steps=135))["clients"]["alone"]
    assert alone["pooled"]["loss"] < 1.3 * stored(run)["clients"]["alone"]["pooled"]["loss"]


def test_a_client_that_diverges_keeps_its_untrained_start(make_dataset, tmp_path):
    x = np.random.default_rng(0).normal(size=200)
    data = number_data(make_dataset, x, x, np.arange(200) % 5)
    alone = {"steps": 9, "optimizer": {"learning_rate": 1e3}}
    federated.run.train(config(train_alone=alone) | {"model": "linear"}, data, tmp_path / "run")
    add_baselines([str(tmp_path / "run")], str(data))
    found = stored(tmp_path / "run")["clients"]["alone"]
    assert not any(found["steps"]) and found["pooled"]["loss"] < 10


def test_tiny_clients_with_a_rare_class_get_a_safe_rate_within_the_runs_steps(
    make_dataset, tmp_path, monkeypatch
):
    rng = np.random.default_rng(0)
    data = make_dataset(
        {
            "x": rng.normal(size=2000),
            "y": 1 * (rng.random(2000) < 0.02),
            "user": np.arange(2000) % 400,
        },
        features={"x": "numeric"},
        label={"column": "y", "type": "binary"},
        client={"column": "user"},
        split={"by": "example", "validation": 0.1, "test": 0.1},
    )
    settings = config(rounds=50, clients_per_round=80, client_optimizer={"learning_rate": 3.0})
    federated.run.train(settings | {"model": "linear"}, data, tmp_path / "run")
    steps, training = [], AloneTrainer._training

    def counted(*args, **keys):
        passes = list(training(*args, **keys))
        steps.extend(each.steps for each in passes)
        return passes

    monkeypatch.setattr(AloneTrainer, "_training", counted)
    monkeypatch.setattr("federated.evaluation.alone._CHEAP_WRITES", 0)  # As for a costly model.
    add_baselines([str(tmp_path / "run")], str(data))
    alone = stored(tmp_path / "run")["clients"]["alone"]
    assert 0 < sum(steps) <= 50 * 80 and max(x["loss"] for x in alone["each"]) < 10


def number_data(make_dataset, x, y, users, validation=0.15):
    return make_dataset(
        {"x": x, "y": y, "user": users},
        features={"x": "numeric"},
        label={"column": "y", "type": "number"},
        client={"column": "user"},
        split={"by": "example", "validation": validation, "test": 0.15},
    )


@pytest.mark.parametrize(("rate", "validation"), [(1e-4, 0.15), (1.0, 0)])
def test_the_central_run_gets_a_real_fit_of_personal_variables(
    make_dataset, tmp_path, rate, validation
):
    rng, users = np.random.default_rng(0), np.arange(1200) % 30
    x = rng.normal(size=len(users))
    y = x + rng.normal(size=30)[users] + rng.normal(0, 0.3, len(users))
    data = number_data(make_dataset, x, y, users, validation)
    central = {"steps": 200, "optimizer": {"learning_rate": 0.03}, "search": False, "xla": False}
    training.run.train({"model": "linear", "central": central}, data, tmp_path / "run")
    like = FederatedConfig(
        personal={"variables": "*bias"}, client_optimizer={"learning_rate": rate}
    )
    scores = score_personalized(RunFolder(tmp_path / "run"), str(data), like)
    assert scores["jackknife"][0]["estimates"]["run"]["scores"]["rmse"] < 0.35


def test_the_trivial_baseline_knows_only_trains_shares(run, table):
    shares = np.bincount(oracle.examples(table, "train")[1])
    labels = oracle.examples(table, "test")[1]
    assert stored(run)["trivial"]["test"] == pytest.approx(
        {
            "examples": len(labels),
            "accuracy": np.mean(labels == shares.argmax()),
            "loss": -np.log(shares / shares.sum())[labels].mean(),
        }
    )


def test_client_sizes_are_stored_without_ids_and_only_sites_are_named(run, table):
    bits = collections.Counter(len(y).bit_length() for _, y in oracle.clients(table).values())
    histogram = stored(run, "inspection")["sizes"]["histogram"]
    assert {place + 1: count for place, count in enumerate(histogram) if count} == bits
    assert "u7" not in json.dumps(stored(run, "inspection"))
    assert stored(run)["clients"]["names"] == list(oracle.clients(table, "test"))


def test_they_are_redone_only_when_the_weights_or_their_settings_change(run, table, tmp_path):
    run = shutil.copytree(run, tmp_path / "run")
    before = (run / "baselines.json").stat().st_mtime_ns
    add_baselines([str(run)], str(table))
    assert (run / "baselines.json").stat().st_mtime_ns == before
    add_baselines([str(run)], str(table), load_config(config(train_alone=False)))
    assert "alone" not in stored(run)["clients"]
    federated.run.train(config(rounds=3), table, run)
    assert not (run / "baselines.json").exists()


def test_a_baseline_that_fails_costs_only_itself(run, table, tmp_path, capsys):
    run = shutil.copytree(run, tmp_path / "run", ignore=shutil.ignore_patterns("baselines.json"))
    shutil.rmtree(run / "checkpoints")
    assert dispatch(["report", str(run), f"--data={table}", f"--output={tmp_path}/r.html"]) == 0
    assert "which result.json names, is missing" in capsys.readouterr().err
    assert "Client sizes" in (tmp_path / "r.html").read_text()


def test_personal_variables_are_the_clients_own(table, tmp_path):
    settings = config(personal={"variables": "output"}, train_alone=False)
    result = federated.run.train(settings, table, tmp_path)
    add_baselines([str(tmp_path)], str(table))
    assert stored(tmp_path)["clients"]["run"]["pooled"] == pytest.approx(result["test"], rel=1e-5)


def test_held_out_clients_learn_from_half_and_all_models_meet_the_rest(
    make_dataset, run, tmp_path, monkeypatch, capsys
):
    monkeypatch.setattr(sample, "MOST_CLIENTS", 9)
    users = np.repeat(np.arange(60), np.resize([1, 7, 24], 60))
    x = np.random.default_rng(0).normal(size=len(users)).tolist()
    data = make_dataset(
        {"x": [*x, "<secret>"], "y": [*(users * 10).tolist(), 0], "user": [*users.tolist(), 0]},
        features={"x": "numeric"},
        label={"column": "y", "type": "number"},
        client={"column": "user"},
        split={"by": "client", "validation": 0, "test": 0.4},
    )
    central = {"seed": 7, "model": "linear", "central": {"steps": 1, "search": False, "xla": False}}
    training.run.train(central, data, tmp_path / "central")
    rounds = config(train_alone={"steps": 30, "optimizer": {"learning_rate": 0.1}})
    federated.run.train(rounds | {"model": "linear"}, data, tmp_path / "federated")
    flags = [f"--data={data}", f"--output={tmp_path}/r.html"]
    assert dispatch(["report", str(run), *flags]) == 2
    assert "no finished run among these was trained on" in capsys.readouterr().err
    assert dispatch(["report", str(tmp_path), *flags]) == 0

    one, other = (stored(tmp_path / mode) for mode in ("central", "federated"))
    assert one["clients"]["sha256"] == other["clients"]["sha256"] and "names" not in one["clients"]
    sizes, alone = one["clients"]["sizes"], other["clients"]["alone"]
    assert len(sizes) == 9 and set(sizes) == {0, 3, 12}
    for scores in (one["clients"]["run"], other["clients"]["run"], alone):
        assert [c["examples"] for c in scores["each"]] == [{0: 1, 3: 4, 12: 12}[n] for n in sizes]
    # A client's label never changes, which only its own model can know.
    assert alone["pooled"]["rmse"] < other["clients"]["run"]["pooled"]["rmse"] / 3

    # So the gain over training alone lets the shared model learn from the same half.
    tuned = other["clients"]["fine_tuned"]
    assert tuned["pooled"]["rmse"] < other["clients"]["run"]["pooled"]["rmse"] / 3
    (gain,) = (x for x in stored(tmp_path, "r")["comparisons"] if x["kind"] == "alone")
    errors, counts = ([client[key] for client in tuned["each"]] for key in ("rmse", "examples"))
    assert gain["score"] == pytest.approx(np.average(errors, weights=counts))

    held_out = np.isin(users, [int(client.id) for client in Reader(data).clients("test")])
    errors = 10 * (users[held_out] - users[~held_out].mean())
    assert one["trivial"]["test"]["mae"] == pytest.approx(np.abs(errors).mean(), rel=1e-5)
    reason = {"reason": "x: ... is not a number", "rows": 1, "file": "rows.csv", "line": 642}
    assert stored(tmp_path / "central", "inspection")["rejections"] == [reason]


@pytest.mark.parametrize(
    ("rounds", "weights", "steps"),
    [(19, 100, 0), (20, 100, 60), (200, 100, 600), (10**6, 100, 1000), (10**6, 10**7, 100)],
)
def test_training_alone_takes_no_more_steps_than_the_run(rounds, weights, steps):
    settings = FederatedConfig(rounds=10**7, clients_per_round=10, batch_size=10)
    assert affordable_steps(settings, rounds, 600, weights, 50, example_bytes=784) == steps


def test_a_small_model_on_a_table_trains_alone_for_long_however_short_the_run():
    settings = FederatedConfig(clients_per_round=10, batch_size=10)
    assert affordable_steps(settings, 2, 600, 1000, 50, example_bytes=40) == 600
