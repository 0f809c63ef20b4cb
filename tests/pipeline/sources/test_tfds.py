import gzip
import hashlib
import json
import shutil
import socket
import zipfile

import numpy as np
import pytest

from pipeline import schema
from pipeline.errors import InputError
from pipeline.run import prepare
from pipeline.sources import base
from pipeline.sources.base import Column
from pipeline.sources.table import SourceTable
from pipeline.sources.tfds import TfdsSource, builders

BUILDER = """
import json
import pathlib

import numpy as np
import tensorflow_datasets as tfds

F = tfds.features


class Builder(tfds.core.GeneratorBasedBuilder):
    VERSION = tfds.core.Version("1.0.0")
    BUILDER_CONFIGS = [tfds.core.BuilderConfig(name=name) for name in ("first", "second")]

    def _info(self):
        features = {
            "row": np.int64,
            "image": F.Image(shape=(None, 3, 1)),
            "label": F.ClassLabel(names=["cat", "dog"]),
            "owner": {"name": F.Text(), "id": np.uint64, "adult": np.bool_},
            "toys": F.Sequence({"kind": F.ClassLabel(names=["ball", "rope"])}),
            "words": F.Sequence(F.Sequence(F.Text())),
            "weights": F.Tensor(shape=(2,), dtype=np.float64, encoding="zlib"),
            "mask": F.Tensor(shape=(None, 3), dtype=np.uint8),
        }
        return tfds.core.DatasetInfo(builder=self, features=F.FeaturesDict(features))

    def _split_generators(self, dl_manager):
        path = dl_manager.download(str(pathlib.Path(__file__).with_name("rows.json")))
        splits = json.loads(path.read_text())
        return {split: self._generate_examples(rows) for split, rows in splits.items()}

    def _generate_examples(self, rows):
        for row in rows:
            pixels = np.arange(row, row + 6, dtype=np.uint8).reshape(2, 3)
            yield row, {
                "row": row,
                "image": pixels[..., None],
                "label": -1 if row == 69 else row % 2,
                "owner": {"name": f"Zo\\u00eb {row % 3}", "id": 2**63 + row, "adult": row > 9},
                "toys": {"kind": [1, 0][: row % 3]},
                "words": [["a", "b"], [], [str(row)]],
                "weights": np.array([row / 4, -1]),
                "mask": pixels,
            }
"""
ROWS = {"train": list(range(50)), "val": list(range(50, 60)), "test": list(range(60, 70))}


@pytest.fixture(autouse=True)
def no_network(monkeypatch, loopback_only):
    builders.library()  # Switches off TFDS's lookups in Cloud Storage.
    monkeypatch.setattr(socket.socket, "connect", lambda *_: pytest.fail("a connection was made"))


def write_builder(folder):
    """Returns the keys of a source whose builder "downloads" the file beside it."""
    rows = json.dumps(ROWS).encode()
    (folder / "rows.json").write_bytes(rows)
    checksum = (folder / "rows.json", len(rows), hashlib.sha256(rows).hexdigest(), "rows.json")
    (folder / "checksums.tsv").write_text("\t".join(map(str, checksum)) + "\n")
    (folder / "pets_dataset_builder.py").write_text(BUILDER)
    return {"name": f"{folder}/pets_dataset_builder.py:Builder", "data_dir": f"{folder}/tfds"}


def source(**keys):
    return schema.validate(TfdsSource, {"format": "tfds", **keys}, "data.source")


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    """The dataset in three shards a split, prepared by TFDS alone."""
    keys = write_builder(tmp_path_factory.mktemp("builder"))
    return prepared(keys, "tfrecord")


def prepared(keys, format):
    builder = builders.from_name(keys["name"], keys["data_dir"])
    config = builders.library().download.DownloadConfig(num_shards=3, try_download_gcs=False)
    builder.download_and_prepare(download_config=config, file_format=format)
    return builder.data_dir


def read(source, columns, scratch):
    """Each split's rows, in order, and the number of pieces."""
    inputs = source.inputs()
    table, found, pieces = SourceTable.open(source, inputs, columns), {}, 0
    for input in inputs:
        for piece in table.cut(input, f"{scratch}/{input.rank}-"):
            rows, pieces = table.read(piece), pieces + 1
            assert not rows.rejected
            values = (rows.columns[column].to_pylist() for column in columns)
            found.setdefault(input.split, []).extend(zip(*values, strict=True))
    return found, pieces


