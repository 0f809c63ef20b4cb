"""What a run chooses for the keys that its config leaves unset, under both trainers."""

import json
import math
import shutil

import numpy as np
import pytest
import yaml

import federated.run
import training.run
from pipeline.config import load_config
from pipeline.errors import InputError
from pipeline.prepared.carving import carve_validation
from pipeline.prepared.dataset import read_manifest, read_records
from pipeline.reader import Reader
from tests import oracle
from training.control.loop import Loop
from training.control.stopping import Patience
from training.search import effort, walk
from training.trials import TrialRunner

TRAINERS = {"central": training.run, "federated": federated.run}
MODEL = {"name": "mlp", "hidden": [8]}


@pytest.fixture(autouse=True)
def _brief(monkeypatch):
    """Trials of a few rounds, as `table` would otherwise get some thirty passes for each."""
    monkeypatch.setattr(effort, "_LEAST_EXAMPLES", 100)
    monkeypatch.setattr(effort, "BUDGET", 30)


def train(mode, data, run, model=MODEL, **keys):
    config = {"seed": 1, "model": model, mode: {"batch_size": 32, "xla": False, **keys}}
    return TRAINERS[mode].train(config, data, run)


def stored(run, mode):
    return yaml.safe_load((run / "config.yaml").read_text())[mode]


def search_of(run):
    return json.loads((run / "search.json").read_text())


def columns(rows=600, seed=0):
    rng = np.random.default_rng(seed)
    x, item = rng.normal(size=rows), rng.integers(12, size=rows)
    user = rng.integers(60, size=rows)
    y = x + np.sin(item) + np.cos(user) + rng.normal(size=rows) / 4
    return {"x": x.round(4), "item": item, "user": user, "y": y.round(4)}


def prepare(make_dataset, table, **keys):
    features = {"x": "numeric", "item": "categorical", "user": "categorical"}
    label, client = {"column": "y", "type": "number"}, {"column": "user"}
    usual = {"features": features, "label": label, "client": client, "split": {"by": "example"}}
    return make_dataset(table, **usual | keys)


@pytest.fixture(scope="module")
def ratings(make_dataset):
    return prepare(make_dataset, columns())


@pytest.mark.parametrize("best", [2e-6, 5e-4, 1e-3, 0.05, 1.0])
def test_the_walk_finds_a_rate_far_from_its_start(best):
    ranked = walk.walk({"a": 1e-3}, walk.FINE, 12, lambda r, _: abs(math.log(r["a"] / best)))
    assert ranked[0] == ({"a": best}, 0) and len({r["a"] for r, _ in ranked}) == 12


def test_the_walk_finds_two_rates_and_leaves_those_that_diverge():
    def cost(rates, _):
        distance = abs(math.log(rates["a"] / 0.003)) + abs(math.log(rates["b"] / 0.01))
        return math.inf if rates["a"] > 0.02 else distance

    assert walk.walk({"a": 0.1, "b": 0.03}, walk.COARSE, 12, cost)[0][0] == {"a": 0.003, "b": 0.01}


_FACTORS = {"name": "two_tower", "embedding_size": 4, "user": "user", "item": "item"}
_CASES = {
    "central": ("central", MODEL, {}),
    "federated": ("federated", MODEL, {}),
    "native": ("federated", MODEL, {"xla": "auto"}),
    "table rates": ("central", _FACTORS, {"embedding_optimizer": "adagrad"}),
    "scaffold": ("federated", MODEL, {"algorithm": "scaffold"}),
    "fedbuff": ("federated", MODEL, {"algorithm": "fedbuff"}),
    "fedsgd": ("federated", MODEL, {"algorithm": "fedsgd"}),
    "mime": ("federated", MODEL, {"algorithm": "mime", "client_optimizer": "momentum"}),
    "top_k": ("federated", MODEL, {"aggregator": ["top_k", "mean"]}),
    "rows": ("federated", _FACTORS, {"tables": "rows"}),
    "keep": ("federated", _FACTORS, {"personal": {"variables": "embedding_user"}}),
    "reconstruct": (
        *("federated", _FACTORS),
        {"personal": {"variables": "embedding_user", "mode": "reconstruct"}},
    ),
}


