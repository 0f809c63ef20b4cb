import gzip
import json
import re
import struct

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import tensorflow as tf
from PIL import Image

from launch.cli import dispatch
from models.heads import Head
from pipeline.errors import InputError
from pipeline.sources import base
from pipeline.sources.tfds import builders
from pipeline.storage.spreadsheet import as_text
from training.serving import predict


@pytest.fixture
def predicted(tmp_path, read_csv):
    def call(run, input, *overrides):
        rows, _ = predict(run.run, input, tmp_path / "out.csv", overrides=overrides)
        found = read_csv(tmp_path / "out.csv")
        assert len(found) == rows
        return found

    return call


@pytest.fixture(scope="module")
def expected(mixed, tmp_path_factory, read_csv):
    output = tmp_path_factory.mktemp("expected") / "out.csv"
    flags = [f"--run={mixed.run}", f"--input={mixed.test}", f"--output={output}"]
    assert dispatch(["predict", *flags]) == 0
    return read_csv(output)


def assert_same(found, expected):
    assert [row["prediction"] for row in found] == [row["prediction"] for row in expected]
    a, b = ([float(row["probability"]) for row in rows] for rows in (found, expected))
    assert a == pytest.approx(b, abs=1e-6)


def test_the_raw_test_file_gives_the_runs_own_accuracy(mixed, expected):
    assert {row["prediction"] for row in expected} == {"-1", "'=1+1", "007"}
    pairs = zip(expected, mixed.rows, strict=True)
    right = [found["prediction"].lstrip("'") == row["y"] for found, row in pairs]
    assert np.mean(right) == pytest.approx(mixed.result["test"]["accuracy"])


def test_rows_keep_their_order_across_pieces_and_unreadable_ones(
    mixed, expected, predicted, write_csv, monkeypatch
):
    monkeypatch.setattr(base, "PIECE_BYTES", 1000)
    rows = [{name: row[name] for name in reversed(row) if name != "y"} for row in mixed.rows]
    rows[0]["Count"], rows[40]["photo"], rows[69]["point"] = "x;=2", "absent.png", "1 2 3"
    plain = write_csv(mixed.test.with_name("unlabelled.csv"), rows, delimiter="\t")
    packed = plain.with_suffix(".gz")
    packed.write_bytes(gzip.compress(plain.read_bytes()))
    found = predicted(mixed, packed)
    bad = {place: row for place, row in enumerate(found) if row["reason"]}
    assert list(bad) == [0, 40, 69]
    assert {name: cell for name, cell in bad[0].items() if cell} == {
        "reason": "line 2: Count: 'x;'=2' is not a number",
        "line": "2",
    }
    assert bad[40]["reason"].startswith("line 42: photo: ")
    assert_same(
        *([row for n, row in enumerate(side) if n not in bad] for side in (found, expected))
    )


def test_one_row_is_read_as_train_was_though_alone_it_is_ambiguous(
    mixed, expected, predicted, write_csv
):
    place = next(n for n, row in enumerate(mixed.rows) if row["day"][:4:3] == "01")
    path = write_csv(mixed.test.with_name("one.csv"), [mixed.rows[place]])
    assert_same(predicted(mixed, path), [expected[place]])


@pytest.mark.parametrize("format", ["jsonl", "parquet"])
def test_another_format(mixed, expected, predicted, format, caplog):
    path = mixed.test.with_suffix(f".{format}")
    rows = [{name: str(cell) for name, cell in row.items()} for row in mixed.rows]
    if format == "jsonl":
        path.write_text("\n".join(map(json.dumps, rows)))
    else:
        pq.write_table(pa.Table.from_pylist(rows), path)
    assert_same(predicted(mixed, path), expected)
    unseen = sum(row["class"] == " new" for row in rows)
    assert re.search(rf"{unseen} of \d+ in 'class', such as 'new'", caplog.text)


