"""A private run's manifest, for every type of feature, on datasets that differ by one client."""

import collections
import json
import math

import dp_accounting as dp
import numpy as np
import pytest

from federated.privacy.secret import Secret
from federated.privacy.statistics.mechanisms import Noise
from federated.privacy.statistics.release import Allowance, release
from federated.run import train
from pipeline.errors import InputError
from pipeline.prepared.manifest import Encoding
from pipeline.prepared.withholding import without_counts
from pipeline.reader import Reader
from pipeline.run import prepare
from tests import oracle
from tests.federated.privacy import canary
from training.runs.run_folder import RunFolder


def released(data, mu=10.0):
    allowance = Allowance(mu, 1e-5, len(Reader(data).clients()))
    return release(Reader(data), allowance, Secret(0), Encoding(features={}), with_counts=True)


@pytest.fixture(scope="module")
def prepared(tmp_path_factory):
    def make(more=(), **keys):
        folder = tmp_path_factory.mktemp("every")
        prepare({"data": canary.every_type(folder, more) | keys}, folder / "data")
        return folder / "data"

    return make


@pytest.fixture(scope="module")
def base(prepared):
    return prepared()


def test_one_client_moves_all_the_sums_together_by_no_more_than_the_shares(
    base, prepared, monkeypatch
):
    """The neighbour is given the same answers, so that it asks the same questions."""
    rng = np.random.default_rng(1)
    numbers = dict.fromkeys(("amount", "count", "logged", "bucket", "weight"), 10**6)
    greedy = [canary.row(rng, 0) | numbers | {"owner": "greedy"} for _ in range(200)]
    asked, real = [], Noise.added_to

    def record(noise, sums):
        asked.append((noise.mu, np.array(sums), real(noise, sums)))
        return asked[-1][-1]

    monkeypatch.setattr(Noise, "added_to", record)
    spent = released(base).release.spent
    earlier, squares = collections.deque(asked), []

    def replay(noise, sums):
        _, before, answer = earlier.popleft()
        if np.shape(sums) != before.shape:  # Its id is new, which the threshold's delta pays for.
            return np.append(answer, 0)
        # Values come in another order. No pairing of them moves less than the true one.
        squares.append(noise.mu**2 * np.sum((np.sort(sums, None) - np.sort(before, None)) ** 2))
        return answer

    monkeypatch.setattr(Noise, "added_to", replay)
    released(prepared(greedy))
    declared = sum(each.mu**2 for each in spent.values())
    assert sum(mu**2 for mu, _, _ in asked) == pytest.approx(declared, rel=0.01)
    assert not earlier and declared / 2 < sum(squares) <= declared <= 30.001


def test_it_is_near_the_exact_manifest_and_has_no_exact_count(base):
    exact, found = Reader(base).manifest, without_counts(released(base, mu=100))
    for name, info in exact.features.items():
        own = found.features[name]
        if info.vocabulary and info.tokenizer != "wordpiece" and name != "owner":
            assert set(own.vocabulary) == set(info.vocabulary), name
        if info.statistics and not info.boundaries and info.scale != "none":
            assert own.scaling.std == pytest.approx(info.scaling.std, rel=0.3), name
            assert abs(own.scaling.mean - info.scaling.mean) < info.scaling.std / 2, name
            assert own.has_flag == info.has_flag and own.scaling.count == 0, name
        assert (own.max_length or 0) >= (info.max_length or 0), name
    np.testing.assert_allclose(found.features["vector"].stds, exact.features["vector"].stds, 0.3)
    assert found.features["owner"].vocabulary == []
    assert found.label.vocabulary == exact.label.vocabulary
    np.testing.assert_allclose(found.label.counts, exact.label.counts, rtol=0.3)
    assert found.example_weight_mean == pytest.approx(exact.example_weight_mean, rel=0.2)
    assert found.splits["train"].examples == pytest.approx(exact.splits["train"].examples, rel=0.3)
    assert not (found.rows_read or found.coverage or found.splits["test"].examples)


def test_held_out_rows_bear_on_nothing(prepared, tmp_path):
    def with_test(rows):
        path = tmp_path / f"{len(rows)}.jsonl"
        canary.write(path, rows)
        section = canary.every_type(tmp_path)
        section["source"]["files"] = {"train": section["source"]["files"], "test": [str(path)]}
        del section["history"]
        prepare({"data": section}, path.with_suffix(""))
        return without_counts(released(path.with_suffix("")))

    rng = np.random.default_rng(2)
    odd = [canary.row(rng, n) | {"words": "word " * 90, "amount": 1e9} for n in range(99)]
    first, second = with_test([canary.row(rng, 0)]), with_test(odd)
    assert (first.features, first.label) == (second.features, second.label)


