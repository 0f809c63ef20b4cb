"""Rounds by rows, against rounds on whole tables, which other tests hold to the papers."""

import collections
import contextlib
import io
import logging

import numpy as np
import pytest
import tensorflow as tf

from federated import rounds
from federated.executors import chunks
from federated.run import train
from federated.tables import choice, touched
from federated.tables import rows as sized_rows
from federated.tables.memories import RowMemories
from models.backend import TRANSIENT_ERRORS
from models.backend import tensorflow as backend
from pipeline.errors import InputError
from pipeline.plugins.registry import Choice
from tests import oracle
from tests.federated import trials
from tests.federated.trials import named, sgd
from training.optimizers import OPTIMIZERS

pytestmark = pytest.mark.backends(quick=["test_negatives_and_kept_users_equal_whole_tables"])

USER, ITEM = "embedding_user", "embedding_item"
FACTORS = {"name": "matrix_factorization", "embedding_size": 3}
ALL_IN_TRAIN = {"validation": 0, "test": 0}


def config(model=FACTORS, **federated):
    defaults = {"rounds": 3, "clients_per_round": 4, "shuffle": True, "tables": "rows"}
    return trials.config(**defaults | federated) | {"model": model}


@pytest.fixture
def one_size(monkeypatch):
    """Saves the time to trace a second."""
    monkeypatch.setattr(sized_rows, "_SMALLEST", 256)


@pytest.fixture(scope="module")
def log():
    """Items repeat within a batch and over clients. The first user touches over 64 of them."""
    rng = np.random.default_rng(0)
    users = np.repeat(np.arange(6), [130, 30, 21, 20, 20, 19])
    return {
        "user": [f"u{user}" for user in users],
        "item": [f"i{rng.integers(20 if user else 200)}" for user in users],
        "liked": rng.integers(2, size=len(users)).tolist(),
    }


@pytest.fixture(scope="module")
def make_ratings(make_dataset, log):
    def make(item="categorical", **data):
        keys = {"label": {"column": "liked", "type": "number"}, "client": {"column": "user"}}
        return make_dataset(log, features={"user": "categorical", "item": item}, **keys | data)

    return make


@pytest.fixture(scope="module")
def ratings(make_ratings):
    return make_ratings()


def assert_equals_whole(settings, data, folder):
    """Returns the result of the run by rows."""
    whole = settings["federated"] | {"tables": "whole", "replicas": None}
    expected = train(settings | {"federated": whole}, data, folder / "whole")
    result = train(settings, data, folder / "rows")
    assert result["tables"]["by_rows"] and "tables" not in expected
    runs = folder / "rows", folder / "whole"
    found, wanted = map(oracle.last_checkpoint, runs)
    assert found.keys() == wanted.keys()
    for name in found:
        np.testing.assert_allclose(found[name], wanted[name], rtol=0, atol=1e-6, err_msg=name)
    for row, other in zip(*map(oracle.rows, runs), strict=True):
        same = {name: value for name, value in other.items() if "bytes" not in name}
        assert {name: row[name] for name in same} == pytest.approx(same, rel=1e-5, abs=1e-6)
        assert row["model_delta_l2_norm"] > 1e-3
    return result


@pytest.mark.parametrize(
    "keys",
    [
        {
            "algorithm": named("fedprox", mu=0.5),
            "client_optimizer": sgd(0.5, momentum=0.5, global_clipnorm=0.1),
            "server_optimizer": named("adagrad", learning_rate=0.5),
            "aggregator": ["zeroing", named("clipping", start=0.1)],
            "replicas": 2,
        },
        {"algorithm": "fednova", "aggregator": "geometric_median", "stragglers": 0.3},
    ],
)
@pytest.mark.exhaustive(but=["keys1"])
def test_rows_equal_whole_tables(ratings, tmp_path, keys):
    result = assert_equals_whole(config(evaluate_on=[], **keys), ratings, tmp_path)
    assert result["tables"]["differs_from_whole"] == []