@pytest.mark.parametrize(
    ("flags", "named"),
    [
        ("--input=absent.csv", "--input: "),
        ("--input=short.csv", "there is no column 'size (m²)'"),
        ("--set=data.features.note.lowercase=false", "the run has settled this"),
        ("--set=data.source.delimter=x", "Did you mean 'delimiter'?"),
        ("--output=.", "not a plain file"),
        ("--output={test}", "would be lost"),
        ("--run=.", "is not a run"),
        ("--new_client", "no personal variables"),
    ],
)
def test_a_fault_leaves_the_output_alone(mixed, tmp_path, monkeypatch, capsys, flags, named):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "short.csv").write_text("note,tags\nhello,a\n")
    (tmp_path / "out.csv").write_text("mine")
    usual = [f"--run={mixed.run}", f"--input={mixed.test}", "--output=out.csv"]
    assert dispatch(["predict", *usual, flags.format(test=mixed.test)]) == 2
    assert named in capsys.readouterr().err
    assert (tmp_path / "out.csv").read_text() == "mine" and len(list(tmp_path.iterdir())) == 2


def test_text_is_never_a_formula_and_a_number_stays_as_spelt():
    for cell in ("-1", "+1", "-0.50", "-1e-3", "-", "++", "-5%", "<=50K", "a=b", "e-mail", ""):
        assert as_text(cell) == cell
    for cell in ("=A1", "+A1", "-1+2", "-2+cmd|' /C x'!A0", "@SUM(1)", " =1", "\uff1d1", "-1\n"):
        assert as_text(cell) == f"'{cell}"
    assert as_text('a;=1\tb\t"+c') == "a;'=1\tb\t'\"+c"


def test_a_column_that_a_head_names_is_no_formula_either(mixed, predicted, monkeypatch):
    monkeypatch.setattr(Head, "decode", lambda _, outputs: {"=own": -np.ones(len(outputs))})
    assert predicted(mixed, mixed.test)[0]["'=own"] == "-1.0"


TRANSFORM = """
import pyarrow.compute as pc

def clean(batch):
    assert batch["rank"].type == "double"  # As its filter reads it.
    batch = batch.append_column("twice", pc.multiply(batch["x"].cast("float64"), 2))
    return batch.filter(pc.not_equal(batch["x"], "13"))
"""


