import json
import os
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from pipeline.config import load_config
from pipeline.errors import InputError
from pipeline.run import prepare
from pipeline.sources import base, images
from pipeline.sources.base import Column
from pipeline.sources.csv import CsvSource
from pipeline.sources.table import SourceTable

KEYS = {
    "source": {"format": "images"},
    "features": {"image": "image"},
    "label": {"column": "label"},
    "split": {"validation": 0, "test": 0},
}


def save(root, levels, size=(3, 2), mode="RGB"):
    """Writes PNG bytes of one grey level under each name."""
    for name, level in levels.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("L", size, level).convert(mode).save(root / name, "PNG")
    return str(root)


def open_table(source, *columns):
    inputs = source.inputs()
    return SourceTable.open(source, inputs, columns), inputs


def rejections(data):
    return [json.loads(line) for line in (data.folder / "rejected/rows.jsonl").open()]


def test_a_folder_as_people_keep_it(tmp_path, prepare_data, monkeypatch):
    monkeypatch.setattr(images, "_PIECE_FILES", 3)
    root = tmp_path / "pets [1]"
    save(root, {"cat/1.JPG": 1, "cat/old/2.png": 2, "007/no suffix": 3, "loose.png": 9})
    save(root, {"cafe\u0301/4.png": 4, os.fsdecode(b"cat/\xe9.png"): 5}, (7, 9), "L")
    save(root, {"__MACOSX/cat/1.JPG": 9, "cat/._1.JPG": 9, ".ipynb_checkpoints/1.png": 9})
    for name in (".DS_Store", "cat/Thumbs.db", "cat/1.txt", "docs/README", "cat/3.heic"):
        (root / name).parent.mkdir(exist_ok=True)
        (root / name).write_text("no image")
    data = prepare_data(str(root), max_rejected=0.5, **KEYS)

    found = {e["image"]: e["label"].decode() for e in data.examples("train")}
    labels = {1: "cat", 2: "cat", 3: "007", 4: "caf\u00e9", 5: "cat"}
    assert found == {bytes([level] * 18): label for level, label in labels.items()}
    assert data.manifest.features["image"].shape == (2, 3, 3)
    assert (data.manifest.rows_read, data.manifest.counters["missing_label"]) == (7, 1)
    assert [(row["line"], row["text"]) for row in rejections(data)] == [(4, "cat/3.heic")]
    assert [file.path for file in data.manifest.sources] == [str(root)]


def test_each_root_can_be_a_client(tmp_path, prepare_data):
    for level, name in enumerate(["train/ann/a", "train/ann/b", "train/bo/a", "test/bo/b"]):
        save(tmp_path, {f"{name}/x.png": level}, (1, 1), "L")
    files = {split: f"{tmp_path}/{split}/*" for split in ("train", "test")}
    data = prepare_data(files, client={"file": True}, **KEYS)

    def levels(split):
        return {id: sorted(e["image"][0] for e in own) for id, own in data.clients(split).items()}

    assert (levels("train"), levels("test")) == ({"ann": [0, 1], "bo": [2]}, {"bo": [3]})


def test_a_rerun_notices_changes(tmp_path, prepare_data):
    root = tmp_path / "root"
    keys = {"output": tmp_path / "out", **KEYS}
    first = prepare_data(save(root, {"a/1.png": 1, "b/2.png": 2}), **keys)
    (root / ".DS_Store").write_text("x")
    assert prepare_data(str(root), **keys).manifest == first.manifest
    with pytest.raises(InputError, match="root has changed"):
        prepare_data(save(root, {"a/1.png": 3}), **keys)
    with pytest.raises(InputError, match="output is inside"):
        prepare_data(str(root), output=root / "a/out", **KEYS)