@pytest.mark.usefixtures("one_size")
@pytest.mark.exhaustive
def test_negatives_and_kept_users_equal_whole_tables(make_ratings, tmp_path, monkeypatch):
    # Clients span chunks, whose ends differ between the search for rows and the training.
    monkeypatch.setattr(chunks, "CHUNK_BYTES", 1 << 9)
    monkeypatch.setattr(touched, "_CHUNK_BYTES", 1 << 8)
    model = {"name": "ncf", "embedding_size": 2, "hidden": 4, "dropout": 0.1}
    keys = {"personal": {"variables": USER}, "clients_per_round": 2, "rounds": 4}
    assert_equals_whole(config(model, **keys), make_ratings(label=None), tmp_path)


@pytest.mark.exhaustive
def test_personal_rows_equal_whole_tables_where_shared_ones_cannot(ratings, tmp_path, caplog):
    keys = {"personal": {"variables": USER}, "client_eval": {"fine_tune": {}}, "tables": "auto"}
    result = assert_equals_whole(config(algorithm="fedbuff", **keys), ratings, tmp_path)
    assert result["tables"]["whole_because"] == ["fedbuff"]
    assert f"under fedbuff, every client gets all the rows of {ITEM}" in caplog.text
    rows, whole = (oracle.rows(tmp_path / run)[0] for run in ("rows", "whole"))
    assert (rows["bytes_down"], rows["bytes_up"]) == (whole["bytes_down"], whole["bytes_up"])


def test_a_large_table_goes_whole_only_at_a_chosen_size(ratings, tmp_path, monkeypatch):
    monkeypatch.setattr(choice, "SMALL", 1)
    monkeypatch.setattr(choice, "_MOST_WHOLE_ROWS", 10)
    with pytest.raises(InputError, match=r"features\.item\.max_size: .* under fedbuff every"):
        train(config(algorithm="fedbuff", tables="auto"), ratings, tmp_path)


@pytest.mark.tensorflow
def test_a_large_table_costs_only_the_rows_touched(make_ratings, log, tmp_path, monkeypatch):
    buckets, longest, cohorts = 1 << 18, [], []
    data = make_ratings({"type": "categorical", "hash_buckets": buckets}, split=ALL_IN_TRAIN)
    specs_of = backend._specs

    def watched(tree):
        longest.extend(axis for x in tf.nest.flatten(tree) for axis in x.shape)
        return specs_of(tree)

    monkeypatch.setattr(backend, "_specs", watched)
    items = collections.defaultdict(set)
    for user, item in zip(log["user"], log["item"], strict=True):
        items[user].add(item)
    keys = {"tables": "auto", "evaluate_on": [], "clients_per_round": 1, "dropout": 0.3}
    with trials.after_each_round(lambda cohort: cohorts.append([c.id for c in cohort.clients])):
        train(config(rounds=8, aggregator="quantization", **keys), data, tmp_path / "shared")
    assert [] in cohorts and any(cohorts)
    for row, cohort in zip(oracle.rows(tmp_path / "shared"), cohorts, strict=True):
        # A row is four numbers and an id. The common bias is one number, in a third tensor.
        counts = [1 + len(items[id]) for id in cohort]
        assert row["bytes_down"] == sum(count * (16 + 4) + 4 for count in counts)
        assert row["bytes_up"] == sum(count * (4 + 4) + 1 + 3 * 4 for count in counts)

    settings = config(personal={"variables": ITEM}, clients_per_round=6, evaluate_on="train")
    train(settings, data, tmp_path / "personal")
    kept = max(tmp_path.glob("personal/checkpoints/*/attachment.bin")).stat().st_size
    assert 0 < kept - sum(map(len, items.values())) * (16 + 4) < 200
    assert max(longest) < buckets / 100  # No compiled function is given a table.


