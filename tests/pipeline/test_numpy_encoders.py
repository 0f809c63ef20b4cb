"""The encoders give the same on NumPy as in a graph, for records that TensorFlow has written."""

import numpy as np
import pytest
import tensorflow as tf

from pipeline import preprocess
from pipeline.encoders import ENCODERS
from pipeline.encoders.base import ArraySpec
from pipeline.encoders.parsing import BYTES, RecordParser, Stored, Texts
from pipeline.encoders.served import ServedList
from pipeline.encoders.text import PromptEncoder
from pipeline.errors import InputError
from pipeline.in_graph.batches import decoder
from pipeline.in_graph.ops import GraphOps
from pipeline.prepared.manifest import FeatureInfo, LabelInfo, Manifest
from pipeline.preprocess import Preprocessor, map_batches

LETTERS = "aabbAI1 \t\n\0\x1c#.ẞǅ東한😀\u03a3\u03c2\u0130\u0301\u00e9\u200d\ufeff\u2028\ufffd"
VALUES = ["", "a", "東京", "a\0", "0", "7", "7.0", "-7", "007", "7\n", "true", "TRUE", "False"]
VALUES += ["9" * 18, "9" * 19, "long" * 50, "\x12\x08\x12\x06\x0a\x04abcd"]
TOKENS = ["a", "b", "ab", "A", "i", "é", "e", "東", "#", " ", "\u03c3", "ß", "##b", "##a", "##1"]
START = 1.7e12
USUAL = {"statistics": {"count": 9, "mean": 1, "std": 2, "min": -9, "max": 9}}
LATE = {"statistics": USUAL["statistics"] | {"mean": START}}
OUTLIERS = {
    "outliers": {"below": [-1], "above": [1.5], "low": [-2], "high": [3]},
    "overall": {"components": [0], "mean": [0.5], "std": [1.5], "limit": 2},
}
IDS = {
    "known": {"vocabulary": VALUES[1::2]},
    "none known": {"vocabulary": []},
    "hashed": {"hash_buckets": 2**31 - 3},
    "dynamic": {"dynamic": {"capacity": 9}},
    **{
        f"{way} as {style}": {"style": style, **keys}
        for style in ("7", "7.0", "true", "True", "TRUE")
        for way, keys in (("known", {"vocabulary": VALUES[1:]}), ("hashed", {"hash_buckets": 99}))
    },
}
VECTOR = {"type": "vector", "means": [1, 2], "stds": [3, 0]}
FEATURES = {
    "number": {"type": "numeric", **USUAL},
    "n" * 200: {"type": "numeric", "missing": 1, **USUAL, **OUTLIERS},
    "unscaled": {"type": "numeric", "scale": "none", **USUAL},
    "log": {"type": "integer", "scale": "log", "log_statistics": USUAL["statistics"], **OUTLIERS},
    "exact": {"type": "numeric", "dtype": "float64", "missing": 1, **LATE},
    "bucket": {"type": "integer", "boundaries": [-1, 0, 2.5]},
    "one bucket": {"type": "numeric", "boundaries": []},
    "exact bucket": {"type": "numeric", "dtype": "float64", "boundaries": [START, START + 1]},
    "vector": {**VECTOR, "missing": 1, **OUTLIERS},
    "short vector": {"type": "vector", "means": [1], "stds": [3], "scale": "none"},
    "exact vector": {**VECTOR, "means": [START, START], "dtype": "float64"},
    "date": {"type": "date", "parts": ["trend", "month", "day", "weekday", "hour"], **USUAL},
    "image": {"type": "image", "shape": (2, 3, 1)},
    **{name: {"type": "categorical", **keys} for name, keys in IDS.items()},
    **{f"all {name}": {"type": "multi", "max_length": 3, **keys} for name, keys in IDS.items()},
    **{
        f"{tokenizer} {lowercase} {next(iter(keys))}": {
            **{"type": "text", "max_length": 6, "tokenizer": tokenizer, "lowercase": lowercase},
            **keys,
        }
        for tokenizer in (None, "character", "wordpiece")
        for lowercase in (False, True)
        for keys in ({"vocabulary": TOKENS}, {"hash_buckets": 999})[
            : 2 - (tokenizer == "wordpiece")
        ]
    },
}
LABELS = {
    "class": {"type": "class", "vocabulary": VALUES[1:6]},
    "binary": {"type": "binary", "positive": VALUES[1:6]},
    "above": {"type": "binary", "above": 0.1},
    "number": {"type": "number", "dtype": "float64", **LATE},
}


