import gzip
import struct

import numpy as np
import pytest

from pipeline.errors import InputError
from pipeline.sources.idx import IdxSource

KEYS = {"source": {"format": "idx"}, "features": {"image": "image"}, "label": {"column": "label"}}


def idx(array):
    header = struct.pack(f">HBB{array.ndim}I", 0, 8, array.ndim, *array.shape)
    return header + array.astype(np.uint8).tobytes()


@pytest.fixture
def save(tmp_path):
    def write(*contents):
        for number, content in enumerate(contents):
            (tmp_path / f"{number}.idx").write_bytes(content)
        return {"train": f"{tmp_path}/*.idx"}

    return write


@pytest.mark.parametrize(("shape", "stored"), [((3, 2), (3, 2, 1)), ((2, 2, 3), (2, 2, 3))])
def test_each_image_keeps_its_label(save, prepare_data, shape, stored):
    images = np.random.default_rng(0).integers(256, size=(50, *shape), dtype=np.uint8)
    files = save(idx(np.arange(50)), gzip.compress(idx(images)))
    filters = [{"name": "low", "column": "label", "max": 39}]
    data = prepare_data(files, piece_bytes=100, filters=filters, **KEYS)

    assert data.manifest.features["image"].shape == stored
    found = {int(example["label"]): example["image"] for example in data.examples("train")}
    assert found == {number: images[number].tobytes() for number in range(40)}


def flat(levels, *shape):
    return idx(np.multiply.outer(levels, np.ones(shape)))


@pytest.mark.parametrize(
    ("keys", "stored"), [({}, (2, 2, 1)), ({"size": [5, 3], "channels": 3}, (5, 3, 3))]
)
def test_images_come_to_one_shape(save, prepare_data, keys, stored):
    few, many = np.array([10, 20]), np.array([30, 40, 50])
    files = save(flat(few, 1, 4, 3), idx(few), flat(many, 2, 2), idx(many))
    data = prepare_data(files, **KEYS | {"features": {"image": {"type": "image", **keys}}})

    assert data.manifest.features["image"].shape == stored
    found = {int(example["label"]): example["image"] for example in data.examples("train")}
    assert found == {level: bytes([level]) * np.prod(stored) for level in range(10, 60, 10)}


IMAGES, LABELS = idx(np.zeros((4, 2, 2))), idx(np.arange(4))


@pytest.mark.parametrize(
    ("contents", "names"), [([IMAGES], ["image"]), ([LABELS, IMAGES], ["image", "label"])]
)
def test_names(save, contents, names):
    source = IdxSource(format="idx", files=save(*contents))
    assert source.names(source.inputs()[0]) == names


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        ([IMAGES], "has no label file"),
        ([LABELS], "found 0 of images and 1 of labels"),
        ([IMAGES, idx(np.arange(5))], "holds 4 images, but .* holds 5 labels"),
        ([IMAGES[:-1], LABELS], "ends after 3 of the 4 images"),
        ([IMAGES, LABELS + b"\0"], "goes on after the 4 labels"),
        ([b"a,b\n1,2\n"], "not an IDX file"),
        ([idx(np.zeros((4, 2)))], "3 or 4 dimensions"),
        ([struct.pack(">HBB3I", 0, 8, 3, 1, 2**20, 2**20)], "above the limit"),
    ],
)
def test_faulty_files(save, prepare_data, contents, message):
    with pytest.raises(InputError, match=message):
        prepare_data(save(*contents), **KEYS)


def test_mnist_in_label_shards(real_data, prepare_data):
    folder = real_data("mnist")
    files = {"train": f"{folder}/train-*", "test": f"{folder}/t10k-*"}
    data = prepare_data(files, client={"partition": "shards", "count": 100}, **KEYS)

    labels = gzip.decompress((folder / "train-labels-idx1-ubyte.gz").read_bytes())[8:]
    assert data.manifest.label.counts == np.bincount(list(labels)).tolist()
    assert data.manifest.features["image"].shape == (28, 28, 1)
    train = data.clients("train")
    assert list(map(len, train.values())) == [600] * 100
    digits = {client: {e["label"] for e in examples} for client, examples in train.items()}
    assert np.median(list(map(len, digits.values()))) == 2
    test = data.examples("test")
    assert len(test) == 10_000
    assert all(e["label"] in digits[e["client_id"].decode()] for e in test)