@pytest.mark.exhaustive(but=["central", "federated", "scaffold", "reconstruct"])
@pytest.mark.parametrize(("mode", "model", "keys"), _CASES.values(), ids=_CASES)
def test_the_stored_config_repeats_the_run_so_trials_leave_no_trace(
    ratings, tmp_path, mode, model, keys
):
    result = train(mode, ratings, tmp_path / "a", model, **keys)
    assert result["search"]["trials"] == 15
    again = TRAINERS[mode].train(tmp_path / "a" / "config.yaml", ratings, tmp_path / "b")
    assert "search" not in again
    for key in ("weights_sha256", "validation", "test"):
        assert again[key] == result[key]
    np.testing.assert_equal(oracle.rows(tmp_path / "a"), oracle.rows(tmp_path / "b"))


@pytest.mark.parametrize(("mode", "unit"), [("central", "steps"), ("federated", "rounds")])
def test_a_trial_scores_what_a_run_of_its_values_would_and_the_best_wins(
    ratings, tmp_path, mode, unit, monkeypatch
):
    builds, close = [], TrialRunner.close
    monkeypatch.setattr(TrialRunner, "close", lambda self: (builds.append(1), close(self)))
    result = train(mode, ratings, tmp_path / "run", **{unit: 40})
    # One compilation for each optimizer, one more to go back to the first, and the end.
    assert len(builds) - 1 <= (1 if mode == "central" else 3)
    trials = search_of(tmp_path / "run")["trials"]
    whole = [each for each in trials if each[unit] == 40 and each["score"]]
    scores = [each["score"] for each in whole]
    assert result["validation"]["loss"] in scores and result["validation"]["loss"] < 1.2 * min(
        scores
    )
    other = trials[5]
    alone = train(mode, ratings, tmp_path / "other", **other["values"], **{unit: other[unit]})
    assert alone["validation"]["loss"] == other["score"]


@pytest.mark.parametrize(("lead", "rate"), [(0.02, 0.001), (0.5, 0.1)])
def test_a_wild_rate_must_win_by_more_than_noise_and_one_lucky_score(
    ratings, tmp_path, monkeypatch, lead, rate
):
    def trials(runner, jobs, stops, watched):
        tried = jobs[0].config.values["central"]["optimizer"]["learning_rate"]
        costs = [1 - lead * min(math.log10(tried / 0.001) / 2, 1)] * len(stops)
        if tried == 0.002 and len(stops) > 5:
            costs[3:6] = 1.3, 0.7, 1.3
        return [costs]

    monkeypatch.setattr(TrialRunner, "trials", trials)
    train("central", ratings, tmp_path)
    assert stored(tmp_path, "central")["optimizer"]["learning_rate"] == rate


@pytest.mark.parametrize("scale", [1, 1e-6])
def test_a_run_goes_on_while_its_loss_falls_however_small_that_is(ratings, tmp_path, scale):
    config = {"model": MODEL, "central": {}}
    stopping = training.run.request(load_config(config), read_manifest(ratings), tmp_path)
    for factor, is_spent in ((0.99, False), (0.99999, True)):
        patience = Patience(stopping.settings.early_stopping)
        for number in range(20):
            patience.observe({"validation/loss": scale * factor**number})
        assert patience.is_spent == is_spent


def test_both_trainers_get_the_same_effort(ratings, tmp_path):
    examples = {}
    for mode, unit in (("central", "step"), ("federated", "round")):
        train(mode, ratings, run := tmp_path / mode)
        rows = oracle.rows(run)
        each = sum(row["examples"] for row in rows) / rows[-1][unit]
        tried = sum(trial[f"{unit}s"] for trial in search_of(run)["trials"])
        examples[mode] = each * tried, each * stored(run, mode)[f"{unit}s"]
    assert examples["central"] == pytest.approx(examples["federated"], rel=0.15)