@pytest.mark.usefixtures("one_size")
def test_a_lazy_server_survives_retries_and_a_resume(ratings, tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(rounds, "FIRST_RETRY_SECONDS", 0)
    caplog.set_level(logging.INFO, "fedbeam")
    keys = {"server_optimizer": sgd(1, momentum=0.5), "rounds_per_checkpoint": 1}
    settings, tried = config(rounds=4, clients_per_round=2, keep_checkpoints=4, **keys), []
    with trials.after_each_round(lambda cohort: tried.append({c.id for c in cohort.clients})):
        result = train(settings, ratings, tmp_path / "calm")
    (difference,) = result["tables"]["differs_from_whole"]
    assert "server_optimizer is lazy" in difference and difference in caplog.text
    steps = [np.load(path) for path in sorted(tmp_path.glob("calm/checkpoints/*/arrays.npz"))]
    name = f"{USER}/embeddings"
    for before, after, cohort in zip(steps, steps[1:], tried[1:], strict=False):
        moved = before[f"weights/{name}"] - after[f"weights/{name}"]
        came = moved.any(axis=1)
        velocities = [side[f"optimizer/slots/{name}/velocity"] for side in (before, after)]
        assert came.sum() == len(cohort)
        np.testing.assert_allclose(moved[came], velocities[1][came], atol=1e-7)
        np.testing.assert_array_equal(*(each[~came] for each in velocities))

    tried.clear()

    def fail(cohort):
        tried.append(cohort.round)
        if tried == [1, 2] and TRANSIENT_ERRORS:
            raise tf.errors.UnavailableError(None, None, "worker lost")
        if tried.count(3) == 1 and cohort.round == 3:
            raise KeyboardInterrupt

    with trials.after_each_round(fail):
        with pytest.raises(KeyboardInterrupt):
            train(settings, ratings, tmp_path / "cut")
        train(settings, ratings, tmp_path / "cut")
    trials.assert_same(tmp_path / "cut", tmp_path / "calm")


@pytest.mark.parametrize("budget", [0, 700, 10**6])
def test_memories_by_rows_act_as_whole_tables(budget):
    rng = np.random.default_rng(0)
    first = {"a": rng.random((2, 30, 3), np.float32), "b": np.ones(2, np.float32)}
    whole = collections.defaultdict(lambda: [x.copy() for x in first.values()])
    with contextlib.closing(RowMemories(first, ["a"], budget)) as memories:
        for id in map(str, rng.integers(5, size=60)):
            ids = {"a": sized_rows.union([rng.integers(30, size=rng.integers(5))])}
            table, other = whole[id]
            np.testing.assert_equal(memories.read(id, ids), [table[:, ids["a"]], other])
            table[:, ids["a"]], other[:] = rng.random((2, len(ids["a"]), 3)), rng.random(2)
            memories[id] = memories.updated(id, ids, [table[:, ids["a"]], other])
            if rng.random() < 0.1:
                memories.load(io.BytesIO(b"".join(memories.dump())).read)


@pytest.mark.parametrize(
    ("names", "on_a_client", "on_the_server"),
    [
        (["sgd", "adagrad", "fedadagrad"], False, False),
        (["momentum", "rmsprop", "adam", "nadam", "yogi", "fedadam", "fedyogi"], False, True),
        (["adamw", "lamb"], True, True),
    ],
)
def test_which_optimizers_differ_by_rows(names, on_a_client, on_the_server):
    for name in names:
        optimizer = OPTIMIZERS.bind(Choice(name=name), "optimizer")()
        found = [choice._needs_other_rows(optimizer, has_history=has) for has in (False, True)]
        assert found == [on_a_client, on_the_server], name


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"algorithm": "scaffold", "aggregator": ["top_k", "median"]}, "scaffold and top_k"),
        ({"privacy": {"noise_multiplier": 0.01, "seed": 0}}, "privacy"),
        ({"server_optimizer": sgd(1, moving_average=0.9)}, "server_optimizer.moving_average"),
    ],
)
def test_rows_are_refused_where_they_cannot_work(ratings, tmp_path, keys, cause):
    with pytest.raises(InputError, match=f"federated.tables: .* whole under {cause}. Change"):
        train(config(**keys), ratings, tmp_path)


def test_a_subclass_does_not_inherit_the_right_to_rows(ratings, tmp_path):
    own = "from federated.algorithms.fedavg import FedAvg\nclass Own(FedAvg): pass\n"
    (tmp_path / "own.py").write_text(own)
    with pytest.raises(InputError, match=r"whole under .*own\.py:Own"):
        train(config(algorithm=f"{tmp_path}/own.py:Own"), ratings, tmp_path / "run")
