"""What the reader makes of stored values, against NumPy on the source's own columns."""

import numpy as np
import pytest

from pipeline.reader import Reader

ROWS = 120
_rng = np.random.default_rng(0)
COLUMNS = {
    "row": list(range(ROWS)),
    "amount": [None if row % 7 == 0 else x for row, x in enumerate(_rng.normal(50, 9, ROWS))],
    "time": [None if row % 9 == 0 else 1_700_000_000_000 + row for row in range(ROWS)],
    "constant": [0.1] * ROWS,
    "city": _rng.choice(["Köln", "007", "Lima", ""], ROWS, p=[0.5, 0.3, 0.1, 0.1]).tolist(),
    "answer": _rng.choice(["no", "yes", "maybe"], ROWS).tolist(),
    "delay": _rng.choice([-3, 0.1, 0.2, 40], ROWS).tolist(),
}
FEATURES = {
    "row": "integer",
    "amount": "numeric",
    "time": "integer",
    "constant": "numeric",
    "city": {"type": "categorical", "max_size": 2},
}


def read(reader, split):
    """A whole split as one batch, and the source row of each of its examples."""
    (batch,), (raw,) = reader.batches(split), reader.batches(split, raw=True)
    return batch, raw["row"].numpy()


@pytest.fixture(scope="module")
def reader(make_dataset):
    return Reader(make_dataset(COLUMNS, features=FEATURES, split={"test": 0.4}))


@pytest.mark.parametrize("name", ["row", "amount", "time"])
def test_numbers_are_standardized_by_train_and_gaps_are_flagged(reader, name):
    (_, train), (batch, rows) = read(reader, "train"), read(reader, "test")
    values = np.array(COLUMNS[name], float)
    standard = (values[rows] - np.nanmean(values[train])) / np.nanstd(values[train])
    flags = [] if name == "row" else [np.isnan(standard)]
    expected = np.stack([np.nan_to_num(standard), *flags], axis=1)
    np.testing.assert_allclose(batch.features[name], expected, atol=1e-5, strict=False)
    assert batch.features[name].shape == expected.shape


def test_a_constant_becomes_zero(reader):
    assert not read(reader, "test")[0].features["constant"].numpy().any()


def test_categories_are_unknown_missing_or_numbered_by_frequency(reader):
    batch, rows = read(reader, "test")
    ids = {"Lima": 0, "": 1, "Köln": 2, "007": 3}
    assert batch.features["city"].numpy().tolist() == [ids[COLUMNS["city"][row]] for row in rows]


def test_without_a_label_it_is_zero(reader):
    batch, _ = read(reader, "test")
    assert not batch.label.numpy().any() and batch.weight.numpy().all()


@pytest.mark.parametrize(
    ("label", "encode"),
    [
        ({"column": "answer"}, lambda x, _: np.searchsorted(["maybe", "no", "yes"], x)),
        ({"column": "answer", "type": "binary", "positive": ["yes"]}, lambda x, _: x == "yes"),
        ({"column": "delay", "type": "binary", "above": 0.1}, lambda x, _: x > 0.1),
        ({"column": "delay", "type": "number"}, lambda x, train: (x - train.mean()) / train.std()),
    ],
    ids=["class", "positive", "above", "number"],
)
def test_labels(make_dataset, label, encode):
    reader = Reader(make_dataset(COLUMNS, features={"row": "integer"}, label=label))
    (_, train), (batch, rows) = read(reader, "train"), read(reader, "test")
    values = np.array(COLUMNS[label["column"]])
    np.testing.assert_allclose(batch.label, encode(values[rows], values[train]), atol=1e-6)


def test_images_keep_their_pixels(tmp_path):
    from pipeline.run import prepare

    pixels = np.random.default_rng(0).integers(0, 256, (9, 3, 5), np.uint8)
    for name, array in {"images": pixels, "labels": np.arange(9, dtype=np.uint8)}.items():
        header = bytes([0, 0, 8, array.ndim]) + np.array(array.shape, ">u4").tobytes()
        (tmp_path / name).write_bytes(header + array.tobytes())
    files = {"train": [str(tmp_path / "images"), str(tmp_path / "labels")]}
    data = {"features": {"image": "image"}, "label": {"column": "label"}}
    prepare({"data": {"source": {"format": "idx", "files": files}, **data}}, tmp_path / "data")
    (batch,) = Reader(tmp_path / "data").batches()
    np.testing.assert_array_equal(batch.features["image"], pixels[batch.label, ..., None])