@pytest.mark.parametrize(
    ("mode", "keys", "chosen"),
    [
        ("central", {"optimizer": {"learning_rate": 0.007}, "epochs": 2}, []),
        ("central", {"optimizer": "sgd", "steps": 9}, ["optimizer.learning_rate"]),
        (
            *("federated", {"algorithm": "fedavg", "rounds": 3, "clients_per_round": 7}),
            ["client_optimizer.learning_rate"],
        ),
        (
            "federated",
            {"client_optimizer": {"learning_rate": 0.07}, "rounds": 3},
            ["clients_per_round", "server_optimizer.learning_rate", "server_optimizer.name"],
        ),
    ],
)
def test_only_what_is_unset_is_chosen(ratings, tmp_path, mode, keys, chosen):
    result = train(mode, ratings, tmp_path, **keys)
    assert sorted(result.get("search", {}).get("chosen", [])) == chosen
    section = stored(tmp_path, mode)
    assert section["early_stopping"] is None
    for key, value in keys.items():
        value = {"name": value} if isinstance(value, str) else value
        assert section[key] == (section[key] | value if isinstance(value, dict) else value)
    if "algorithm" in keys:
        assert section["server_optimizer"]["learning_rate"] == 1


def test_a_rate_that_the_user_set_never_falls(ratings, tmp_path):
    result = train("central", ratings, tmp_path, optimizer={"learning_rate": 0.1})
    assert result["best"] and result["search"]["trials"] == 0
    assert stored(tmp_path, "central")["optimizer"]["plateau"] is None


@pytest.mark.parametrize("mode", TRAINERS)
def test_the_search_reads_no_test_row_and_a_stopped_run_searches_no_more(
    ratings, tmp_path, mode, monkeypatch
):
    whole = train(mode, ratings, tmp_path / "whole")
    shutil.copytree(ratings, data := tmp_path / "data")
    for file in (*data.glob("test/*"), *data.glob("clients/test/*")):
        file.unlink()
    save = Loop.save

    def save_and_stop(loop):
        save(loop)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Loop, "save", save_and_stop)
        train(
            mode,
            data,
            tmp_path / "run",
            **{f"{'step' if mode == 'central' else 'round'}s_per_checkpoint": 10},
        )
    monkeypatch.setattr(TrialRunner, "trials", None)
    resumed = train(
        mode,
        ratings,
        tmp_path / "run",
        **{f"{'step' if mode == 'central' else 'round'}s_per_checkpoint": 10},
    )
    assert resumed["weights_sha256"] == whole["weights_sha256"]
    assert resumed["search"]["trials"] == 15


def test_class_weights_are_not_undone_by_choosing_on_the_plain_loss(table, tmp_path):
    """Weights of 1,000 to 1 make the plain loss least before any training."""
    result = train("central", table, tmp_path, class_weights={"k0": 1000})
    assert result["best"]["metric"] == "validation/weighted_loss"
    rows = [row for row in oracle.rows(tmp_path) if "validation/loss" in row]
    assert result["validation"]["weighted_loss"] < rows[0]["validation/weighted_loss"]
    assert stored(tmp_path, "central")["optimizer"]["learning_rate"] >= 0.001


def test_a_refusal_of_the_output_comes_before_any_trial(ratings, tmp_path, monkeypatch):
    train("central", ratings, tmp_path, steps=1, search=False)
    monkeypatch.setattr(TrialRunner, "trials", None)
    with pytest.raises(InputError, match="holds a central run"):
        train("federated", ratings, tmp_path)


def test_privacy_added_to_a_tuned_run_is_refused_as_such(ratings, tmp_path):
    train("federated", ratings, tmp_path, xla="auto")
    with pytest.raises(InputError, match=r"other settings: .*federated.privacy \(was unset"):
        train("federated", ratings, tmp_path, xla="auto", privacy={"epsilon": 2})


