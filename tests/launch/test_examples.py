import re
import shutil
from pathlib import Path

import pytest

import federated.run
import training.run
from pipeline.config import load_config
from pipeline.run import prepare
from pipeline.sections.data_config import data_config

ROOT = Path(__file__).resolve().parents[2]

#: By example: its data's folder, the published number of rows, and the counters that are not 0.
PUBLISHED = {
    "adult": ("adult", 32_561 + 16_281, {}),
    "criteo": ("criteo", 1999, {}),
    "flamby_heart_disease": (
        "heart_disease",
        920,
        {"no_trestbps": 59, "no_chol": 27, "no_fbs": 89, "no_restecg": 1, "no_oldpeak": 4},
    ),
    "flights_private": ("nycflights", 336_776, {"missing_label": 9430}),
    "heart_disease": ("heart_disease", 303 + 294 + 123 + 200, {}),
    "mnist": ("mnist", 70_000, {}),
    "mnist_adversarial": ("mnist", 70_000, {}),
    "mnist_attacks": ("mnist", 70_000, {}),
    "mnist_autoencoder": ("mnist", 70_000, {}),
    "mnist_cnn": ("mnist", 70_000, {}),
    "mnist_dirichlet": ("mnist", 70_000, {}),
    "mnist_one_class": ("mnist", 70_000, {}),
    "mnist_robust": ("mnist", 70_000, {}),
    "mnist_scaffold": ("mnist", 70_000, {}),
    "mnist_shards": ("mnist", 70_000, {}),
    "movielens": ("movielens", 100_836, {"join/movies/matched": 100_836}),
    "movielens_factors": ("movielens", 100_836, {}),
    "movielens_ncf": ("movielens", 100_836, {}),
    "movielens_two_tower": ("movielens", 100_836, {"join/movies/matched": 100_836}),
    "movietweetings": ("movietweetings", 100_000, {"join/films/matched": 100_000}),
    "nycflights": ("nycflights", 336_776, {"missing_label": 9430}),
    "shakespeare_lines": ("shakespeare", 40_000 - 7223, {}),
    "shakespeare_plays": (
        "shakespeare",
        4217 + 2748 + 2553 + 3742 + 3282,
        {"stage_directions": 901},
    ),
    "sign_digits": ("sign_digits", 2062, {}),
    "sign_digits_resnet": ("sign_digits", 2062, {}),
    "sms_spam": ("sms_spam", 5574, {}),
    "sms_spam_transformer": ("sms_spam", 5574, {}),
    "xquad": ("xquad", 1190, {}),
    "xquad_distilbert": ("xquad", 1190, {}),
}
TEST_ROWS = {"adult": 16_281, "mnist": 10_000}


def check(path):
    config = load_config(path)
    data = data_config(config)
    if "central" in config:
        training.run.check(config)
    if data.label or "federated" in config:
        federated.run.check(config)
    return data


@pytest.fixture
def example(real_data, tmp_path):
    """Copies an example to where its relative paths find the real data, wherever that is."""

    def copy(name):
        (tmp_path / "shared").mkdir()
        (tmp_path / "shared/data").symlink_to(real_data(PUBLISHED[name][0]).parent)
        (folder := tmp_path / "checkout/examples").mkdir(parents=True)
        return shutil.copy(ROOT / f"examples/{name}.yaml", folder)

    return copy


@pytest.mark.parametrize("path", sorted(ROOT.glob("examples/*.yaml")), ids=lambda path: path.name)
def test_an_example_is_valid_and_listed(path):
    if "hf://" not in path.read_text():  # It needs the hub extra.
        assert check(path).client is not None
    assert f"]({path.name})" in (ROOT / "examples/README.md").read_text()
    assert path.stem in PUBLISHED


def test_the_readmes_config_is_valid(tmp_path):
    (text,) = re.findall(r"```yaml\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)
    (tmp_path / "churn.yaml").write_text(text)
    assert check(tmp_path / "churn.yaml").client is not None


# One for each way of reading a dataset. The tests of windows read XQuAD.
@pytest.mark.parametrize(
    "name",
    [
        *("adult", "criteo", "flights_private", "heart_disease", "mnist_dirichlet", "movielens"),
        *("movietweetings", "shakespeare_lines", "shakespeare_plays", "sign_digits", "sms_spam"),
        "flamby_heart_disease",
    ],
)
@pytest.mark.exhaustive(
    but=["adult", "criteo", "heart_disease", "movielens", "shakespeare_plays", "sms_spam"]
)
def test_an_example_gives_every_published_row(example, tmp_path, name):
    folder, rows, counters = PUBLISHED[name]
    manifest = prepare(example(name), tmp_path / "out")
    assert (manifest.rows_read, manifest.rejected) == (rows, 0)
    assert {counter: count for counter, count in manifest.counters.items() if count} == counters
    assert sum(split.examples for split in manifest.splits.values()) == rows - manifest.filtered
    if folder in TEST_ROWS:
        assert manifest.splits["test"].examples == TEST_ROWS[folder]


def test_criteos_placeholder_test_file_reads_too(example, tmp_path):
    files = {split: f"../../shared/data/criteo/{split}.tiny.csv" for split in ("train", "test")}
    config = load_config(example("criteo"), [f"data.source.files={files}"])
    assert [s.examples for s in prepare(config, tmp_path / "out").splits.values()] == [
        1999,
        0,
        1999,
    ]


def test_adult_trains(example, tmp_path):
    config = load_config(example("adult"), ["central.epochs=3"])
    prepare(config, tmp_path / "out")
    assert training.run.train(config, tmp_path / "out", tmp_path / "run")["test"]["auc"] > 0.90


@pytest.mark.parametrize(
    ("name", "epochs", "is_good"),
    [
        ("criteo", 2, lambda test: test["auc"] > 0.6),
        ("movielens_factors", 3, lambda test: test["rmse"] < 0.90),
        ("movielens_ncf", 4, lambda test: test["hit_rate_10"] > test["popularity_hit_rate_10"]),
    ],
)
@pytest.mark.exhaustive(but=["movielens_factors-3-<lambda>"])
def test_a_recommender_trains(example, tmp_path, name, epochs, is_good):
    config = load_config(example(name), [f"central.epochs={epochs}", "central.xla=false"])
    prepare(config, tmp_path / "out")
    assert is_good(training.run.train(config, tmp_path / "out", tmp_path / "run")["test"])