def test_a_small_budget_gives_stand_ins_and_says_so(prepared):
    label = {"column": "kind", "vocabulary": canary.KINDS}
    found = released(prepared(label=label), mu=0.3)
    assert found.features["amount"].scale == "log" and found.features["colour"].vocabulary == []
    assert "amount" not in found.release.spent["scales"].columns
    said = " ".join(found.release.warnings)
    assert "No scale showed for 'amount'" in said


@pytest.mark.parametrize(
    ("label", "words"),
    [({"column": "kind"}, "fewer than two classes"), ({"column": "y", "type": "number"}, "scale")],
)
def test_four_sites_are_told_before_training_what_would_help(make_dataset, tmp_path, label, words):
    columns = {"x": range(400), "kind": "ab" * 200, "y": range(400), "site": "pqrs" * 100}
    keys = {"features": {"x": "numeric"}, "client": {"column": "site"}, "split": {"by": "example"}}
    config = {"model": "linear", "federated": {"privacy": {"epsilon": 2}}}
    with pytest.raises(InputError, match=f"{words}.*no useful model.*4 clients.*smaller unit"):
        train(config, make_dataset(columns, label=label, **keys), tmp_path)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("spread", [1, 500])
@pytest.mark.parametrize(("keys", "public"), [({}, "mean and std"), ({"buckets": 4}, "boundaries")])
def test_a_feature_that_float32_blurs_needs_public_values(make_dataset, spread, keys, public):
    values = 1.7e9 + spread * np.random.default_rng(0).normal(size=300)

    def feature(values, keys):
        data = make_dataset(
            {"x": values.tolist(), "y": "ab" * 150, "user": range(300)},
            features={"x": {"type": "numeric", **keys}},
            label={"column": "y"},
            client={"column": "user"},
            split={"validation": 0, "test": 0},
        )
        return released(data).features["x"]

    with pytest.raises(InputError, match=f"data.features.x: .*float32.*public {public}"):
        feature(values, keys)
    given = {"boundaries": [1.7e9 + 0.5]} if keys else {"mean": 1.7e9, "std": spread}
    assert feature(values, given).dtype == "float64"
    assert feature(np.full(300, 1.7e9), keys).dtype != "float64"  # A constant loses nothing.


def test_epsilon_is_that_of_the_shares_composed_and_settings_are_chosen(base, tmp_path, caplog):
    config = {"model": "linear", "federated": {"privacy": {"epsilon": 30}, "rounds": 3}}
    found = train(config, base, tmp_path)["privacy"]
    shares, accountant = dict(found["shares"]), dp.pld.PLDAccountant()
    assert sum(each["share"] for each in shares.values()) == pytest.approx(1)
    rounds = shares.pop("rounds")
    one = dp.GaussianDpEvent(rounds["noise_multiplier"])
    accountant.compose(dp.PoissonSampledDpEvent(rounds["sampling_rate"], one), rounds["rounds"])
    for each in shares.values():
        accountant.compose(dp.GaussianDpEvent(each["noise_multiplier"]))
    delta = found["delta"] - sum(each["threshold_delta"] for each in shares.values())
    assert shares.keys() == {"vocabularies", "scales", "sizes"} and delta < found["delta"]
    assert accountant.get_epsilon(delta) == pytest.approx(found["epsilon"], rel=1e-3)
    assert rounds["epsilon_alone"] < 29.9 < found["epsilon"] <= 30
    said = json.dumps(found["not_covered"])
    assert "vocabular" not in said and "statistic" not in said and "stop" not in said
    assert "their types" in said and "kind of split" in said

    chosen = RunFolder(tmp_path).read_config()["federated"]
    assert (chosen["rounds"], chosen["privacy"]["clip"]) == (3, "adaptive")
    assert chosen["server_optimizer"]["name"] == "adam" and "no useful" not in caplog.text
    assert train(config, base, tmp_path)["privacy"] == found


