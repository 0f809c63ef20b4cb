import numpy as np
import pyarrow as pa
import pytest
import tensorflow as tf

from pipeline.job import encoding

# Lengths around 2**7 and 2**14, where the length of a length changes.
_LONG = [*range(100, 136), *range(16_350, 16_391)]
_VALUES = {
    pa.float32(): [0.0, -0.0, 0.1, -2.5, 1e-45, 3.4e38, float("inf")],
    pa.int64(): [0, 1, -1, 127, 128, 2**35, 2**63 - 1, -(2**63)],
    pa.string(): ["", "\0", "Köln", "東京"] * 10 + ["x" * size for size in _LONG],
    pa.binary(3): [b"abc", b"\0\0\0", b"\xff\x80\n"],
}


def random_batch(rng):
    """A slice of a few columns of any types, with long and short names and some nulls."""
    rows, columns = rng.integers(1, 30), {}
    for number in range(rng.integers(1, 5)):
        kind, values = list(_VALUES.items())[rng.integers(len(_VALUES))]
        shape = rng.choice(["single", "single", "list", "fixed"])
        counts = rng.choice([0, 1, 2, 40], rows) if shape == "list" else np.full(rows, 3)
        cells = [[values[place] for place in rng.integers(len(values), size=n)] for n in counts]
        if shape == "single":
            cells = [items[0] for items in cells]
        else:
            kind = pa.list_(kind, 3 if shape == "fixed" else -1)
        name = f"{'é' * rng.integers(75)}{number}"
        columns[name] = pa.array(cells, kind, mask=rng.random(rows) < rng.choice([0, 0.3, 1]))
    return pa.StructArray.from_arrays(list(columns.values()), list(columns))[rng.integers(rows) :]


def items_of(cell):
    return cell if isinstance(cell, list) else [] if cell is None else [cell]


def as_example(row):
    example = tf.train.Example()
    example.features.SetInParent()
    for name, value in ((name, item) for name, cell in row.items() for item in items_of(cell)):
        if isinstance(value, float):
            example.features.feature[name].float_list.value.append(value)
        elif isinstance(value, int):
            example.features.feature[name].int64_list.value.append(value)
        else:
            raw = value.encode() if isinstance(value, str) else value
            example.features.feature[name].bytes_list.value.append(raw)
    return example


@pytest.mark.parametrize("seed", range(100))
def test_tensorflow_parses_what_was_encoded(seed):
    batch = random_batch(np.random.default_rng(seed))
    payloads = [
        record[12:-4] for record in pa.concat_arrays(list(encoding.encode(batch))).to_pylist()
    ]

    assert list(map(tf.train.Example.FromString, payloads)) == list(map(as_example, batch.tolist()))
    dtypes = {pa.float32(): tf.float32, pa.int64(): tf.int64}
    types = {field.name: getattr(field.type, "value_type", field.type) for field in batch.type}
    spec = {name: tf.io.RaggedFeature(dtypes.get(t, tf.string)) for name, t in types.items()}
    for name, parsed in tf.io.parse_example(payloads, spec).items():
        expected = list(map(items_of, batch.field(name).to_pylist()))
        if types[name] == pa.string():
            expected = [list(map(str.encode, items)) for items in expected]
        assert parsed.to_list() == expected


def test_file_equals_that_of_tensorflows_writer(tmp_path, monkeypatch):
    monkeypatch.setattr(encoding, "_BATCH_BYTES", 1)
    numbers = [sign * 2**bits - less for bits in range(63) for sign in (1, -1) for less in range(5)]
    batch = pa.array([{"n": number} for number in numbers])
    with tf.io.TFRecordWriter(str(tmp_path / "theirs")) as writer:
        for row in batch.to_pylist():
            writer.write(as_example(row).SerializeToString())

    assert (
        b"".join(map(encoding.content, encoding.encode(batch)))
        == (tmp_path / "theirs").read_bytes()
    )


def test_estimate_does_not_depend_on_batches():
    rows = [{"n": n, "text": "é" * n, "tags": ["ab"] * n, "ids": [n] * n} for n in range(20)]
    batch = pa.array([{name: value or None for name, value in row.items()} for row in rows])
    parts = encoding.estimate_bytes(batch[:7]) + encoding.estimate_bytes(batch[7:])
    assert parts == encoding.estimate_bytes(batch)
