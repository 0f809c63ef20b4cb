import gzip
import random
import struct
import zlib

import numpy as np
import pytest
import tensorflow as tf

from pipeline.errors import InputError
from pipeline.sources.base import Column
from pipeline.sources.tfrecord import frames
from pipeline.sources.tfrecord.examples import Examples

LISTS = {bytes: "bytes_list", float: "float_list", int: "int64_list"}


def example(**features):
    lists = {n: {LISTS[type(v[0])]: {"value": v}} if v else {} for n, v in features.items()}
    return tf.train.Example(features={"feature": lists}).SerializeToString()


@pytest.fixture
def records(tmp_path):
    def write(*payloads):
        with tf.io.TFRecordWriter(str(tmp_path / "written")) as writer:
            for payload in payloads:
                writer.write(payload)
        return (tmp_path / "written").read_bytes()

    return write


def decode(payloads):
    examples = Examples(payloads)
    found = [{} for _ in payloads]
    for name in examples.names:
        for rows, lists in examples.feature(name):
            for row, values in zip(rows, lists.to_pylist(), strict=True):
                found[row] |= {name: values} if values else {}
    return found, examples.faults


def decode_with_protobuf(payload):
    features = tf.train.Example.FromString(payload).features.feature
    kinds = {name: feature.WhichOneof("kind") for name, feature in features.items()}
    lists = {name: list(getattr(features[name], k).value) for name, k in kinds.items() if k}
    return {name: values for name, values in lists.items() if values}


def random_example(rng):
    makers = [
        lambda: rng.randbytes(rng.choice([0, 3, 200])),
        lambda: rng.uniform(-9, 9),
        lambda: rng.randrange(-(2**63), 2**63) >> rng.randrange(64),
    ]
    features = {}
    for name in rng.sample(["a", "b", "é", "c/d", "x" * 200], rng.randrange(6)):
        make = rng.choice(makers)
        features[name] = [make() for _ in range(rng.choice([0, 1, 1, 2, 40]))]
    return example(**features)


@pytest.mark.parametrize("seed", range(5))
def test_random_examples_decode_as_protobuf_decodes_them(seed):
    rng = random.Random(seed)
    # Messages that are joined merge, and a repeated key takes its last value.
    payloads = [b"".join(random_example(rng) for _ in range(rng.randrange(3))) for _ in range(200)]
    assert decode(payloads) == (list(map(decode_with_protobuf, payloads)), {})


def test_numbers_need_not_be_packed():
    def field(number, value):
        return bytes([number << 3 | 2, len(value)]) + value

    floats = field(2, b"\x0d" + struct.pack("<f", 1.5) + b"\x0d" + struct.pack("<f", 2))
    integers = field(3, b"\x08\xac\x02" + field(1, b"\x01\x02"))
    entries = [field(2, floats) + field(1, b"f"), field(1, b"i") + field(2, integers)]
    payload = field(1, b"".join(field(1, entry) for entry in entries))
    assert decode([payload]) == ([decode_with_protobuf(payload)], {})
    assert decode_with_protobuf(payload) == {"f": [1.5, 2], "i": [300, 1, 2]}


def test_a_garbled_record_spoils_no_other():
    rng = random.Random(0)
    payloads = [random_example(rng) for _ in range(1000)]
    for row in range(0, 1000, 2):
        place = rng.randrange(len(payloads[row]))
        payloads[row] = payloads[row][:place] + rng.randbytes(2) + payloads[row][place + 2 :]
    found, faults = decode(payloads)
    assert found[1::2] == list(map(decode_with_protobuf, payloads[1::2]))
    assert {row % 2 for row in faults} == {0}


def test_what_is_no_example_is_blamed_quietly(capfd):
    endless_length, other_message = b"\n" + b"\xff" * 9 + b"\x01", b"\x10\x05"
    with_unknown_group = example(a=[1]) + b"\x13\x08\x01\x14"
    found, faults = decode([endless_length, other_message, with_unknown_group, b"", example()])
    assert (found, list(faults)) == ([{}, {}, {"a": [1]}, {}, {}], [0, 1])
    assert decode([]) == ([], {})
    assert not capfd.readouterr().err


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_features_become_columns(load, make_source, records, pack):
    content = records(
        example(id=[b"007"], n=[-3], x=[0.1], tags=[b"a", b"b"], v=[1.0, 2.0], at=[b"2020-01-01"]),
        example(id=[12], n=[4.0], x=[], tags=[b"c"], v=[3, 4], at=[1_600_000_000]),
    )
    loaded = load("tfrecord", pack(content), "id n:integer x:number tags:texts v:numbers at:time")
    assert loaded.rows == [
        ("007", -3, 0.1, ["a", "b"], [1, 2], 1_577_836_800),
        ("12", 4, None, ["c"], [3, 4], 1_600_000_000),
    ]
    assert loaded.pieces == 2
    source = make_source("tfrecord", pack(content))
    assert source.names(source.inputs()[0]) == ["at", "id", "n", "tags", "v", "x"]


def test_bytes_may_be_an_image(load, records):
    png = tf.io.encode_png(np.full((1, 2, 1), 9, np.uint8)).numpy()
    loaded = load("tfrecord", records(example(image=[png])), [Column("image", "image")])
    assert loaded.rows == [([9, 9],)]


def test_a_bad_record_is_rejected_alone(load, records):
    bad = [example(a=[b"flip"]), b"plain text", example(a=[b"\xff"]), example(a=[1, 2])]
    content = records(example(a=[b"first"]), *bad, example(a=[b"last"]))
    loaded = load("tfrecord", content.replace(b"flip", b"flop"), "a")
    assert (loaded.rows, loaded.numbers) == ([("first",), ("last",)], [0, 5])
    for line, reason in enumerate(["checksum", "tf.train.Example", "UTF-8", "holds lists"], 2):
        assert reason in loaded.reasons[line]


def test_a_file_that_only_starts_like_gzip(load, records):
    content = records(example(a=[b"x" * (0x8B1F - 23)]))
    assert content.startswith(b"\x1f\x8b")
    assert len(load("tfrecord", content, "a").rows) == 1


def test_a_wrong_file_is_explained(load, records, monkeypatch):
    good = records(example(a=[1]))
    for content, message in {
        b"a,b\n1,2\n3,4\n5,6\n": "not a TFRecord file",
        zlib.compress(good): "ZLIB",
        good + good[:-1]: "ends inside record 2",
        good + b"\xff" + good[1:]: "the length of record 2",
        records(b"plain text"): "is not a tf.train.Example",
        records(example(b=[1])): "no column 'a'",
    }.items():
        with pytest.raises(InputError, match=message):
            load("tfrecord", content, "a")
    monkeypatch.setattr(frames, "MAX_RECORD_BYTES", 5)
    with pytest.raises(InputError, match="record 1 is larger than the limit"):
        load("tfrecord", good, "a")