@pytest.mark.parametrize(
    ("names", "files", "message"),
    [
        (["a/1.png"], ["absent"], "absent does not exist"),
        (["a/1.png"], ["a/*.png"], "is not a folder"),
        (["a/.1.png"], ["a"], "holds no images"),
        (["a/1.png"], ["a"], "no subfolders"),
        (["a/b/1.png"], ["a", "a/b"], "share their images"),
        (["a/train/x/1.png", "a/test/x/1.png"], ["a"], "holds the splits test, train"),
        (["a/zip/x/1.png", "a/zip/y/1.png"], ["a"], r"name .*/a/zip in"),
    ],
)
def test_a_wrong_root(tmp_path, prepare_data, names, files, message):
    save(tmp_path, dict.fromkeys(names, 0))
    with pytest.raises(InputError, match=message):
        prepare_data([f"{tmp_path}/{name}" for name in files], **KEYS)


def test_a_column_of_paths_is_read_in_small_parts(tmp_path, write_table, monkeypatch):
    """Whatever the cuts, each row keeps its number, and each rejected row its line."""
    save(tmp_path, {f"{level}.png": level for level in range(5)})
    (tmp_path / "5.png").write_bytes((tmp_path / "0.png").read_bytes()[:45])
    rng = np.random.default_rng(0)
    levels, is_number = rng.integers(7, size=200), rng.random(200) > 0.1
    path = write_table(
        row=[row if is_number[row] else "x" for row in range(200)],
        photo=[f"{level}.png" for level in levels],
    )
    photo, row = Column("photo", "image", shape=(8, 8, None)), Column("row", "integer")
    monkeypatch.setattr(base, "PIECE_BYTES", 700)
    table, (input,) = open_table(CsvSource(format="csv", files=path), photo, row)

    first, found, lines = 0, {}, []
    for piece in table.cut(input, f"{tmp_path}/scratch/"):
        rows = table.read(piece)
        assert rows.columns[photo].nbytes <= 2 * 700 + 8
        assert (rows.numbers + first).tolist() == rows.columns[row].to_pylist()
        pixels = rows.columns[photo].storage.to_pylist()
        found.update(zip(rows.columns[row].to_pylist(), map(set, pixels), strict=True))
        lines += [each.line for each in rows.rejected]
        assert all(each.text.endswith(f",{levels[each.line - 2]}.png") for each in rows.rejected)
        first += rows.count
    good = is_number & (levels < 5)
    assert found == {row: {levels[row]} for row in np.flatnonzero(good)}
    assert lines == (np.flatnonzero(~good) + 2).tolist()


def test_a_table_with_two_columns_of_paths(tmp_path, write_table, prepare_data):
    root = save(tmp_path / "photos", {"1.png": 1, "2.png": 2})
    path = write_table(left=["1.png", "2.png", "1.png"], right=["2.png", "", "3.png"])
    feature = {"type": "image", "size": 1, "channels": 1, "root": root}
    features = {"left": feature, "right": feature}
    data = prepare_data({"train": path}, features=features, max_rejected=0.5)

    found = {example["left"]: example.get("right") for example in data.examples("train")}
    assert found == {b"\1": b"\2", b"\2": None}
    (rejected,) = rejections(data)
    assert (rejected["line"], rejected["reason"]) == (4, f"right: {root}/3.png does not exist")


def test_paths_from_the_wrong_folder(write_table):
    source = CsvSource(format="csv", files=write_table(photo=["a.png", "b.png"], n=[1, 2]))
    with pytest.raises(InputError, match=r"line 2: photo: .*/a\.png does not exist.* root"):
        open_table(source, Column("photo", "image"))


def test_sign_digits(real_data, tmp_path):
    root = real_data("sign_digits")
    example = Path(__file__).resolve().parents[3] / "examples/sign_digits.yaml"
    changes = [f"data.source.files={json.dumps(str(root))}", "data.split={validation: 0, test: 0}"]
    manifest = prepare(load_config(example, changes), tmp_path)

    assert manifest.splits["train"].examples == 2062
    assert manifest.label.counts == [len(list(root.glob(f"{n}/*.JPG"))) for n in range(10)]
