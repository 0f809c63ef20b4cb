"""Tables in folders, archives and workbooks."""

import datetime
import gzip
import io
import zipfile

import openpyxl
import pyarrow as pa
import pyarrow.dataset
import pytest
from PIL import Image

from launch.init import guess_config
from pipeline.errors import InputError
from pipeline.run import prepare

PARTS = {"csv": ("x\n1\n2\n", "x\n"), "jsonl": ('{"x": 1}\n{"x": 2}\n', "\n")}


def write(root, files):
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return root


def pack(path, files):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return path


@pytest.mark.parametrize("format", PARTS)
@pytest.mark.parametrize("pattern", ["t", "t/**/part-*", "t.zip"])
def test_a_table_as_spark_writes_it(load, tmp_path, format, pattern):
    rows, empty = PARTS[format]
    files = {
        "user=a%2Fb/part-0": rows,
        "user=a%2Fb/.part-0.crc": b"crc\0",
        "user=a%2Fb/part-1": b"",
        "user=__HIVE_DEFAULT_PARTITION__/part-0.gz": gzip.compress(rows.encode()),
        "user=c/part-0.gz": gzip.compress(empty.encode()),
        "_temporary/0/user=c/part-0": rows,
        "_SUCCESS": b"",
        "user=c_$folder$": b"",
    }
    write(tmp_path / "t", files)
    pack(tmp_path / "t.zip", files | {"README.txt": "About", "__MACOSX/._x": "x"})
    found = load(format, tmp_path / pattern, "user x:integer").rows
    assert found == [(None, 1), (None, 2), ("a/b", 1), ("a/b", 2)]


def test_a_parquet_folder_has_the_rows_that_arrow_finds(load, tmp_path):
    table = pa.table({"user": list("abab"), "x": range(4)})
    for folder in ("t", "t/_temporary/0"):
        keys = {"partitioning": ["user"], "partitioning_flavor": "hive", "format": "parquet"}
        pyarrow.dataset.write_dataset(table, tmp_path / folder, **keys)
    theirs = pyarrow.dataset.dataset(tmp_path / "t", partitioning="hive").to_table().to_pylist()
    for pattern in ("t", "t/**/*.parquet"):
        ours = load("parquet", tmp_path / pattern, "user x:integer").rows
        assert ours == [(row["user"], row["x"]) for row in theirs]


def test_a_users_file_may_start_with_an_underscore(load, tmp_path):
    write(tmp_path, {"in/_ann.csv": "x\n1\n", "in/bo.csv": "x\n2\n", "in/~$bo.xlsx": "lock"})
    assert load("csv", tmp_path / "in/*", "x").rows == [("1",), ("2",)]


def test_an_archive_gives_its_splits_and_a_rerun_notices_a_change(tmp_path):
    files = {"d/train.csv": "x,y\n" + "1,a\n2,b\n" * 20, "d/test.csv": "x,y\n3,a\n"}
    config = guess_config(pack(tmp_path / "d.zip", files), label="y").config
    assert prepare(config, tmp_path / "data").splits["test"].examples == 1
    pack(tmp_path / "d.zip", files | {"d/test.csv": "x,y\n4,a\n"})
    with pytest.raises(InputError, match=r"d\.zip/d/test\.csv has changed"):
        prepare(config, tmp_path / "data")


def test_an_archive_of_images_by_class(tmp_path):
    files = {}
    for shade in range(24):
        Image.new("L", (2, 2), shade).save(file := io.BytesIO(), "png")
        files[f"pets/{'ab'[shade % 2]}/{shade}.png"] = file.getvalue()
    manifest = prepare(guess_config(pack(tmp_path / "p.zip", files)).config, tmp_path / "data")
    assert (manifest.rows_read, manifest.rejected, manifest.label.vocabulary) == (24, 0, ["a", "b"])


@pytest.mark.parametrize("damage", [slice(60, 70), slice(-30, None)])
def test_a_damaged_archive_is_named(load, tmp_path, damage):
    rows = "x\n" + "".join(f"{n}\n" for n in range(999))
    content = bytearray(pack(tmp_path / "d.zip", {"a.csv": rows}).read_bytes())
    content[damage] = bytes(10)
    (tmp_path / "d.zip").write_bytes(content)
    with pytest.raises(InputError, match=r"d\.zip.* is damaged"):
        load("csv", tmp_path / "d.zip", "x")


@pytest.fixture
def book():
    book = openpyxl.Workbook()
    for row in [
        ["Sales, 2024"],
        [],
        ["shop", "zip", "note", "share", "day", "open"],
        ["Köln", "00501", 'say "hi",\nthen go', 1.234, datetime.date(2024, 1, 2), True],
        [None, 10001, "NA", "old", None, False],
        [None, 10002, None, 2, datetime.datetime(2024, 2, 1, 12), None],
    ]:
        book.active.append(row)
    book.active.merge_cells("A4:A6")
    book.create_sheet("empty")
    return book


def test_a_sheet_reads_as_its_cells_show(load, book, tmp_path):
    book.save(path := tmp_path / "book.xlsx")
    found = load("xlsx", path, "shop zip note share:number day:time open:integer")
    assert found.rows == [
        ("Köln", "00501", 'say "hi",\nthen go', 1.234, 1704153600, 1),
        ("Köln", "10002", None, 2, 1706788800, None),
    ]
    assert found.reasons == {5: "share: 'old' is not a number"}


def test_a_formula_that_was_never_computed_is_no_empty_cell(load, book, tmp_path):
    book.active["D6"] = "=D4*2"
    book.save(path := tmp_path / "book.xlsx")
    assert "formula" in load("xlsx", path, "share:number").reasons[6]
    assert not load("xlsx", path, "shop").rejected


def test_one_of_several_sheets_must_be_named(load, book, tmp_path):
    book["empty"].append(["shop"])
    book["empty"].append(["Oslo"])
    book.save(path := tmp_path / "book.xlsx")
    with pytest.raises(InputError, match=r"'Sheet', 'empty'.*data\.source\.sheet"):
        load("xlsx", path, "shop")
    assert load("xlsx", path, "shop", sheet="empty").rows == [("Oslo",)]
