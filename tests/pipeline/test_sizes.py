"""Lengths and vocabularies come from the data, and what a model does not see is counted."""

import collections
import json
import random

import numpy as np
import pytest

from launch.inspection import inspect_dataset
from pipeline import run
from pipeline.config import load_config
from pipeline.encoders import ENCODERS
from pipeline.encoders.parsing import Ragged, Texts
from pipeline.errors import InputError
from pipeline.features import categorical, sequence
from pipeline.new_rows.reader import NewRows
from pipeline.prepared import dataset
from pipeline.storage import checked_json

LISTS = {
    "words": {"type": "text"},
    "characters": {"type": "text", "tokenizer": "character"},
    "pieces": {"type": "text", "tokenizer": "wordpiece", "max_size": 7},
    "hashed": {"type": "text", "hash_buckets": 9},
    "items": {"type": "multi", "separator": " "},
}
every_list = pytest.mark.parametrize("keys", LISTS.values(), ids=LISTS)


@pytest.fixture
def prepared(prepare_data, write_table):
    """Prepares the column `x` with a label, given the values of train and perhaps of test."""

    def prepare(keys, train, test=(), **data):
        files = {
            split: write_table(f"{split}.csv", x=values, y=range(len(values)))
            for split, values in {"train": train, "test": test}.items()
            if values
        }
        data = {"label": {"column": "y", "type": "number"}, **data}
        return prepare_data(files, features={"x": keys}, **data)

    return prepare


def ids_of(info, texts, **changes):
    """What the reader's encoder gives, less padding."""
    values = Texts.of(texts)
    if info.type == "multi":
        values = Ragged(
            Texts.of(" ".join(texts).split()), np.array([len(t.split()) for t in texts])
        )
    rows = ENCODERS[info.type](info.model_copy(update=changes))(values)
    return [row[row != 1] for row in rows]


@every_list
def test_a_model_sees_the_end_of_a_long_row(prepared, keys):
    texts = [f"{'a ' * length}{last}" for length in range(290, 300) for last in "bc"]
    manifest = prepared(keys, texts).manifest
    ids = ids_of(manifest.features["x"], texts)
    assert len(set(map(tuple, ids))) == len(texts) and "'x'" not in run.summary(manifest)
    assert manifest.features["x"].max_length == len(ids[-1])


@every_list
@pytest.mark.parametrize("given", [None, 9])
def test_cuts_are_counted_as_the_reader_makes_them(prepared, write_table, caplog, keys, given):
    rng = random.Random(0)

    def text(length):
        return " ".join(rng.choices(["a", "ab", "bab", "Cab"], k=length))

    train = [text(20_000), *(text(rng.randrange(12)) for _ in range(300))]
    test = [text(rng.randrange(1, 40)) + " zz" for _ in range(30)]
    made = prepared(keys | {"max_length": given}, train, test, shard_bytes=20_000)
    manifest, info = made.manifest, made.manifest.features["x"]
    assert len(manifest.splits["train"].files) > 1
    longest = max(map(len, ids_of(info, [*train[1:], *test], max_length=256)))
    assert info.max_length == (given or longest)
    for split, texts in (("train", train), ("test", test)):
        ids = [ids_of(info, [t], max_length=len(t))[0] for t in texts if len(t) > 999]
        ids += ids_of(info, [t for t in texts if len(t) <= 999], max_length=999)
        lost = [len(row) - info.max_length for row in ids if len(row) > info.max_length]
        assert manifest.coverage["x"][split].model_dump() == {
            "rows": sum(map(bool, texts)),
            "values": sum(map(len, ids)),
            "unknown": sum((row == 0).sum() for row in ids),
            "cut_rows": len(lost),
            "cut_values": sum(lost),
        }
    said = f" in train, {len(lost)} in test)" if given else "(1 in train)"
    assert said in run.summary(manifest) and said in inspect_dataset(made.folder).as_text()
    for piece in NewRows(manifest, [write_table("new.csv", x=test, y=test)], []):
        list(piece.records)
    assert (f"only part of some rows: {len(lost)} in 'x'" in caplog.text) == bool(given)


def test_a_text_that_is_seldom_there_is_no_outlier(prepared):
    assert prepared("text", ["a " * 300, *[""] * 300]).manifest.features["x"].max_length == 300


