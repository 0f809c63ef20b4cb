"""However a table is saved, `init`, the job and `predict` read the same values from it."""

import csv
import datetime
import io
import json
import random
import unicodedata

import numpy as np
import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import tensorflow as tf
from PIL import Image

from launch.init import guess_config
from pipeline.new_rows.reader import NewRows
from pipeline.run import prepare

TYPES = {
    **{"price": "numeric", "share": "numeric", "town": "categorical", "shop_id": "categorical"},
    **{"tags": "multi", "note": "text", "point": "vector", "day": "date", "photo": "image"},
}
WORDS = ["café", "good", "naïve,", '"slow"', "São", "very", "bad", "ok"]


def table(rng):
    return [
        {
            "price": None if n % 9 == 4 else rng.randrange(1000, 900_000) / rng.choice([1, 8]),
            "share": rng.randrange(1, 99) / 100,
            "town": rng.choice(["Zürich", "São Paulo", "NA", None]),
            "shop_id": rng.randrange(1, 5),
            "tags": rng.sample(["a", "b", "é", "d"], rng.randint(1, 3)),
            "note": " ".join(rng.choices(WORDS, k=9)),
            "point": [rng.randrange(-9, 9) / 4 for _ in range(3)],
            "day": datetime.date(2024, rng.randint(1, 12), 28 if n == 0 else rng.randint(1, 28)),
            "photo": f"{rng.randrange(3)}.png",
            "y": rng.choice("pq"),
        }
        for n in range(60)
    ]


def stored(row, name):
    """What a record should hold, worked out from the row alone."""
    value = row[name]
    if value is None:
        return []
    if name == "day":
        return [(value - datetime.date(1970, 1, 1)).days * 86_400]
    if name == "photo":
        return [bytes([80 * int(value[0])]) * 64 * 64]
    items = value if isinstance(value, list) else [value]
    is_text = TYPES[name] in ("categorical", "multi", "text")
    return [str(item).encode() if is_text else float(np.float32(item)) for item in items]


def cells(row, number=repr, day="%Y-%m-%d", tags="|".join, none=""):
    spelt = {
        **row,
        "price": None if row["price"] is None else number(row["price"]),
        "share": number(row["share"]),
        "tags": tags(row["tags"]),
        "point": str(row["point"]),
        "day": row["day"].strftime(day),
    }
    return [none if cell is None else cell for cell in spelt.values()]


def delimited(rows, spell=cells, **dialect):
    file = io.StringIO()
    csv.writer(file, **dialect).writerows([rows[0], *map(spell, rows)])
    return file.getvalue()


def german(row):
    def number(value):
        return f"{value:,}".removesuffix(".0").translate(str.maketrans(".,", ",."))

    return cells(row, number, "%d.%m.%Y")


def as_r(rows):
    def cell(value):
        return "NA" if value is None else json.dumps(value, ensure_ascii=False)

    lines = [rows[0], *(cells(row, float, none=None) for row in rows)]
    return "".join(",".join(map(cell, line)) + "\n" for line in lines).encode()


def as_excel_shows(rows):
    def spell(row):
        price, _, *rest = cells(row, "${:,.3f}".format, "%m/%d/%Y")
        return [price, f"{row['share']:.0%}", *rest]

    return f"Sales\r\n\r\n{delimited(rows, spell)}".encode("utf-8-sig")


def as_workbook(rows):
    book = openpyxl.Workbook()
    book.active.append(list(rows[0]))
    for row in rows:
        book.active.append(
            [*{**row, "tags": "|".join(row["tags"]), "point": str(row["point"])}.values()]
        )
    book.save(file := io.BytesIO())
    return file.getvalue()


def as_parquet(rows):
    pq.write_table(pa.Table.from_pylist(rows), file := io.BytesIO())
    return file.getvalue()


SAVERS = {
    "plain": lambda rows: delimited(rows).encode(),
    "german": lambda rows: delimited(rows, german, delimiter=";").encode("cp1252"),
    "german with tabs": lambda rows: delimited(rows, german, delimiter="\t").encode("utf-16"),
    "excel": as_excel_shows,
    "macos": lambda rows: unicodedata.normalize("NFD", delimited(rows)).encode(),
    "pandas": lambda rows: delimited(rows, lambda row: cells(row, tags=str)).encode(),
    "r": as_r,
    "hive": lambda rows: delimited(rows, lambda r: cells(r, none="\\N"), delimiter="\1").encode(),
    "workbook": as_workbook,
    "json": lambda rows: "\n".join(json.dumps(row, default=str) for row in rows).encode(),
    "parquet": as_parquet,
}


def values(record):
    features = tf.train.Example.FromString(record).features.feature
    kinds = {name: features[name].WhichOneof("kind") for name in TYPES}
    return [list(getattr(features[n], kind).value) if kind else [] for n, kind in kinds.items()]


def served(manifest, path, content):
    path.write_bytes(content)
    pieces = NewRows(manifest, [str(path)], [])
    return [values(r) for piece in pieces for _, own in piece.records for r in own.to_pylist()]


@pytest.mark.parametrize("seed", [0, pytest.param(1, marks=pytest.mark.exhaustive)])
@pytest.mark.parametrize("name", SAVERS)
def test_each_reads_the_tables_own_values(tmp_path, name, seed):
    rng, save = random.Random(f"{name}{seed}"), SAVERS[name]
    rows = table(rng)
    expected = [[stored(row, each) for each in TYPES] for row in rows]
    for shade in range(3):
        Image.new("L", (2, 2), 80 * shade).save(tmp_path / f"{shade}.png")
    (tmp_path / "rows").write_bytes(save(rows))

    guess = guess_config(tmp_path / "rows", label="y")
    data = guess.config["data"] | {"split": {"validation": 0, "test": 0}}
    manifest = prepare({"data": data}, tmp_path / "data")
    assert {each: info.type for each, info in manifest.features.items()} == TYPES
    prices = [row["price"] for row in rows if row["price"]]
    assert f"{min(prices):.7g} to {max(prices):.7g}" in guess.text
    shards = [str(tmp_path / "data" / file) for file in manifest.splits["train"].files]
    records = tf.data.TFRecordDataset(shards).as_numpy_iterator()
    assert sorted(map(values, records)) == sorted(expected)

    new = tmp_path / "new"
    assert served(manifest, new, save(rows)) == expected
    assert served(manifest, new, SAVERS["pandas"](rows[::-1])) == expected[::-1]
    for place in rng.sample(range(len(rows)), 12):
        assert served(manifest, new, save([rows[place]])) == [expected[place]]