def manifest_of(features, label=None, **keys):
    counts = {"rows_read": 0, "rejected": 0, "filtered": 0, "counters": {}}
    features = {name: FeatureInfo(**info) for name, info in features.items()}
    label = label and LabelInfo(column="y", **label)
    keys |= {"features": features, "label": label, **counts}
    return Manifest(config={}, sources=[], splits={}, **keys)


def record(cells):
    example = tf.train.Example()
    for key, values in cells.items():
        kind = {bytes: "bytes_list", float: "float_list", int: "int64_list"}[type(values[0])]
        getattr(example.features.feature[key], kind).value.extend(values)
    return example.SerializeToString()


def draw(rng, name, info):
    """Returns the cells of one column of a record."""

    def some(options, count):
        return [options[place] for place in rng.integers(len(options), size=count)]

    kind = "numeric" if info["type"] == "number" or "above" in info else info["type"]
    if kind in ("numeric", "vector"):
        numbers = rng.normal(size=len(info.get("means", [0]))) * 3
        if "dtype" not in info:
            return {name: some([*numbers.tolist() * 4, 0.1, -0.0, 3e38], len(numbers))}
        twin = {f"{name}:float64": [(START + numbers).tobytes()]} if rng.random() < 0.8 else {}
        return {name: (START + numbers).tolist(), **twin}
    if kind in ("integer", "date", "windows"):
        most = {"integer": 4, "date": 10**11, "windows": 9}[kind]
        count = rng.integers(1, 9) if kind == "windows" else 1
        return {name: rng.integers(0 if kind == "windows" else -most, most, count).tolist()}
    if kind == "image":
        return {name: [rng.bytes(6)]}
    if kind == "text":
        return {name: ["".join(some([*LETTERS, "a" * 101], rng.integers(14))).encode()]}
    count = rng.integers(1, 6) if kind == "multi" else 1
    return {name: [value.encode() for value in some(VALUES, count)]}


def records_of(columns, count, seed=0):
    """A fifth of the cells are missing, and all of the last record's."""
    rng, records = np.random.default_rng(seed), []
    for _ in range(count - 1):
        cells = [draw(rng, *column) for column in columns.items() if rng.random() < 0.8]
        records.append(record({"other": [1.5]} | {k: v for c in cells for k, v in c.items()}))
    return [*records, b""]


def assert_same(ours, theirs, spec=None, name=""):
    assert isinstance(ours, np.ndarray)
    assert spec is None or ArraySpec(ours.shape[1:], ours.dtype) == spec, name
    if ours.dtype.kind == "f":
        np.testing.assert_allclose(ours, theirs.numpy(), 2e-7, err_msg=name, strict=True)
    else:
        np.testing.assert_array_equal(ours, theirs.numpy(), name, strict=True)


def check(manifest, *batches):
    preprocessor = Preprocessor(manifest)
    decode, spec = decoder(preprocessor), preprocessor.example_spec
    names = spec._replace(features={name: name for name in spec.features}, label="y", weight="")
    for records in batches:
        expected = decode(tf.constant(records, tf.string), tf.ones(len(records)))
        map_batches(assert_same, preprocessor(records), expected, spec, names)


@pytest.mark.parametrize(
    "seed", [0, *(pytest.param(n, marks=pytest.mark.exhaustive) for n in "12")]
)
def test_every_kind_of_feature(seed):
    assert {info["type"] for info in FEATURES.values()} == ENCODERS.keys() - {"windows"}
    manifest = manifest_of(FEATURES, example_weight="w", example_weight_mean=0.3)
    records = records_of(FEATURES | {"w": {"type": "numeric"}}, 300, int(seed))
    check(manifest, records, records[:1], records[-1:], [])


@pytest.mark.parametrize("label", LABELS)
def test_every_kind_of_label(label):
    manifest = manifest_of({"number": FEATURES["number"]}, LABELS[label])
    # Only a served record lacks its label, which is then not encoded.
    rng = np.random.default_rng(0)
    check(manifest, [record(draw(rng, "y", LABELS[label])) for _ in range(99)])


def test_windows_and_their_answers():
    info = {"type": "windows", "hash_buckets": 9, "max_length": 6}
    preprocessor = Preprocessor(manifest := manifest_of({"text": info}))
    (answer,) = preprocessor.columns.keys() - {"text"}
    check(manifest, [*records_of({"text": info}, 50), record({"text": [5], answer: [2, 4]})])