@pytest.mark.parametrize("type", ["categorical", "multi", "text"])
def test_a_vocabulary_holds_all_values_that_recur(prepared, type):
    values = [f"v{n}" for n in range(12_000)]
    assert prepared(type, values * 2).manifest.features["x"].vocabulary == sorted(values)


def test_so_does_that_of_a_history(prepare_data, write_table):
    rows = range(24_000)
    path = write_table(row=rows, item=[n // 2 for n in rows], user=[n % 5 for n in rows])
    keys = {"client": {"column": "user"}, "history": {"past": {"column": "item", "time": "row"}}}
    keys["history"]["past"] |= {"length": 1, "format": "seconds"}
    manifest = prepare_data({"train": path}, **keys).manifest
    assert len(manifest.features["past"].vocabulary) > 11_990


def test_values_that_never_come_back_train_the_unknown_id(prepared):
    values = [*["guest"] * 100, *(f"id{n}" for n in range(300))]
    manifest = prepared("categorical", values).manifest
    assert manifest.features["x"].vocabulary == ["guest"]
    assert "300 of train's 400 values (75.0%) are outside the vocabulary" in run.summary(manifest)
    # Where they do come back, where the config says so, and where they are what is predicted.
    for made in (
        prepared("categorical", values + values[100:200]),
        prepared({"type": "categorical", "min_count": 1}, values),
        prepared("categorical", values, label=None),
    ):
        assert len(made.manifest.features["x"].vocabulary) == 301


def test_a_large_vocabulary_sheds_its_long_tail_sooner(prepared):
    def size(scale):
        values = [*["a"] * 30 * scale, *range(11 * scale), *range(scale)]
        return len(prepared("categorical", values).manifest.features["x"].vocabulary)

    assert (size(100), size(1000)) == (1101, 1001)


def test_a_limit_that_nobody_set_may_lose_only_a_little(prepared, monkeypatch):
    monkeypatch.setattr(categorical, "USUAL_MAX_SIZE", 3)
    monkeypatch.setattr(sequence, "MAX_LENGTH", 5)
    assert prepared("categorical", list("abc" * 40 + "d")).manifest.coverage["x"]["train"].unknown
    with pytest.raises(InputError, match=r"features\.x\.max_size: .* leave out 25\.0%"):
        prepared("categorical", list("abcd" * 9))
    with pytest.raises(InputError, match=r"features\.x\.max_length: 9 of 18 rows"):
        prepared("text", ["a a a a a a", "a"] * 9)
    asked = prepared({"type": "text", "max_size": 3, "max_length": 5}, ["a b c d a b"] * 9)
    assert run.summary(asked.manifest).count("'x'") == 2


def test_a_language_models_words_leave_it_unknown_ones_to_learn_from(prepared):
    rng = random.Random(0)
    texts = [" ".join(f"w{int(rng.paretovariate(0.5))}" for _ in range(5)) for _ in range(100)]
    counts = collections.Counter(" ".join(texts).split())
    info = prepared("text", texts, label=None).manifest.features["x"]
    assert set(info.vocabulary) == {word for word in counts if counts[word] > 1} != set(counts)


@pytest.mark.parametrize("keys", [{}, {"max_size": 10_000, "min_count": 1}])
def test_a_dataset_with_the_former_defaults_still_fits_its_config(write_table, tmp_path, keys):
    def config(**keys):
        source = {"format": "csv", "files": {"train": write_table(x=["a", "b"])}}
        features = {"x": {"type": "categorical", **keys}}
        return load_config({"data": {"source": source, "features": features}})

    data = tmp_path / "data"
    new = run.prepare(config(max_size=10_000, min_count=1), data)
    with pytest.raises(InputError, match="max_size"):
        run.prepare(config(), data)
    stored = json.loads(new.model_dump_json(exclude={"coverage", "splitting"}, exclude_none=True))
    stored["config"]["split"]["by"] = "example"
    (data / "manifest.json").write_bytes(checked_json.dumps(stored))
    old = run.prepare(config(**keys), data)
    dataset.check_prepared_from(config(**keys), old, str(data))
    assert not dataset.compare(old, run.prepare(config(**keys), tmp_path / "again"))
    with pytest.raises(InputError, match="max_size"):
        run.prepare(config(max_size=5), data)