def test_a_builder_of_ones_own(tmp_path, capsys):
    keys = write_builder(tmp_path)
    keys["name"] += "/second"
    config = {
        "source": {"format": "tfds", **keys},
        "features": {"row": "integer", "image": "image"},
        "label": {"column": "label"},
        "client": {"column": "owner.name"},
    }
    manifest = prepare({"data": config}, tmp_path / "out")
    assert not capsys.readouterr().out
    counts = {name: (split.examples, split.clients) for name, split in manifest.splits.items()}
    assert counts == {"train": (50, 3), "validation": (10, 3), "test": (9, 3)}
    assert manifest.counters["missing_label"] == 1
    assert manifest.label.vocabulary == ["cat", "dog"]
    assert manifest.features["image"].shape == (2, 3, 1)

    assert prepare({"data": config}, tmp_path / "out") == manifest
    (tmp_path / "tfds/pets/second/1.0.0/label.labels.txt").write_text("dog\ncat\n")
    with pytest.raises(InputError, match=r"labels\.txt has changed"):
        prepare({"data": config}, tmp_path / "out")


def test_a_builder_runs_with_its_own_neighbours(tmp_path):
    for version in ("1.0.0", "2.0.0"):
        (folder := tmp_path / version).mkdir()
        keys = write_builder(folder)
        (folder / "release.py").write_text(f"NUMBER = '{version}'")
        code = "import release\n" + BUILDER.replace('"1.0.0"', "release.NUMBER")
        (folder / "pets_dataset_builder.py").write_text(code)
        builder = builders.from_name(keys["name"], keys["data_dir"])
        assert builder.info.full_name == f"pets/first/{version}"
        assert list(builder.url_infos) == [str(folder / "rows.json")]


def expect_file(monkeypatch, builder, url, file):
    """Has a builder of the catalogue expect `file` at `url`."""
    info = builders.library().download.checksums.compute_url_info(file)
    monkeypatch.setitem(builder.url_infos, url, info)


def test_a_builder_of_the_catalogue_downloads_and_checks(tmp_path, monkeypatch):
    from tensorflow_datasets.structured import iris

    flowers = [([n, 1.0, 2.0, 0.5], ["Iris-setosa", "Iris-virginica"][n % 2]) for n in range(6)]
    with zipfile.ZipFile(copy := tmp_path / "iris.zip", "w") as archive:
        lines = (",".join(map(str, [*sizes, kind])) for sizes, kind in flowers)
        archive.writestr("iris.data", "\n".join(lines))
    keys = {"name": "iris", "download": True, "data_dir": f"{tmp_path}/tfds"}
    with pytest.raises(InputError, match=r"iris\.zip.* has wrong checksum"):  # The published one.
        source(**keys, manual_dir=str(tmp_path)).inputs()

    monkeypatch.setattr(iris, "IRIS_URL", str(copy))
    expect_file(monkeypatch, iris.Iris, str(copy), copy)
    columns = [Column("features", "numbers"), Column("label", "text")]
    assert sorted(read(source(**keys), columns, tmp_path)[0]["train"]) == flowers


def test_mnist_of_the_catalogue_from_its_files(real_data, tmp_path, monkeypatch):
    from tensorflow_datasets.image_classification import mnist

    folder, count = real_data("mnist"), 50
    monkeypatch.setattr(mnist, "_TRAIN_EXAMPLES", count)
    monkeypatch.setattr(mnist, "_TEST_EXAMPLES", count)
    # Copies of this file are often compressed anew. The other three must be as published.
    name = "train-images-idx3-ubyte.gz"
    expect_file(monkeypatch, mnist.MNIST, mnist.MNIST.URL + name, folder / name)
    keys = {"name": "mnist", "download": True, "data_dir": f"{tmp_path}/tfds"}
    columns = [Column("image", "image"), Column("label", "integer")]
    found, _ = read(source(**keys, manual_dir=str(folder)), columns, tmp_path)

    for split, stem in (("train", "train"), ("test", "t10k")):
        with gzip.open(folder / f"{stem}-images-idx3-ubyte.gz") as file:
            images = np.frombuffer(file.read(16 + 784 * count)[16:], np.uint8).reshape(count, -1)
        labels = gzip.decompress((folder / f"{stem}-labels-idx1-ubyte.gz").read_bytes())[8:]
        assert sorted(found[split]) == sorted(zip(images.tolist(), labels, strict=False))


