import csv
import json
import shutil

import numpy as np
import pytest

import federated.run
import training.run
from federated.config import FederatedConfig
from federated.evaluation.baselines import score_baselines
from federated.privacy import scope
from models.task import Task
from pipeline.config import load_config
from pipeline.errors import InputError
from pipeline.prepared.dataset import read_manifest
from tests import oracle
from training.control import warm_start
from training.control.config import WarmStart
from training.experiment import Experiment
from training.runs import served
from training.runs.checkpoints import Checkpoints
from training.runs.inputs import Inputs
from training.runs.run_folder import RunFolder
from training.serving import predict

pytestmark = [pytest.mark.backends, pytest.mark.exhaustive(on="jax")]

RENAMED = """
import keras

def build(spec):
    x = keras.layers.Dense(5, "relu", name="body")(spec.vector())
    return keras.Model(spec.inputs, keras.layers.Dense(spec.outputs, name="head")(x))
"""
BOTH_WAYS = """
import keras

def build(spec):
    parts = [spec.embed("a", 2), spec.embed("b", 2), spec.vector({"a": spec.inputs["a"]})]
    return keras.Model(spec.inputs, keras.layers.Dense(1)(keras.ops.concatenate(parts, axis=1)))
"""


def make_source(folder, data, model=oracle.MODEL, **sections):
    """A run's folder with random weights, which it returns."""
    experiment = Experiment.open(load_config({"model": model}), data)
    rng = np.random.default_rng(0)
    shapes = {name: x.shape for name, x in experiment.task.initial_weights().items()}
    weights = {name: rng.normal(size=shape).astype("f") for name, shape in shapes.items()}
    RunFolder(folder).begin(
        Inputs.of({"model": experiment.model.as_config(), **sections}), experiment.reader.manifest
    )
    Checkpoints(f"{folder}/checkpoints").save(3, {"weights": weights})
    return weights


def load(source, data, model=oracle.MODEL, personal=None, **keys):
    """The model's weights before and after, and the report."""
    experiment = Experiment.open(load_config({"model": model}), data)
    task, section = experiment.task, WarmStart(run=str(source), **keys).model_dump()
    fresh = task.initial_weights()
    config = {"federated": {"warm_start": section, "personal": personal}}
    report = warm_start.load(task, experiment.reader.manifest, config, "federated", "elsewhere")
    return fresh, task.initial_weights(), report


def test_weights_go_from_central_to_federated_and_back(table, tmp_path):
    def train(mode, name, **keys):
        module = {"central": training.run, "federated": federated.run}[mode]
        config = {"model": oracle.MODEL, mode: {"search": False, "xla": False, **keys}}
        return module.train(config, table, tmp_path / name)

    sgd = {"name": "sgd", "learning_rate": 0.1}
    make_source(tmp_path / "a", table)
    start = oracle.final_weights(tmp_path / "a")
    # One round of these is one step of gradient descent on the whole split.
    keys = {"algorithm": "fedsgd", "clients_per_round": 8, "server_optimizer": sgd}
    train("federated", "b", rounds=1, warm_start=str(tmp_path / "a"), freeze="hidden_1", **keys)
    x, y, _ = oracle.examples(table, "train")
    after = start - 0.1 * oracle.gradient(start, x, y)
    after[:20] = start[:20]  # The frozen layer, which clients must have had as it was loaded.
    np.testing.assert_allclose(oracle.final_weights(tmp_path / "b"), after, atol=1e-5)

    keys = {"batch_size": len(y), "optimizer": sgd, "warm_start": str(tmp_path / "b")}
    result = train("central", "c", steps=1, **keys)
    after -= 0.1 * oracle.gradient(after, x, y)
    np.testing.assert_allclose(oracle.final_weights(tmp_path / "c"), after, atol=1e-5)
    report = json.loads((tmp_path / "c/warm_start.json").read_text())
    assert report["weights_sha256"] == RunFolder(tmp_path / "b").read_result()["weights_sha256"]
    assert report["loaded"] == dict(zip(oracle.NAMES, oracle.NAMES, strict=True))

    # As if killed before its first interval ended, and with its source gone.
    shutil.rmtree(tmp_path / "b")
    shutil.rmtree(tmp_path / "c/checkpoints/0000000001")
    (tmp_path / "c/result.json").unlink()
    assert train("central", "c", steps=1, **keys)["weights_sha256"] == result["weights_sha256"]


