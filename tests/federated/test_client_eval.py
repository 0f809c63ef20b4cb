"""Scores by client and after fine-tuning, against NumPy."""

import json
import math

import numpy as np
import pytest

from federated import client_data
from federated.evaluation import support
from federated.evaluation.summary import summarize
from federated.executors import chunks
from federated.run import train
from federated.sampling import UniformSampler
from pipeline.errors import InputError
from pipeline.prepared.clients import Client
from pipeline.reader import Reader
from tests import oracle

pytestmark = pytest.mark.backends(
    quick=["test_seen_and_unseen_clients_before_and_after_fine_tuning"]
)

BATCH = 4


def config(**federated):
    defaults = {"rounds": 2, "clients_per_round": 2, "batch_size": BATCH, "shuffle": False}
    defaults["client_optimizer"] = "sgd"
    return {
        "model": oracle.MODEL,
        "federated": {**defaults, "search": False, "xla": False, **federated},
    }


@pytest.fixture(scope="module")
def strangers(make_dataset):
    """Split by client, with clients of 1 to 24 examples."""
    rng = np.random.default_rng(0)
    users = np.repeat(np.arange(60), np.resize([1, 2, 7, 24], 60))
    columns = {
        **dict(zip("abc", rng.normal(size=(3, len(users))).tolist(), strict=True)),
        "kind": [f"k{kind}" for kind in np.resize([0, 0, 0, 1, 1, 2], len(users))],
        "user": users.tolist(),
    }
    return make_dataset(
        columns,
        features=dict.fromkeys("abc", "numeric"),
        label={"column": "kind", "type": "class"},
        client={"column": "user"},
        split={"by": "client", "validation": 0, "test": 0.4},
    )


def tune(w, x, y, epochs=1, rate=0.1, momentum=0.0, mask=1):
    velocity = 0
    for start in list(range(0, len(y), BATCH)) * epochs:
        batch = slice(start, start + BATCH)
        velocity = momentum * velocity + oracle.gradient(w, x[batch], y[batch])
        w = w - rate * velocity * mask
    return w


def assert_summarizes(found, cases):
    """`cases` holds each client's weights, features and labels."""
    loss = sorted(oracle.losses(*case).mean() for case in cases)
    right = sorted((oracle.probabilities(w, x)[1].argmax(1) == y).mean() for w, x, y in cases)
    tenth = math.ceil(len(cases) / 10)
    assert (found["clients"], found["examples"]) == (len(cases), sum(len(c[2]) for c in cases))
    for name, values, worst in (("loss", loss, loss[-tenth:]), ("accuracy", right, right[:tenth])):
        expected = np.mean(values), np.median(values), np.mean(worst)
        keys = "mean", "median", "worst_tenth"
        assert found[name] == pytest.approx(dict(zip(keys, expected, strict=True)), abs=2e-5)


@pytest.mark.parametrize("xla", [False, True])
@pytest.mark.exhaustive(but=["False"])
def test_seen_and_unseen_clients_before_and_after_fine_tuning(table, tmp_path, monkeypatch, xla):
    if not xla:  # Clients then span chunks, and are read in several windows.
        monkeypatch.setattr(chunks, "CHUNK_BYTES", 300)
        monkeypatch.setattr(client_data, "WINDOW_BYTES", 200)
    fine_tune = {"epochs": 2, "optimizer": {"learning_rate": 0.02, "momentum": 0.5}}
    settings = config(client_eval={"fine_tune": fine_tune}, evaluate_on="test", xla=xla, cache_mb=0)
    found = train(settings, table, tmp_path)["test"]
    w, own, held_out = (
        oracle.final_weights(tmp_path),
        oracle.clients(table),
        oracle.clients(table, "test"),
    )
    clients = Reader(table).clients("train")
    seen = {clients[n].id for round in (1, 2) for n in UniformSampler(8, 2, 0)(round).tolist()}
    for group, ids in (("seen", held_out.keys() & seen), ("unseen", held_out.keys() - seen)):
        before = [(w, *held_out[id]) for id in ids]
        after = [(tune(w, *own[id], 2, 0.02, 0.5), *held_out[id]) for id in ids]
        assert_summarizes(found[group], before)
        assert_summarizes(found["fine_tuned"][group], after)
        pairs = zip(before, after, strict=True)
        improved = sum(oracle.losses(*b).mean() < oracle.losses(*a).mean() for a, b in pairs)
        assert found["fine_tuned"][group]["improved_clients"] == improved
    row = oracle.rows(tmp_path)[-1]
    assert row["test/seen/accuracy/median"] == found["seen"]["accuracy"]["median"]


@pytest.mark.parametrize("personal", [None, {"variables": "output"}])
@pytest.mark.exhaustive(but=["None"])
def test_a_client_with_no_train_examples_is_scored_on_those_it_did_not_learn_from(
    strangers, tmp_path, personal
):
    settings = config(client_eval={"fine_tune": {}, "support": 0.6}, personal=personal)
    found = train(settings, strangers, tmp_path)["test"]
    w, held_out = oracle.final_weights(tmp_path), oracle.clients(strangers, "test")
    before, after = [], []
    for client in Reader(strangers).clients("test"):
        x, y = held_out[client.id]
        learn, query = (
            [number for (rows,) in part for number in rows]
            for part in support.divide(client, [[np.arange(len(y))]], 0.6, 0)
        )
        own = tune(w, x[learn], y[learn], mask=np.arange(38) >= 20) if personal else w
        before.append((own, x[query], y[query]))
        after.append((tune(own, x[learn], y[learn]), x[query], y[query]))
    assert min(len(y) for _, y in held_out.values()) == 1 and found["seen"] == {"clients": 0}
    assert_summarizes(found["unseen"], before)
    assert_summarizes(found["fine_tuned"]["unseen"], after)
    scored = before if personal else [(w, *examples) for examples in held_out.values()]
    losses = np.concatenate([oracle.losses(*case) for case in scored])
    assert (found["examples"], found["loss"]) == pytest.approx((len(losses), losses.mean()), 1e-5)