def test_checksums_are_honoured(tmp_path):
    keys = write_builder(tmp_path)
    (tmp_path / "rows.json").write_text(json.dumps(ROWS).replace("49", "94"))
    with pytest.raises(InputError, match=r"rows\.json.* has wrong checksum"):
        source(**keys).inputs()


def test_every_kind_of_feature(directory, tmp_path):
    expected = {
        Column("row", "integer"): lambda row: row,
        Column("label", "text"): lambda row: ["cat", "dog"][row % 2],
        Column("label", "integer"): lambda row: row % 2,
        Column("owner.name", "text"): lambda row: f"Zo\u00eb {row % 3}",
        Column("owner.id", "text"): lambda row: str(2**63 + row),
        Column("owner.adult", "number"): lambda row: float(row > 9),
        Column("words", "texts"): lambda row: ["a", "b", str(row)],
        Column("weights", "numbers"): lambda row: [row / 4, -1],
        Column("image", "image"): lambda row: list(range(row, row + 6)),
        Column("mask", "image"): lambda row: list(range(row, row + 6)),
    }
    toys = Column("toys.kind", "texts")
    pets = source(directory=directory)
    found, _ = read(pets, [*expected, toys], tmp_path)

    assert sorted(row[0] for row in found["train"]) == ROWS["train"]
    for *values, kinds in found["train"]:
        assert values == [make(values[0]) for make in expected.values()]
        assert (kinds or []) == ["rope", "ball"][: values[0] % 3]
    assert set(pets.names(pets.inputs()[0])) == {column.name for column in (*expected, toys)}


@pytest.mark.parametrize("format", ["tfrecord", "array_record", "parquet"])
def test_slices_hold_what_tfds_gives(directory, tmp_path, monkeypatch, format):
    splits = {"train": "train[:70%]+val", "validation": "train[70%:]", "test": "test[2:5]"}
    other = directory if format == "tfrecord" else prepared(write_builder(tmp_path), format)
    monkeypatch.setattr(base, "PIECE_BYTES", 2000)
    found, pieces = read(
        source(directory=other, splits=splits), [Column("row", "integer")], tmp_path
    )

    builder = builders.from_directory(directory)
    for split, theirs in splits.items():
        examples = builder.as_dataset(theirs).as_numpy_iterator()
        assert sorted(np.ravel(found[split])) == sorted(example["row"] for example in examples)
    assert format == "parquet" or pieces > len(source(directory=other, splits=splits).inputs())


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: data[:-5], "is corrupt"),
        (lambda data: data[:40] + b"x" + data[41:], "offset 0 is corrupt"),
        (lambda data: b"", r"holds 0 records, and should hold 1\d"),
    ],
)
def test_a_damaged_shard(directory, tmp_path, damage, message):
    shutil.copytree(directory, tmp_path / "copy/1.0.0")
    shard = min(tmp_path.glob("copy/*/*train*"))
    shard.write_bytes(damage(shard.read_bytes()))
    with pytest.raises(InputError, match=message):
        read(source(directory=f"{tmp_path}/copy"), [Column("row", "integer")], tmp_path)


@pytest.mark.parametrize(
    ("keys", "column", "message"),
    [
        ({"splits": {"train": "trian"}}, "row", "splits.train: 'trian' is not a split.* val"),
        ({"splits": {"train": "train", "test": "train[:5]"}}, "row", "take the same examples"),
        ({"splits": {"test": "test"}}, "row", "splits.train: this key is required"),
        ({"name": "mnist"}, "row", "either the name"),
        ({"download": True}, "row", "goes with name"),
        ({}, "owner", "no column 'owner'.* 'owner.id'"),
        ({}, "image", "can only be a feature of type image"),
    ],
)
def test_faulty_keys(directory, tmp_path, keys, column, message):
    with pytest.raises(InputError, match=message):
        read(source(directory=directory, **keys), [Column(column, "text")], tmp_path)


def test_nothing_is_fetched_unasked(tmp_path):
    with pytest.raises(InputError, match=r"'mnist' is not prepared .* data\.source\.download"):
        source(name="mnist", data_dir=str(tmp_path)).inputs()
    with pytest.raises(InputError, match="Did you mean 'mnist'"):
        source(name="mnistt", data_dir=str(tmp_path)).inputs()
    with pytest.raises(InputError, match="tfds build"):
        source(name="huggingface:squad")
    with pytest.raises(InputError, match=r"has no dataset_info\.json"):
        source(directory=str(tmp_path)).inputs()