def test_names_are_mapped_and_all_are_accounted_for(table, tmp_path):
    source = make_source(tmp_path / "a", table)
    (tmp_path / "net.py").write_text(RENAMED)
    model = f"{tmp_path}/net.py:build"
    keys = {"rename": {"hidden_1": "body", "output/bias": "head/bias"}, "skip": "body/b*"}
    fresh, weights, report = load(tmp_path / "a", table, model, **keys)
    assert report["loaded"] == {"body/kernel": "hidden_1/kernel", "head/bias": "output/bias"}
    assert report["not_loaded"] == {"head/kernel": "not in the source", "body/bias": "skipped"}
    assert set(report["unused"]) == {"hidden_1/bias", "output/kernel"}
    for name, value in weights.items():
        origin = report["loaded"].get(name)
        np.testing.assert_array_equal(value, source[origin] if origin else fresh[name])
    with pytest.raises(InputError, match=r"nothing would load.*rename"):
        load(tmp_path / "a", table, model)


def test_variables_that_never_left_the_clients_are_not_loaded(table, tmp_path):
    make_source(tmp_path, table, federated={"personal": {"variables": ["output"]}})
    assert set(load(tmp_path, table)[2]["not_loaded"]) == {"output/kernel", "output/bias"}


def test_the_new_runs_personal_variables_are_loaded(table, tmp_path):
    source = make_source(tmp_path, table)
    _, weights, _ = load(tmp_path, table, personal={"variables": ["output"]})
    np.testing.assert_array_equal(weights["output/kernel"], source["output/kernel"])


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"model": {"name": "mlp", "hidden": 6}}, r"hidden_1/kernel has the shape \(3, 6\)"),
        ({"skip": "outptu/bias"}, "skip: .* Did you mean 'output/bias'"),
        ({"rename": {"hidden": "output"}}, "the source has no variable 'hidden'"),
        ({"rename": {"output": "head"}}, "the model has no variable 'head'"),
        ({"rename": {"output": "output", "hidden_1": "output"}}, "two variables would become"),
        ({"allow_changed": "knid"}, "Did you mean 'kind'"),
    ],
)
def test_a_mistake_is_named(table, tmp_path, keys, message):
    make_source(tmp_path, table)
    with pytest.raises(InputError, match=message):
        load(tmp_path, table, **keys)


def test_a_run_is_not_overwritten_by_a_start_from_itself(table, tmp_path):
    make_source(tmp_path, table)
    config = {"model": oracle.MODEL, "central": {"warm_start": f"{tmp_path}/."}}
    with pytest.raises(InputError, match="own output"):
        training.run.train(config, table, tmp_path, overwrite=True)
    assert served.of_run(str(tmp_path))[0] == 3


def test_other_vocabularies_are_matched_by_value_or_refused(make_dataset, tmp_path):
    def prepare(tags, jobs):
        features = {"my tags": {"type": "multi", "separator": "|"}, "job": "categorical"}
        columns = {"my tags": tags, "job": jobs, "y": ["n", "y", "n"]}
        label, split = {"column": "y", "type": "class"}, {"validation": 0, "test": 0}
        return make_dataset(columns, features=features, label=label, split=split)

    old, new = (
        prepare(["a|b|c", "a|b", "a"], list("ppq")),
        prepare(["c|x|a", "c|x", "c"], list("qqp")),
    )
    source = make_source(tmp_path, old)
    # The shapes agree, but the one-hot columns have changed places.
    with pytest.raises(InputError, match="'job' differs in its vocabulary"):
        load(tmp_path, new)
    fresh, weights, report = load(tmp_path, new, skip="hidden_1", allow_changed="job")
    ((name, rows),) = report["rows_by_value"].items()
    assert rows == {"shared": 2, "of": 3}
    unknown, missing, a, _, c = source[name]
    np.testing.assert_array_equal(weights[name], [unknown, missing, c, fresh[name][3], a])


@pytest.fixture(scope="module")
def reordered(make_dataset):
    """Two datasets in which `a` and `b` share the values p, q and r, but not their ids."""

    def prepare(a, b):
        features = {"a": "categorical", "b": {"type": "categorical", "vocabulary_of": "a"}}
        columns = {"a": list(a), "b": list(b), "y": [0, 1, 2]}
        label, split = {"column": "y", "type": "number"}, {"validation": 0, "test": 0}
        return make_dataset(columns, features=features, label=label, split=split)

    return prepare("ppp", "qqr"), prepare("rrr", "qqp")


@pytest.mark.parametrize("keys", [{}, {"skip": "embedding_a"}])
def test_a_table_does_not_settle_a_feature_that_is_one_hot_too(reordered, tmp_path, keys):
    (tmp_path / "net.py").write_text(BOTH_WAYS)
    model = f"{tmp_path}/net.py:build"
    make_source(tmp_path / "a", reordered[0], model)
    with pytest.raises(InputError, match="'a' differs in its vocabulary"):
        load(tmp_path / "a", reordered[1], model, **keys)