def test_large_images_and_a_batch_that_is_parsed_in_parts(monkeypatch):
    monkeypatch.setattr(preprocess, "_MOST_BYTES", 5000)
    rng = np.random.default_rng(0)
    records = [record({"x": [rng.bytes(900)], "number": [n / 7]}) for n in range(11)]
    features = {"x": {"type": "image", "shape": (30, 30, 1)}, "number": FEATURES["number"]}
    check(manifest_of(features), [b"", *records])


def test_images_that_every_record_has_are_taken_whole():
    rng, image = np.random.default_rng(0), {"type": "image", "shape": (10, 10, 3)}
    # The other entries are as long as an image's, and one is of no column.
    records = [record({key: [rng.bytes(300)] for key in "xyz"} | {"n": [n]}) for n in range(7)]
    records += [record({"y": [bytes(300)], "x": [bytes(300)]})]
    manifest = manifest_of({"x": image, "y": image, "n": FEATURES["bucket"]})
    assert Preprocessor(manifest).parse(records)["y"].pool.dtype == "V300"
    check(manifest, records, records[:1], [*records, record({"x": [rng.bytes(300)]})], [])


@pytest.mark.parametrize("name", ["None True vocabulary", "wordpiece False vocabulary"])
def test_prompts_and_served_lists(name):
    info, rng = FeatureInfo(**FEATURES[name]), np.random.default_rng(0)
    texts = ["".join(rng.choice(list("ab #"), size)) for size in range(40)]
    text = ENCODERS["text"](info)
    for encoder in (PromptEncoder(info, 6), ServedList(text, 9), ServedList(text, 99)):
        expected = encoder(tf.constant(texts), GraphOps([encoder]))
        assert_same(encoder(Texts.of(texts)), expected)


@pytest.mark.parametrize("buckets", [1, 1000, 2**31 - 3])
def test_hashed_ids_are_tensorflows_for_values_of_every_length(buckets):
    rng = np.random.default_rng(0)
    values = [rng.bytes(size) for size in (*range(1, 300), 1 << 16)]
    features = {"x": {"type": "categorical", "hash_buckets": buckets}}
    batch = Preprocessor(manifest_of(features))([record({"x": [value]}) for value in values])
    expected = 2 + tf.strings.to_hash_bucket_fast(values, buckets)
    assert batch.features["x"].tolist() == expected.numpy().tolist()


def test_joined_records_and_floats_that_are_not_packed():
    unpacked = b"\x0a\x0e\x0a\x0c\x0a\x01x\x12\x07\x12\x05\x0d" + np.float32(2.5).tobytes()
    assert tf.train.Example.FromString(unpacked) == tf.train.Example.FromString(
        record({"x": [2.5]})
    )
    joined = record({"x": [1.0], "y": [4]}) + record({"x": [3.0]})
    parsed = RecordParser({"x": Stored(np.float32), "y": Stored(np.int64, default=7)})(
        [unpacked, joined]
    )
    assert (parsed["x"].tolist(), parsed["y"].tolist()) == ([2.5, 3], [7, 4])


def test_thousands_of_columns_in_any_order():
    rng = np.random.default_rng(0)
    matrix = rng.normal(size=(3, 5000)).astype(np.float32)
    records = [record({f"x{n}": [float(row[n])] for n in rng.permutation(5000)}) for row in matrix]
    parsed = RecordParser({f"x{n}": Stored(np.float32) for n in range(5000)})(records)
    np.testing.assert_array_equal(np.stack(list(parsed.values()), axis=1), matrix)


@pytest.mark.parametrize(
    ("stored", "values"),
    [
        (Stored(np.int64), [1.0]),
        (Stored(np.float32), [1.0, 2.0]),
        (Stored(np.float32, (2,)), [1.0]),
        (Stored(BYTES, None), [1]),
    ],
)
def test_a_record_of_another_dataset_is_refused(stored, values):
    with pytest.raises(InputError, match="holds 'x' with another type or length"):
        RecordParser({"w": Stored(BYTES), "x": stored})([record({"x": values})])


def test_a_record_that_is_no_example_is_refused():
    with pytest.raises(InputError, match=r"is not a tf\.train\.Example"):
        RecordParser({"x": Stored(BYTES)})([b"\xff"])