def test_joins_a_transform_and_a_history(fit, tmp_path, predicted, write_csv):
    def table(name, rows):
        return {"format": "csv", "files": str(write_csv(tmp_path / name, rows))}

    rows = [
        {"id": n, "user": n // 6, "at": 10**9 + n, "x": n % 11, "item": f"i{n * n % 5}", "rank": 1}
        | {"weight": 1 + n % 2}
        for n in range(90)
    ]
    items = table("items.csv", [{"item": f"i{n}", "price": n} for n in range(5)])
    labels = table("labels.csv", [{"id": n, "y": 100 + n % 11} for n in range(90)])
    (tmp_path / "clean.py").write_text(TRANSFORM)
    files = {
        "train": table("a.csv", rows[:60])["files"],
        "test": table("b.csv", rows[60:])["files"],
    }
    data = {
        "source": {"format": "csv", "files": files},
        "join": {
            "items": {"source": items, "column": "item", "unmatched": "drop"},
            "labels": {"source": labels, "column": "id", "unmatched": "drop"},
        },
        "transform": {"name": f"{tmp_path}/clean.py:clean", "columns": ["x", "rank"]},
        "features": {"twice": "numeric", "price": "numeric"},
        "history": {"earlier": {"column": "item", "length": 2, "time": "at"}},
        "filters": [{"name": "ranked", "column": "rank", "min": 1}],
        "label": {"column": "y", "type": "number"},
        "client": {"column": "user"},
        "example_weight": "weight",
    }
    run = fit(data, optimizer={"name": "sgd", "learning_rate": 0.1})
    with pytest.raises(InputError, match="a column 'earlier' with its client's earlier values"):
        predicted(run, files["test"])

    # No id, client, time or weight; whole histories; and a rank that the filter would have dropped.
    new = [
        {"x": row["x"], "item": row["item"], "rank": 0}
        | {"earlier": "|".join(before["item"] for before in rows[n - n % 6 : n])}
        for n, row in enumerate(rows[60:], 60)
    ]
    new[:0] = [new[0] | {"x": 13}, new[0] | {"item": "i9"}]
    dropped, unmatched, *found = predicted(run, write_csv(tmp_path / "new.csv", new))
    assert "data.transform" in dropped["reason"] and "data.join.items" in unmatched["reason"]
    assert dropped["prediction"] == unmatched["prediction"] == ""
    errors = [float(row["prediction"]) - 100 - n % 11 for n, row in enumerate(found, 60)]
    assert np.sqrt(np.mean(np.square(errors))) == pytest.approx(run.result["test"]["rmse"], 1e-4)


def test_images_in_a_folder_or_in_idx_need_no_labels(fit, tmp_path, predicted):
    def save(name, shade):
        (tmp_path / name).parent.mkdir(exist_ok=True, parents=True)
        Image.new("L", (2 + shade % 2, 2), shade).save(tmp_path / name)

    for n in range(8):
        save(f"train/dark/{n}.png", 2 * n)
        save(f"train/light/{n}.png", 254 - 2 * n)
    source = {"format": "images", "files": {"train": str(tmp_path / "train")}}
    data = {"source": source, "features": {"image": "image"}, "label": {"column": "label"}}
    run = fit(data, optimizer={"name": "sgd", "learning_rate": 1})
    save("new/a.png", 255)  # Wider than train's.
    save("new/c.png", 1)
    (tmp_path / "new/b.png").write_text("torn")
    found = [(row["file"][-5:], row["prediction"]) for row in predicted(run, tmp_path / "new")]
    assert found == [("a.png", "light"), ("b.png", ""), ("c.png", "dark")]

    (tmp_path / "idx").write_bytes(struct.pack(">4I", 0x803, 2, 2, 2) + bytes([0] * 4 + [255] * 4))
    found = predicted(run, tmp_path / "idx", "data.source.format=idx")
    assert [row["prediction"] for row in found] == ["dark", "light"]


def test_text_from_documents_leaf_tfrecords_and_tfds(fit, tmp_path, predicted):
    texts, labels = ["good film", "bad film", "so good"], ["up", "down", "up"]
    for n, (text, label) in enumerate(zip(texts, labels, strict=True)):
        for folder in (tmp_path / "train" / label, tmp_path / "new"):
            folder.mkdir(parents=True, exist_ok=True)
            (folder / f"{n}.txt").write_text(text)
    source = {"format": "text", "unit": "document", "files": {"train": str(tmp_path / "train")}}
    data = {"source": source, "features": {"text": "text"}, "label": {"column": "folder"}}
    run = fit(data, optimizer={"name": "sgd", "learning_rate": 1})
    (tmp_path / "new/3.txt").touch()
    found = [(row["file"][-5:], row["prediction"]) for row in predicted(run, tmp_path / "new")]
    assert found[:3] == [(f"{n}.txt", label) for n, label in enumerate(labels)]
    assert found[3][0] == "3.txt"

    (tmp_path / "leaf").write_text(json.dumps({"user_data": {"ann": {"text": texts}}}))
    (tmp_path / "tfds").mkdir()
    shard = tmp_path / "tfds/reviews-test.tfrecord-00000-of-00001"
    with tf.io.TFRecordWriter(str(shard)) as file:
        for text in texts:
            feature = {"text": {"bytes_list": {"value": [text.encode()]}}}
            file.write(tf.train.Example(features={"feature": feature}).SerializeToString())
    tfds = builders.library()
    tfds.folder_dataset.write_metadata(
        data_dir=shard.parent,
        features=tfds.features.FeaturesDict({"text": tfds.features.Text()}),
        split_infos=[tfds.core.SplitInfo("test", [3], 0)],
        version="1.0.0",
        check_data=False,
    )
    for format, path in {
        "leaf": tmp_path / "leaf",
        "tfrecord": shard,
        "tfds": shard.parent,
    }.items():
        found = predicted(run, path, f"data.source.format={format}")
        assert [row["prediction"] for row in found] == labels
