import datetime
import decimal
import gzip
import io
import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

from pipeline.errors import InputError
from pipeline.sources.base import MAX_COLUMNS, Column


def parquet(columns, **options):
    pq.write_table(pa.table(columns), file := io.BytesIO(), **options)
    return file.getvalue()


NESTED = {
    "who": [{"name": "ann", "home": {"zip": "007"}}, None, {"name": "bo", "home": None}],
    "cart": [[{"sku": "x", "n": 1}, {"sku": "y", "n": 2}], None, [{"sku": "z", "n": 3}]],
    "a.b": [1, 2, 3],
}


def test_dotted_names(load, make_source):
    loaded = load("parquet", parquet(NESTED), "who.home.zip WHO.name cart.sku:texts a.b")
    assert loaded.rows == [
        ("007", "ann", ["x", "y"], "1"),
        (None, None, None, "2"),
        (None, "bo", ["z"], "3"),
    ]
    source = make_source("parquet", parquet(NESTED))
    names = ["who.name", "who.home.zip", "cart.sku", "cart.n", "a.b"]
    assert source.names(source.inputs()[0]) == names


def test_types(load):
    noon = datetime.datetime(2020, 1, 2, 12, tzinfo=datetime.UTC)
    columns = {
        "city": pa.array(["Oslo", None]).dictionary_encode(),
        "price": [decimal.Decimal("1.25"), None],
        "at": pa.array([noon, None], pa.timestamp("ns", "Europe/Oslo")),
        "ok": [True, None],
        "v": pa.array([[1, 2], [3, 4]], pa.list_(pa.float32(), 2)),
    }
    loaded = load("parquet", parquet(columns), "city price:number at:time ok v:numbers")
    assert loaded.rows == [
        ("Oslo", 1.25, noon.timestamp(), "true", [1, 2]),
        (None, None, None, None, [3, 4]),
    ]


def test_an_image_struct_is_one_column(load, make_source):
    Image.new("L", (2, 1), 9).save(png := io.BytesIO(), "PNG")
    content = parquet({"image": [{"bytes": png.getvalue(), "path": "a.png"}]})
    assert load("parquet", content, [Column("image", "image")]).rows == [([9, 9],)]
    source = make_source("parquet", content)
    assert source.names(source.inputs()[0]) == ["image"]


@pytest.mark.parametrize("group", [7, 100, 1000])
def test_row_groups_do_not_show(load, group):
    values = np.arange(1000.0)
    values[[0, 555]] = np.inf
    content = parquet({"x": values, "unused": values}, row_group_size=group)
    loaded = load("parquet", content, "x:number", piece_bytes=400)
    assert loaded.rows == [(x,) for x in values if np.isfinite(x)]
    assert loaded.numbers == [x for (x,) in loaded.rows]
    assert list(loaded.reasons) == [1, 556]
    assert loaded.pieces >= 10


def test_pieces_go_by_the_decoded_size(load):
    content = parquet({"text": ["x" * 1000] * 1000})
    assert len(content) < 10_000
    assert load("parquet", content, "text", piece_bytes=100_000).pieces >= 10


def test_text_that_is_not_utf8_is_rejected_alone(load):
    loaded = load("parquet", parquet({"a": pa.array([b"\xff", b"ok"]).view(pa.string())}), "a")
    assert (loaded.rows, list(loaded.reasons)) == ([("ok",)], [1])


def test_partition_folders_are_columns(load, tmp_path):
    table = pa.table({"user": ["007", "a/b", None], "x": [1, 2, 3]})
    pq.write_to_dataset(table, tmp_path / "set", partition_cols=["user"])
    files = tmp_path / "set/*/*.parquet"
    assert set(load("parquet", files, "user x").rows) == {("007", "1"), ("a/b", "2"), (None, "3")}
    assert set(load("parquet", files, "user").rows) == {("007",), ("a/b",), (None,)}


@pytest.mark.parametrize(
    ("content", "wanted", "message"),
    [
        (b"a,b\n1,2\n", "a", "is not Parquet"),
        (parquet(NESTED)[:-20], "a.b", "damaged or cut short"),
        (gzip.compress(parquet(NESTED)), "a.b", "Unpack it"),
        (parquet(NESTED), "who.nam", "Did you mean 'who.name'"),
        (parquet(NESTED), "who", "as in 'who.name'"),
    ],
    ids=["csv", "short", "gzip", "typo", "struct"],
)
def test_a_wrong_file_is_explained(load, content, wanted, message):
    with pytest.raises(InputError, match=message):
        load("parquet", content, wanted)


def test_a_wide_table_is_refused(load):
    columns = dict.fromkeys(map(str, range(MAX_COLUMNS + 1)), pa.array([], pa.int8()))
    with pytest.raises(InputError, match="limit of 20,000"):
        load("parquet", parquet(columns), "0")


def test_the_format_does_not_show_in_the_records(prepare_data, write_table, visits, tmp_path):
    rows = (dict(zip(visits, row, strict=True)) for row in zip(*visits.values(), strict=True))
    (tmp_path / "rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
    (tmp_path / "rows.parquet").write_bytes(parquet(visits))
    write_table(**visits)
    csv, *others = (
        prepare_data(
            [str(tmp_path / f"rows.{format}")],
            source={"format": format},
            features={"row": "integer", "amount": "numeric", "city": "categorical"},
            label={"column": "label"},
            client={"column": "user"},
            piece_bytes=20_000,
        ).contents()
        for format in ("csv", "jsonl", "parquet")
    )
    assert csv
    assert others == [csv, csv]
