"""From a raw cell to a batch, against NumPy and the standard library on the source's columns."""

import collections
import datetime as dt

import numpy as np
import pytest
import tensorflow as tf

import federated.run
import training.run
from pipeline.config import load_config
from pipeline.errors import InputError
from pipeline.reader import Reader
from pipeline.sections.data_config import data_config

ROWS = 400
_rng = np.random.default_rng(0)


def gappy(values, every):
    return [None if row % every == 0 else value for row, value in enumerate(values)]


TAGS = [_rng.choice(["a", "b", "c d", "007"], _rng.integers(6)).tolist() for _ in range(ROWS)]
WORDS = [[f"w{n}" for n in _rng.zipf(1.5, _rng.integers(9)) % 50] for _ in range(ROWS)]
POINTS = gappy(_rng.normal([5, -1e3, 0], [1, 20, 0], (ROWS, 3)).round(2).tolist(), 11)
_SECONDS = _rng.integers(-(10**10), 10**10, ROWS).tolist()
TIMES = gappy([dt.datetime(1970, 1, 1) + dt.timedelta(seconds=s) for s in _SECONDS], 13)
AMOUNTS = gappy((_rng.standard_cauchy(ROWS) * 100).astype(int).tolist(), 7)
COLUMNS = {
    "row": list(range(ROWS)),
    "tags": ["|".join(tags) for tags in TAGS],
    "note": [" ".join(words).upper() for words in WORDS],
    "point": POINTS,
    "when": [time and time.strftime("%d/%m/%Y %H:%M:%S") for time in TIMES],
    "shop": gappy([f"s{n}" for n in _rng.integers(99, size=ROWS)], 5),
    **dict.fromkeys(["logged", "ranked"], AMOUNTS),
    "plain": gappy([row % 4 / 2 for row in range(ROWS)], 3),
    "constant": [1] * ROWS,
    "label": ["w1" in words for words in WORDS],
}
FEATURES = {
    "row": "integer",
    "tags": {"type": "multi", "max_length": 4},
    "note": {"type": "text", "min_count": 5},
    "point": "vector",
    "when": {"type": "date", "parts": ["hour", "trend", "month", "day", "weekday"]},
    "shop": {"type": "categorical", "hash_buckets": 16},
    "logged": {"type": "numeric", "scale": "log"},
    "ranked": {"type": "integer", "buckets": 4},
    "plain": {"type": "numeric", "scale": "none"},
    "constant": {"type": "numeric", "buckets": 4},
}
DATA = {
    "features": FEATURES,
    "label": {"column": "label", "type": "binary"},
    "client": {"partition": "iid", "count": 4},
    "split": {"test": 0.3},
}


@pytest.fixture(scope="module")
def reader(make_dataset):
    return Reader(make_dataset(COLUMNS, **DATA))


@pytest.fixture(scope="module")
def splits(reader):
    """The test split's features, the source row of each of its examples, and train's rows."""
    (batch,) = reader.batches("test")
    rows = [
        next(iter(reader.batches(s, batch_size=ROWS, raw=True)))["row"] for s in ("test", "train")
    ]
    return batch.features, *(each.numpy() for each in rows)


def standardized(values, rows, train):
    """With zeros for a gap, and the flag as a last column."""
    values = np.array(values, float).reshape(ROWS, -1)
    spread = np.nanstd(values[train], axis=0)
    scaled = (values[rows] - np.nanmean(values[train], axis=0)) / np.where(spread, spread, 1)
    return np.column_stack([np.nan_to_num(scaled), np.isnan(scaled[:, 0])])


@pytest.mark.parametrize(
    ("name", "lists", "least", "length"), [("tags", TAGS, 1, 4), ("note", WORDS, 5, 8)]
)
def test_lists_are_ids_by_frequency_in_train_cut_and_padded(splits, name, lists, least, length):
    features, rows, train = splits
    counts = collections.Counter(item for row in train for item in lists[row])
    known = sorted((v for v in counts if counts[v] >= least), key=lambda v: (-counts[v], v))
    ids = [[known.index(v) + 2 if v in known else 0 for v in lists[row]] for row in rows]
    assert features[name].numpy().tolist() == [(row + [1] * length)[:length] for row in ids]


def test_records_keep_whole_lists_and_raw_text(reader):
    batches = list(reader.batches(batch_size=50, raw=True))
    assert len(batches) > 1
    for raw in batches:
        rows = raw["row"].numpy()
        assert raw["tags"].to_list() == [[tag.encode() for tag in TAGS[row]] for row in rows]
        assert raw["note"].numpy().tolist() == [COLUMNS["note"][row].encode() for row in rows]


def test_each_component_of_a_vector_is_standardized(splits):
    features, rows, train = splits
    expected = standardized([point or [None] * 3 for point in POINTS], rows, train)
    np.testing.assert_allclose(features["point"], expected, atol=1e-5)


