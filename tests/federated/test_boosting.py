"""The pooled baseline of gradient-boosted trees, against known answers and LightGBM on its own."""

from pathlib import Path

import lightgbm
import numpy as np
import pandas as pd
import pytest
from scipy.stats import mannwhitneyu

from federated.evaluation import boosting
from federated.evaluation.boosting import fit_trees
from pipeline.config import load_config
from pipeline.run import prepare
from training.experiment import Experiment

EXAMPLES = Path(__file__).resolve().parents[2] / "examples"
ROWS = 3000


def opened(data):
    experiment = Experiment.open(load_config({"model": {"name": "mlp", "hidden": [4]}}), data)
    return experiment.task, experiment.reader


def batch_of(reader):
    return next(reader.numpy_batches("test", batch_size=100_000))


def scores(data):
    task, reader = opened(data)
    sums = task.sums_by(fit_trees(task, reader), batch_of(reader))
    return task.metrics({name: np.asarray(value) for name, value in sums.items()})


@pytest.fixture(scope="module")
def columns():
    """`y` is a sum of a step in each kind of feature, and noise with a deviation of 1."""
    rng = np.random.default_rng(0)
    x, bucketed = rng.normal(size=(2, ROWS))
    shop, user = rng.integers(12, size=(2, ROWS))
    tags = rng.random((ROWS, 3)) < 0.5
    y = 4 * ((x > 0.3) * 1 + (shop % 2) + (user % 3 == 0) + tags[:, 1] + (bucketed > 0))
    y = 1000 + y + rng.normal(size=ROWS)
    return {
        **{"x": x, "bucketed": bucketed, "shop": shop, "user": user, "y": y},
        "tags": ["|".join(np.array(["a", "b", "c"])[row]) for row in tags],
        "size": np.array(["small", "medium", "large"])[np.digitize(x, [-0.5, 0.5])],
        "side": np.where(x > 0, "right", "left"),
    }


FEATURES = {
    "x": "numeric",
    "bucketed": {"type": "numeric", "buckets": 20},
    "shop": "categorical",
    "user": {"type": "categorical", "dynamic": {"capacity": 32}},
    "tags": {"type": "multi", "separator": "|"},
}


@pytest.fixture(scope="module")
def numbers(make_dataset, columns):
    return make_dataset(columns, features=FEATURES, label={"column": "y", "type": "number"})


def test_the_trees_find_a_step_in_each_kind_of_feature(numbers):
    assert 0.9 < scores(numbers)["rmse"] < 1.25  # To miss one step would give more than 2.


@pytest.mark.parametrize("label", ["size", "side"])
def test_the_outputs_are_a_logit_for_each_class(make_dataset, columns, label):
    data = make_dataset(
        columns,
        features={"x": "numeric"},
        label={"column": label, "type": "class"},
        split={"validation": 0, "test": 0.2},
    )
    got = scores(data)
    assert got["accuracy"] > 0.98 and got["loss"] < 0.05


def test_example_weights_pull_the_answer(make_dataset):
    y = np.arange(ROWS) % 2
    data = make_dataset(
        {"x": np.random.default_rng(0).normal(size=ROWS), "y": y, "w": 1 + 8 * y},
        features={"x": "numeric"},
        label={"column": "y", "type": "binary", "above": 0.5},
        example_weight="w",
    )
    task, reader = opened(data)
    logits = fit_trees(task, reader)(batch_of(reader).features)
    assert logits.mean() == pytest.approx(np.log(9), abs=0.15)


def test_threads_and_blocks_change_nothing(numbers, monkeypatch):
    task, reader = opened(numbers)
    alone = fit_trees(task, reader)(batch_of(reader).features)
    monkeypatch.setattr(boosting, "_CELLS_FOR_THREADS", 0)
    blocks = reader.in_blocks(task.layout)
    np.testing.assert_array_equal(fit_trees(task, blocks)(batch_of(blocks).features), alone)


def test_only_so_many_rows_are_read_and_none_of_test(numbers, monkeypatch):
    task, reader = opened(numbers)
    read, rows = reader.numpy_batches, {}

    def counted(split, **options):
        batches = list(read(split, **options))
        rows[split] = sum(len(batch.label) for batch in batches)
        return batches

    monkeypatch.setattr(reader, "numpy_batches", counted)
    monkeypatch.setattr(boosting, "MOST_ROWS", 400)
    fit_trees(task, reader)
    assert rows == {"train": 400, "validation": 100}


def test_text_is_no_table(make_dataset, columns):
    data = make_dataset(
        columns, features={"x": "numeric", "size": "text"}, label={"column": "side"}
    )
    assert fit_trees(*opened(data)) is None


def adult(folder):
    names = load_config(EXAMPLES / "adult.yaml").values["data"]["source"]["columns"]
    options = {"names": names, "skipinitialspace": True, "comment": "|"}
    train, test = (pd.read_csv(folder / f"adult.{end}", **options) for end in ("data", "test"))
    frame = pd.concat([train, test], ignore_index=True)
    files = {"train": str(folder / "adult.data"), "test": str(folder / "adult.test")}
    return files, frame, frame.income.str.startswith(">"), frame.index >= len(train)


def nycflights(folder):
    frame = pd.read_csv(folder / "nycflights.csv.gz").dropna(subset="arr_delay")
    is_test = np.random.default_rng(0).random(len(frame)) < 0.1
    return [str(folder / "nycflights.csv.gz")], frame, frame.arr_delay > 15, is_test


@pytest.mark.exhaustive(but=["adult"])
@pytest.mark.parametrize("read", [adult, nycflights])
def test_they_do_as_well_as_the_library_on_the_raw_table(read, real_data, tmp_path):
    files, frame, label, is_test = read(real_data(read.__name__))
    config = load_config(EXAMPLES / f"{read.__name__}.yaml")
    data = config.values["data"]
    prepare({"data": data | {"source": data["source"] | {"files": files}}}, tmp_path / "data")

    frame = frame[list(data["features"])]
    frame = frame.astype(dict.fromkeys(frame.select_dtypes(exclude="number"), "category"))
    is_held_out = ~is_test & (np.random.default_rng(1).random(len(frame)) < 0.1)
    train, held_out = (
        lightgbm.Dataset(frame[rows], label[rows])
        for rows in (~is_test & ~is_held_out, is_held_out)
    )
    stop = lightgbm.early_stopping(50, verbose=False)
    options = {"objective": "binary", "verbosity": -1, "num_threads": 1}
    booster = lightgbm.train(options, train, 1000, valid_sets=[held_out], callbacks=[stop])
    given, truth = booster.predict(frame[is_test], num_threads=1), label[is_test].to_numpy()
    auc = mannwhitneyu(given[truth], given[~truth]).statistic / truth.sum() / (~truth).sum()

    assert scores(tmp_path / "data")["auc"] > auc - 0.002