@pytest.mark.parametrize("keys", [{}, {"xla": False, "label_smoothing": 0.2}])
def test_rows_of_an_unreleased_class_teach_nothing(make_dataset, tmp_path, keys):
    def weights(own):
        columns = {
            "x": [*range(-20, 20), 0, own],
            "y": [*"ab" * 20, "a", "only mine"],
            "user": [*range(41), 40],
        }
        data = make_dataset(
            columns,
            features={"x": {"type": "numeric", "mean": 0, "std": 10, "missing_flag": False}},
            label={"column": "y"},
            client={"column": "user"},
            split={"validation": 0, "test": 0},
        )
        privacy = {"noise_multiplier": 0.05, "seed": 0}
        federated = {"privacy": privacy, "rounds": 1, "clients_per_round": 41, **keys}
        train({"model": "linear", "federated": federated}, data, tmp_path / str(own))
        assert RunFolder(tmp_path / str(own)).read_manifest().label.vocabulary == ["a", "b"]
        return oracle.last_checkpoint(tmp_path / str(own))["weights/output/kernel"]

    np.testing.assert_array_equal(weights(-30), weights(30))


def test_a_rare_positive_spelling_counts_as_positive_and_is_not_stored(make_dataset, tmp_path):
    columns = {"x": range(41), "y": [*["no"] * 40, "yEs"], "user": range(41)}
    keys = {"label": {"column": "y", "type": "binary"}, "split": {"validation": 0, "test": 0}}
    reader = Reader(
        make_dataset(columns, features={"x": "numeric"}, client={"column": "user"}, **keys)
    )
    reader.manifest = released(reader.data)
    assert (
        reader.manifest.label.vocabulary == ["no", "yes"] and "yEs" not in reader.manifest.to_json()
    )
    assert math.fsum(next(reader.numpy_batches()).label) == 1


def test_balanced_class_weights_go_by_noised_counts(make_dataset, tmp_path):
    columns = {"x": range(400), "y": [1, 0, 0, 0] * 100, "user": range(400)}
    keys = {"label": {"column": "y", "type": "binary", "above": 0.5}, "split": {"by": "example"}}
    data = make_dataset(columns, features={"x": "numeric"}, client={"column": "user"}, **keys)
    federated = {"privacy": {"epsilon": 4, "seed": 0}, "rounds": 1, "class_weights": "balanced"}
    found = train({"model": "linear", "federated": federated}, data, tmp_path)["privacy"]
    exact, own = (
        x.label.counts for x in (Reader(data).manifest, RunFolder(tmp_path).read_manifest())
    )
    assert own != exact and own[1] / sum(own) == pytest.approx(0.25, abs=0.06)
    assert "y" in found["shares"]["sizes"]["columns"]


def test_a_class_and_values_that_the_model_lacks_are_told_and_earn_no_auc(make_dataset, tmp_path):
    kinds = ["rare" if n < 20 else "ab"[n % 2] for n in range(2000)]
    columns = {"x": ["common" if n % 2 else n for n in range(2000)], "y": kinds}
    columns["user"] = [n // 10 for n in range(2000)]
    keys = {"client": {"column": "user"}, "split": {"by": "example", "test": 0.4}}
    features = {"x": "categorical", "user": "categorical"}
    data = make_dataset(columns, features=features, label={"column": "y"}, **keys)
    privacy = {"epsilon": 20, "seed": 0, "mechanism": "ftrl"}
    result = train(
        {"model": "linear", "federated": {"privacy": privacy, "rounds": 2}}, data, tmp_path
    )
    said = " ".join(result["privacy"]["warnings"])
    assert "1 of the 3 classes of 'y'" in said and "'user' names the client" in said
    assert "% of 'x', beside 1 named" in said and "auc" not in result["test"]
    assert "classes" not in (tmp_path / "dataset.json").read_text()
    assert RunFolder(tmp_path).read_config()["federated"]["privacy"]["clip"] == 0.1

    longer = {"model": "linear", "federated": {"privacy": privacy, "rounds": 9}}
    with pytest.raises(InputError, match="the noise was chosen to spend epsilon 20 in fewer"):
        train(longer, data, tmp_path)


def test_a_private_recommender_takes_a_public_catalogue_and_personal_users(make_dataset, tmp_path):
    columns = {"user": [n // 5 for n in range(100)], "item": [n % 7 for n in range(100)]}
    items = {"type": "categorical", "vocabulary": list(range(5000))}
    keys = {"client": {"column": "user"}, "split": {"validation": 0, "test": 0}}
    data = make_dataset(columns, features={"user": "categorical", "item": items}, **keys)
    federated = {
        "privacy": {"epsilon": 2},
        "rounds": 1,
        "personal": {"variables": "embedding_user"},
    }
    result = train(
        {"model": "matrix_factorization", "federated": federated | {"xla": False}}, data, tmp_path
    )
    assert "negatives" not in str(result["privacy"]["not_covered"])