@pytest.mark.parametrize(
    "model",
    [
        {"name": "dlrm", "slots": {"a": {"table": "b"}}},
        {"name": "two_tower", "user": "a", "item": "b", "slots": {"b": {"table": "a"}}},
        {"name": "matrix_factorization", "user": "a", "item": "b"},
    ],
)
def test_a_recommenders_tables_follow_their_values(reordered, tmp_path, model):
    source = make_source(tmp_path, reordered[0], model)
    _, weights, report = load(tmp_path, reordered[1], model)
    assert len(report["rows_by_value"]) == (1 if "slots" in model else 2)
    for name in report["rows_by_value"]:
        np.testing.assert_array_equal(weights[name], source[name][[0, 1, 4, 3, 2]])


@pytest.fixture(scope="module")
def shifted(make_dataset):
    """Prepares numbers of each kind, about `centre` and with a spread of `unit`."""

    def prepare(centre, unit, **keys):
        x, a, b, y = centre + unit * np.random.default_rng(0).normal(size=(4, 100))
        columns = {"x": x, "log": np.exp(a / 1e3), "v": map("{} {}".format, a, b), "y": y}
        columns |= {"day": (1.7e9 + 1e5 * b / max(unit / 9, 1)).round(), "user": np.arange(100) % 2}
        features = {"x": {"type": "numeric", **keys}, "log": {"type": "numeric", "scale": "log"}}
        features |= {"v": "vector", "day": {"type": "date", "parts": "trend"}}
        label = {"column": "y", "type": "number"}
        return make_dataset(columns, features=features, label=label, client={"column": "user"})

    return prepare


@pytest.mark.parametrize("mode", ["central", "federated"])
def test_a_warm_start_scales_numbers_as_its_source_did(shifted, tmp_path, mode):
    old, new = shifted(0, 1), shifted(8, 3)
    still = {"name": "sgd", "learning_rate": 1e-7}

    def train(length):
        keys = {"steps": length, "optimizer": still}
        if mode == "federated":
            keys = {"rounds": length, "clients_per_round": 2, "client_optimizer": still}
            keys["algorithm"] = "fedavg"
        config = {"model": "linear", mode: {**keys, "xla": False, "warm_start": f"{tmp_path}/a"}}
        module = {"central": training.run, "federated": federated.run}[mode]
        return module.train(config, new, tmp_path / "b")

    def predictions(run):
        predict(tmp_path / run, new.parent / "rows.csv", tmp_path / "out.csv")
        with open(tmp_path / "out.csv", newline="") as file:
            return [float(row["prediction"]) for row in csv.DictReader(file)]

    make_source(tmp_path / "a", old, "linear", central={"eval_batch_size": 100})
    expected, first = predictions("a"), train(1)
    shutil.rmtree(tmp_path / "a")  # A resume keeps the statistics without it.
    assert train(2)["test"] == pytest.approx(first["test"], rel=0.01)
    np.testing.assert_allclose(predictions("b"), expected, atol=0.05)
    # The baseline still answers with this dataset's mean.
    assert score_baselines(RunFolder(tmp_path / "b"), str(new), None)["trivial"]["test"]["rmse"] < 5


def test_numbers_that_cannot_take_the_sources_statistics_stop_the_run(shifted, tmp_path):
    def train(data, *allowed):
        start = {"run": f"{tmp_path}/a", "allow_changed": list(allowed)}
        central = {
            "steps": 1,
            "search": False,
            "xla": False,
            "evaluate_on": [],
            "warm_start": start,
        }
        training.run.train({"model": "linear", "central": central}, data, tmp_path / "b")

    make_source(tmp_path / "a", shifted(0, 1), "linear")
    with pytest.raises(InputError, match="'log' has its own mean and std in the config, or values"):
        train(shifted(0, 1000))
    with pytest.raises(InputError, match="'x' has its own mean and std"):
        train(given := shifted(0, 1, mean=1, std=2))
    train(given, "x")
    assert RunFolder(tmp_path / "b").read_manifest().features["x"].scaling.mean == 1


def test_a_private_run_says_what_control_adds_to_its_exceptions(table):
    def exceptions(**keys):
        settings = FederatedConfig(privacy={"noise_multiplier": 1}, **keys)
        return set(scope.not_covered(settings, read_manifest(table), Task.__new__(Task)))

    for keys, words in [
        ({"warm_start": "/public"}, "come from a warm start"),
        ({"early_stopping": True}, "exact validation scores"),
        ({"max_loss_growth": 10}, "exact losses"),
    ]:
        (added,) = exceptions(**keys) - exceptions()
        assert words in added