def test_a_date_is_its_trend_and_its_place_in_the_calendar(splits):
    features, rows, train = splits
    trend = standardized(gappy(_SECONDS, 13), rows, train)
    expected = np.column_stack([trend[:, 0], np.zeros((len(rows), 74)), trend[:, 1]])
    for example, row in zip(expected, rows, strict=True):
        if time := TIMES[row]:
            example[[time.month, 12 + time.day, 44 + time.weekday(), 51 + time.hour]] = 1
    np.testing.assert_allclose(features["when"], expected, atol=1e-6)


def test_a_hashed_value_has_its_fingerprints_bucket(reader, splits):
    features, rows, _ = splits
    shops = [COLUMNS["shop"][row] or "" for row in rows]
    prints = tf.fingerprint(tf.constant(shops)).numpy().view("<u8")[:, 0]
    np.testing.assert_array_equal(features["shop"], np.where(shops, prints % 16 + 2, 1))
    assert reader.manifest.features["shop"].vocabulary is None


def test_scales(splits):
    features, rows, train = splits
    amounts = np.array(AMOUNTS, float)
    logs = np.copysign(np.log(1 + np.abs(amounts)), amounts)
    np.testing.assert_allclose(features["logged"], standardized(logs, rows, train), atol=1e-6)
    np.testing.assert_array_equal(features["plain"][:, 0], [COLUMNS["plain"][r] or 0 for r in rows])


def test_buckets_are_the_quantiles_of_train(splits):
    features, rows, train = splits
    amounts = np.array(AMOUNTS, float)
    quartiles = np.nanquantile(amounts[train], [0.25, 0.5, 0.75], method="inverted_cdf")
    ids = np.where(np.isnan(amounts), 1, 2 + (amounts[:, None] > quartiles).sum(axis=1))
    np.testing.assert_array_equal(features["ranked"], ids[rows])
    assert set(features["constant"].numpy()) == {2}


def test_shapes_are_static(reader):
    found = reader.batches(batch_size=8, pad=True).element_spec.features
    for name, spec in reader.preprocessor.example_spec.features.items():
        assert found[name].shape.as_list() == [8, *spec.shape]


def test_many_shards_describe_features_as_one_does(reader, write_table, prepare_data):
    many = prepare_data([write_table(**COLUMNS)], shard_bytes=8000, piece_bytes=9000, **DATA)
    assert len(many.manifest.splits["train"].files) > 5
    for name, info in reader.manifest.features.items():
        found, expected = many.manifest.features[name].model_dump(), info.model_dump()
        for key, value in expected.items():
            assert found[key] == (value if key == "outliers" else pytest.approx(value)), (name, key)


@pytest.mark.parametrize(
    ("train", "model"), [(training.run.train, "mlp"), (federated.run.train, "linear")]
)
@pytest.mark.exhaustive(but=["train-mlp"])
def test_a_trainer_learns_a_word_among_all_these_features(reader, tmp_path, train, model):
    adam = {"name": "adam", "learning_rate": 0.1}
    config = {
        "model": {"name": "mlp", "hidden": 8} if model == "mlp" else model,
        "central": {"epochs": 15, "batch_size": 64, "optimizer": adam},
        "federated": {"rounds": 15, "clients_per_round": 4, "client_optimizer": adam},
    }
    assert train(config, reader.data, tmp_path)["test"]["auc"] > 0.85


def test_features_that_train_never_has(make_dataset):
    features = {**FEATURES, "point": {"type": "vector", "length": 2}}
    columns = {**dict.fromkeys(features, (None,) * 3), "row": [1, 2, 3]}
    reader = Reader(make_dataset(columns, features=features, split={"validation": 0, "test": 0}))
    (batch,) = reader.batches()
    assert batch.features["point"].numpy().tolist() == [[0, 0, 1]] * 3
    assert batch.features["note"].numpy().tolist() == [[1]] * 3


@pytest.mark.parametrize(
    ("feature", "key"),
    [
        ({"type": "numeric", "scale": "log", "buckets": 4}, "scale"),
        ({"type": "numeric", "buckets": 1}, "buckets"),
        ({"type": "text", "hash_buckets": 9, "min_count": 2}, "min_count"),
        ({"type": "multi", "separator": ""}, "separator"),
        ({"type": "multi", "max_length": 10**6}, "max_length"),
        ({"type": "date", "format": "dd/mm/yyyy"}, "format"),
        ({"type": "date", "parts": []}, "parts"),
    ],
)
def test_a_wrong_key_is_named(feature, key):
    data = {"source": {"format": "csv", "files": ["x.csv"]}, "features": {"x": feature}}
    with pytest.raises(InputError, match=rf"data\.features\.x\.{key}: "):
        data_config(load_config({"data": data}))
