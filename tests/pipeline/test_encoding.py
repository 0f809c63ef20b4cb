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
        cells = [values[place] for place in rng.integers(len(values), size=rows)]
        name = f"{'é' * rng.integers(75)}{number}"
        columns[name] = pa.array(cells, kind, mask=rng.random(rows) < rng.choice([0, 0.3, 1]))
    return pa.StructArray.from_arrays(list(columns.values()), list(columns))[rng.integers(rows) :]


def as_example(row):
    example = tf.train.Example()
    example.features.SetInParent()
    for name, value in row.items():
        if isinstance(value, float):
            example.features.feature[name].float_list.value.append(value)
        elif isinstance(value, int):
            example.features.feature[name].int64_list.value.append(value)
        elif value is not None:
            raw = value.encode() if isinstance(value, str) else value
            example.features.feature[name].bytes_list.value.append(raw)
    return example


@pytest.mark.parametrize("seed", range(60))
def test_tensorflow_parses_what_was_encoded(seed):
    batch = random_batch(np.random.default_rng(seed))
    payloads = [record[12:-4] for record in encoding.encode(batch).to_pylist()]

    assert list(map(tf.train.Example.FromString, payloads)) == list(map(as_example, batch.tolist()))
    dtypes = {pa.float32(): tf.float32, pa.int64(): tf.int64}
    spec = {f.name: tf.io.VarLenFeature(dtypes.get(f.type, tf.string)) for f in batch.type}
    for name, parsed in tf.io.parse_example(payloads, spec).items():
        column = batch.field(name)
        expected = column.cast(pa.binary()) if column.type == pa.string() else column
        assert parsed.values.numpy().tolist() == expected.drop_null().to_pylist()
        assert parsed.indices[:, 0].numpy().tolist() == np.flatnonzero(column.is_valid()).tolist()


def test_file_equals_that_of_tensorflows_writer(tmp_path, monkeypatch):
    monkeypatch.setattr(encoding, "_BATCH_BYTES", 1)
    numbers = [sign * 2**bits - less for bits in range(63) for sign in (1, -1) for less in range(5)]
    batch = pa.array([{"n": number} for number in numbers])
    with tf.io.TFRecordWriter(str(tmp_path / "theirs")) as writer:
        for row in batch.to_pylist():
            writer.write(as_example(row).SerializeToString())

    assert bytes(encoding.content(encoding.encode(batch))) == (tmp_path / "theirs").read_bytes()


def test_estimate_does_not_depend_on_batches():
    batch = pa.array([{"n": n or None, "text": "é" * n or None} for n in range(20)])
    parts = encoding.estimate_bytes(batch[:7]) + encoding.estimate_bytes(batch[7:])
    assert parts == encoding.estimate_bytes(batch)
