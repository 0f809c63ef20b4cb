"""Vocabularies and statistics that the config gives, in place of the train split's."""

import re

import numpy as np
import pytest

from pipeline.config import load_config
from pipeline.encoders.labels import LabelEncoder
from pipeline.encoders.parsing import Ragged, Texts
from pipeline.errors import InputError
from pipeline.features.provenance import taken_from_train
from pipeline.prepared.dataset import read_manifest
from pipeline.preprocess import Preprocessor
from pipeline.sections.data_config import data_config

SCALED = {"mean": 2, "std": 4, "missing_flag": True}
PUBLIC = {
    "number": {"type": "numeric", **SCALED, "missing_flag": False},
    "logged": {"type": "integer", "scale": "log", **SCALED},
    "ranked": {"type": "numeric", "boundaries": [0.1, 5]},
    "shop": {"type": "categorical", "vocabulary": ["z", "a"]},
    "hashed": {"type": "categorical", "hash_buckets": 1},
    "tags": {"type": "multi", "vocabulary": ["b", "a"], "max_length": 2, "separator": "|"},
    "note": {"type": "text", "vocabulary": ["The", "don't", "the"], "max_length": 3},
    "point": {"type": "vector", "length": 2, **SCALED, "mean": [1, 2]},
    "when": {"type": "date", "parts": "trend", "format": "day_first", **SCALED},
}
COLUMNS = {
    **dict.fromkeys(["number", "logged", "ranked"], (7, None, 90)),
    **dict.fromkeys(["shop", "hashed", "y"], ("a", "a", "b")),
    "tags": ["a|c|d", "a", ""],
    "note": ["the end of it", "", "so"],
    "point": ["5 6", "7 9", "1 1"],
    "when": ["31/01/2020", "01/02/2020", "02/02/2020"],
    "user": "uuv",
}
ALL_TRAIN = {"validation": 0, "test": 0}


def test_given_values_alone_decide_what_a_model_sees(make_dataset):
    label = {"column": "y", "vocabulary": ["c", "b", "a"]}
    manifest = read_manifest(make_dataset(COLUMNS, features=PUBLIC, label=label, split=ALL_TRAIN))
    assert taken_from_train(manifest) == {}
    cases = {
        "number": ([10.0, np.nan], [[2], [0]]),
        "logged": (np.array([9]), [[(np.log(10) - 2) / 4, 0]]),
        "ranked": ([0.1, 0.2, 6.0], [2, 3, 4]),
        "shop": (["z", "a", "b"], [2, 3, 0]),
        "hashed": (["a"], [2]),
        "note": (["THE t"], [[2, 5, 1]]),
        "point": ([[5.0, 10.0]], [[1, 2, 0]]),
        "when": (np.array([14]), [[3, 0]]),
    }
    encoders = Preprocessor(manifest).features
    for name, (raw, expected) in cases.items():
        values = Texts.of(raw) if np.array(raw).dtype.kind == "U" else np.array(raw)
        np.testing.assert_allclose(encoders[name](values), expected, 1e-6, err_msg=name)
    assert encoders["tags"](Ragged(Texts.of("acb"), np.array([3]))).tolist() == [[3, 0]]
    assert LabelEncoder(manifest.label)(Texts.of(["a", "c"])).tolist() == [2, 0]
    assert manifest.label.counts == [0, 1, 2]


def test_what_train_stood_in_for_is_named(make_dataset):
    features = {name: keys["type"] for name, keys in PUBLIC.items()}
    features |= {"ranked": {"type": "numeric", "buckets": 2}, "hashed": PUBLIC["hashed"]}
    history = {f"earlier_{name}": {"column": name, "time": "when"} for name in ("hashed", "shop")}
    keys = {"label": {"column": "y"}, "client": {"column": "user"}, "split": ALL_TRAIN}
    data = make_dataset(COLUMNS, features=features, history=history, **keys)
    scaled = ["mean", "std", "missing_flag"]
    assert taken_from_train(read_manifest(data)) == {
        **{name: [*scaled, "outliers"] for name in ("number", "logged")},
        **{name: ["vocabulary"] for name in ("shop", "earlier_shop", "y")},
        "ranked": ["boundaries"],
        "tags": ["vocabulary", "max_length", "separator"],
        "note": ["vocabulary", "max_length"],
        "point": ["length", *scaled, "outliers"],
        "when": [*scaled, "format", "outliers"],
    }


def test_a_label_takes_given_scaling_and_spellings(make_dataset):
    def label(values, **keys):
        columns, features = {"x": [1, 2], "y": values}, {"x": "numeric"}
        data = make_dataset(columns, features=features, label={"column": "y", **keys})
        return read_manifest(data).label

    number = label([5, 50], type="number", mean=10, std=2)
    assert LabelEncoder(number)(np.array([16.0])).tolist() == [3]
    binary = label(["ham", "ham"], type="binary", positive="spam", vocabulary=["ham", "spam"])
    assert (binary.vocabulary, binary.positive) == (["ham", "spam"], ["spam"])
    with pytest.raises(InputError, match=r"data\.label\.vocabulary: 'y' also holds 'b'"):
        label(["a", "b"], vocabulary=["a", "c"])


def test_a_vocabulary_that_matches_nothing_is_refused(make_dataset):
    with pytest.raises(InputError, match="begins with '1' holds none of train's values"):
        make_dataset(
            {"x": ["01", "02"]}, features={"x": {"type": "categorical", "vocabulary": [1]}}
        )


def feature(**keys):
    data = {"source": {"format": "csv", "files": ["x.csv"]}, "features": {"x": keys}}
    return data_config(load_config({"data": data})).features["x"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_vocabulary_may_be_a_file_as_people_save_it(tmp_path, encoding):
    (path := tmp_path / "values.txt").write_bytes("007\r\n café \r\n\r\na,b".encode(encoding))
    assert feature(type="categorical", vocabulary=str(path)).vocabulary == ["007", "café", "a,b"]


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"type": "numeric", "mean": 0}, "x.std: give both"),
        ({"type": "numeric", "scale": "none", **SCALED}, "x.mean: scale: none"),
        ({"type": "numeric", "boundaries": [2, 1]}, "greater than the one before"),
        ({"type": "numeric", "boundaries": [1], "buckets": 2}, "x.buckets: boundaries"),
        ({"type": "numeric", "boundaries": [1], **SCALED}, "only the bucket's id"),
        ({"type": "categorical", "vocabulary": ["a", "a "]}, "'a' is there 2 times"),
        ({"type": "categorical", "vocabulary": []}, "at least one value"),
        ({"type": "categorical", "vocabulary": "absent.txt"}, "cannot read"),
        ({"type": "categorical", "vocabulary": ["a"], "max_size": 5}, "kept whole"),
        ({"type": "categorical", "vocabulary": ["a"], "hash_buckets": 5}, "no vocabulary"),
        ({"type": "vector", **SCALED}, "x.length"),
        ({"type": "vector", "length": 3, **SCALED, "std": [1, 2]}, "x.std: give one number, or 3"),
        ({"type": "date", "parts": "hour", **SCALED}, "scales the trend"),
    ],
)
def test_keys_that_do_not_fit_together_are_refused(keys, words):
    with pytest.raises(InputError, match=re.escape(words)):
        feature(**keys)