def test_a_private_run_lets_no_score_steer_it(public_table, tmp_path, monkeypatch):
    monkeypatch.setattr(TrialRunner, "trials", None)
    result = train("federated", public_table, tmp_path, privacy={"noise_multiplier": 1})
    assert not result.keys() & {"search", "best", "stopped_early"}
    assert stored(tmp_path, "federated")["early_stopping"] is None


@pytest.mark.parametrize("by", ["example", "client"])
def test_a_tenth_of_train_is_carved_out_alike_in_both_copies(make_dataset, tmp_path, by):
    table = columns(3000) | {"user": np.arange(3000) % 200}
    data = prepare(make_dataset, table, split={"validation": 0, "by": by})
    assert carve_validation(str(data), str(tmp_path))
    reader, sides = Reader(tmp_path), {}
    for split in ("train", "validation"):
        files, clients = reader.manifest.splits[split].files, reader.clients(split)
        sides[split] = sorted(
            r for f in files for some in read_records(f"{tmp_path}/{f}") for r in some
        )
        assert sorted(r for c in clients for some in c.records() for r in some) == sides[split]
        for client in clients:
            assert sum(map(len, client.records())) == client.examples
            assert all(client.id.encode() in r for some in client.records() for r in some)
    files = read_manifest(data).splits["train"].files
    every = sorted(r for f in files for some in read_records(f"{data}/{f}") for r in some)
    assert sorted(sides["train"] + sides["validation"]) == every
    assert 0.05 < len(sides["validation"]) / len(every) < 0.16
    shared = {c.id for c in reader.clients("train")} & {c.id for c in reader.clients("validation")}
    assert bool(shared) == (by == "example")


@pytest.mark.parametrize("mode", TRAINERS)
def test_with_no_validation_it_holds_some_out_and_then_trains_on_all(make_dataset, tmp_path, mode):
    table = columns(2000)
    data = prepare(make_dataset, table, split={"validation": 0, "by": "example"})
    result = train(mode, data, tmp_path)
    assert result["search"]["trials"] == 15 and not result.keys() & {"validation", "best"}
    assert result["search"].get("converged", False) == search_of(tmp_path)["converged"]
    assert result["test"]["rmse"] < 0.45 * np.std(table["y"])


@pytest.mark.exhaustive(but=["1e-09-federated"])
@pytest.mark.parametrize("mode", TRAINERS)
@pytest.mark.parametrize("scale", [1e-9, 1e12])
def test_a_label_is_learnt_alike_at_any_scale(make_dataset, ratings, tmp_path, mode, scale):
    table = columns()
    scaled = prepare(make_dataset, table | {"y": (table["y"] + 1000) * scale})
    usual, other = (train(mode, x, tmp_path / x.parent.name) for x in (ratings, scaled))
    assert other["test"]["rmse"] / scale == pytest.approx(usual["test"]["rmse"], rel=0.1)
    assert usual["test"]["rmse"] < 0.7 * np.std(table["y"])


@pytest.mark.parametrize("mode", TRAINERS)
def test_a_rare_class_is_ranked_nearly_as_well_as_by_its_true_score(make_dataset, tmp_path, mode):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(2, 6000))
    noisy = x[0] + rng.normal(size=6000) / 2
    table = {"a": x[0], "b": x[1], "y": (rare := noisy > np.quantile(noisy, 0.985)).astype(int)}
    data = make_dataset(
        table,
        features=dict.fromkeys("ab", "numeric"),
        label={"column": "y", "type": "binary"},
        client={"partition": "iid", "count": 100},
        split={"test": 0.4},
    )
    true_auc = (x[0][rare, None] > x[0][~rare]).mean()
    assert train(mode, data, tmp_path, xla="auto")["test"]["auc"] > true_auc - 0.03