def test_support_and_query_share_out_every_example_alike_on_each_pass():
    rng = np.random.default_rng(0)
    for key in range(100):
        size, window, share = rng.integers(1, 60), rng.integers(1, 20), rng.uniform(0.01, 0.99)
        windows = [[np.arange(size)[start : start + window]] for start in range(0, size, window)]
        parts = support.divide(Client("c", key, "", 0, 0, size), windows, share, 0)
        learn, query, *again = ([n for (rows,) in part for n in rows] for part in parts * 2)
        assert sorted(learn + query) == list(range(size)) and again == [learn, query]
        assert len(learn) == int(share * size) and query


@pytest.mark.exhaustive
def test_evaluation_changes_no_training_result_and_keeps_to_its_clients(table, tmp_path):
    settings = config(rounds=7, rounds_per_eval=1, shuffle=True, algorithm="fedbuff", dropout=0.3)
    settings["model"] = {**oracle.MODEL, "dropout": 0.2}
    plain = train(settings, table, tmp_path / "plain")
    settings["federated"]["client_eval"] = {"max_clients": 5, "fine_tune": {}}
    assert train(settings, table, tmp_path / "scored")["weights_sha256"] == plain["weights_sha256"]
    rows = oracle.rows(tmp_path / "scored")
    for row, plain_row in zip(rows, oracle.rows(tmp_path / "plain"), strict=True):
        assert str(plain_row) == str({name: row[name] for name in plain_row})  # NaNs may be there.
        assert row["validation/seen/clients"] + row["validation/unseen/clients"] == 5
    seen = [row["validation/seen/clients"] for row in rows]
    assert seen == sorted(seen) and seen[0] <= rows[0]["clients"] and seen[0] < seen[-1]


def test_fine_tuning_that_diverges_is_counted_and_leaves_valid_json(table, tmp_path):
    fine_tune = {"epochs": 3, "optimizer": {"learning_rate": 1e30}}
    train(config(client_eval={"fine_tune": fine_tune}), table, tmp_path)
    found = json.loads((tmp_path / "result.json").read_text(), parse_constant=pytest.fail)["test"]
    assert found["fine_tuned"]["seen"]["loss"]["mean"] is None
    assert found["fine_tuned"]["seen"]["accuracy"]["mean"] is None
    assert found["fine_tuned"]["seen"]["nonfinite_clients"] > 0
    assert found["seen"]["nonfinite_clients"] == found["unseen"]["nonfinite_clients"] == 0


def test_a_summary_ranks_a_diverged_client_last_and_knows_what_it_cannot_rank():
    clients = [{"examples": 1, "loss": float(n), "mine": float(n)} for n in range(11)]
    clients[0] |= {"loss": math.nan}
    clients[1] |= {"auc": 0.75}
    found = summarize(clients)
    assert found["loss"] == {"mean": math.inf, "median": 6, "worst_tenth": math.inf}
    assert found["auc"] == {"mean": 0.75, "median": 0.75, "worst_tenth": 0.75, "clients": 1}
    assert found["mine"] == {
        "mean": math.inf,
        "median": 6,
        "lowest_tenth": 1.5,
        "highest_tenth": math.inf,
    }


@pytest.mark.parametrize(
    ("section", "message"),
    [
        ({"support": 1}, r"client_eval\.support: expected less than 1"),
        ({"fine_tune": {"optimizer": "adm"}}, r"client_eval\.fine_tune\.optimizer\.name.*adam"),
    ],
)
def test_bad_keys_are_refused_before_training(table, tmp_path, section, message):
    with pytest.raises(InputError, match=message):
        train(config(client_eval=section), table, tmp_path)
    assert not oracle.rows(tmp_path)


def test_each_client_has_its_own_auc_and_batch_norm_statistics(make_dataset, tmp_path):
    (tmp_path / "net.py").write_text(
        "import keras\n"
        "def build(spec):\n"
        "    x = keras.layers.BatchNormalization(momentum=0.0, name='norm')(spec.vector())\n"
        "    return keras.Model(spec.inputs, keras.layers.Dense(spec.outputs)(x))\n"
    )
    # Each client's numbers lie far from the others', and its label says which side of its own.
    rng = np.random.default_rng(0)
    x, user = rng.normal(size=1200), np.arange(1200) % 4
    data = make_dataset(
        {"x": (x + 10 * user).tolist(), "y": (x > 0).tolist(), "user": user.tolist()},
        features={"x": "numeric"},
        label={"column": "y", "type": "class"},
        client={"column": "user"},
    )
    settings = config(
        rounds=1,
        local_epochs=30,
        batch_size=1000,
        client_optimizer={"learning_rate": 1.0},
        personal={"variables": "norm/moving_*"},
        client_eval={},
    )
    found = train(settings | {"model": f"{tmp_path}/net.py:build"}, data, tmp_path / "run")["test"]
    for group in ("seen", "unseen"):
        assert found[group]["clients"] == 2 and found[group]["auc"]["worst_tenth"] > 0.999
        assert found[group]["accuracy"]["worst_tenth"] > 0.85
