import csv
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

from pipeline.errors import InputError
from pipeline.job.rows import joins

WHOLE = {"validation": 0, "test": 0}


def side(path, column="k", **keys):
    return {"source": {"format": "csv", "files": path}, "column": column, **keys}


def test_joined_columns_equal_dictionary_lookups(write_table, prepare_data, tmp_path):
    rng = np.random.default_rng(0)
    films = {f"{n:03}": (f"s{n % 7}", 1950 + n, "ab"[n % 2]) for n in range(60) if n % 9}
    countries = {f"s{n}": f"land{n}" for n in range(6)}
    keys = [f"{n:03}" for n in rng.integers(0, 60, 400)] + ["7", ""]
    studios, years, labels = zip(*films.values(), strict=True)
    table = write_table("films.csv", id=films, Studio=studios, year=years, label=labels)
    lands = tmp_path / "studios.parquet"
    pq.write_table(pa.table({"studio": list(countries), "land": list(countries.values())}), lands)
    path = write_table(row=range(len(keys)), film=keys)
    config = {
        "join": {
            "films": side(table, "film", key="id", unmatched="drop", exact=True),
            "studios": {"source": {"format": "parquet", "files": str(lands)}, "column": "studio"},
        },
        "features": {"row": "integer", "year": "integer", "land": "categorical"},
        "label": {"column": "label"},
        "filters": [{"name": "recent", "column": "year", "min": 1960}],
        "shard_bytes": 3000,
    }
    data = prepare_data(path, **config)

    matched = {row: films[key] for row, key in enumerate(keys) if key in films}
    assert {
        row: (example.get("land", b"").decode(), example["year"], example["label"].decode())
        for row, example in data.by_row().items()
    } == {
        row: (countries.get(studio, ""), year, label)
        for row, (studio, year, label) in matched.items()
        if year >= 1960
    }
    manifest, landless = data.manifest, sum(film[0] == "s6" for film in matched.values())
    assert manifest.counters["unmatched_films"] == len(keys) - len(matched)
    assert manifest.counters["join/studios/unmatched"] == landless
    (warning,) = manifest.warnings
    assert f"{landless} of {len(matched)} rows have no match" in warning
    assert [file.path for file in manifest.sources] == [path, table, str(lands)]
    other = prepare_data(path, piece_bytes=500, **config)
    assert (other.contents(), other.manifest) == (data.contents(), manifest)


@pytest.mark.parametrize(("duplicates", "value"), [("first", 1), ("last", 3)])
def test_keys_of_several_columns_duplicates_and_a_prefix(
    write_table, prepare_data, duplicates, value
):
    table = write_table("side.csv", a=["x", "xy", "x"], b=["yz", "z", "yz"], row=[1, 2, 3])
    data = prepare_data(
        write_table(row=[0, 1], a=["x", "xy"], b=["yz", "z"]),
        join={"s": side(table, ["a", "b"], prefix="s_", duplicates=duplicates)},
        features={"row": "integer", "s_row": "integer"},
    )
    assert {row: example["s_row"] for row, example in data.by_row().items()} == {0: value, 1: 2}
    assert data.manifest.counters["join/s/duplicates"] == 1


@pytest.mark.parametrize(
    ("columns", "keys", "message"),
    [
        ({"k": "112", "v": "123"}, {}, r"key '1' is in several rows.*data.join.s.duplicates"),
        ({"k": ["01", "02"], "v": "12"}, {}, r"has '01', and the data has '1'.*join.s.exact"),
        ({"k": "34", "v": "12"}, {}, r"no row has a match.*key '1'.*key '3'"),
        ({"k": "1", "v": "1"}, {"unmatched": "refuse"}, "no row for the key '2'"),
        ({"k": "12", "v": "12", "row": "12"}, {}, r"have a column 'row'. Set data.join.s.prefix"),
        ({"k": "12", "vv": "12"}, {}, r"data.features.v: neither .* Did you mean 'vv'"),
        ({"id": "12", "v": "12"}, {}, r"side.csv.*no column 'k', which data.join.s.column"),
        ({"k": "12", "v": "1x"}, {}, r"1 of the side table's 2 rows.*side.csv, line 3"),
    ],
)
def test_faults_are_named(write_table, prepare_data, columns, keys, message):
    join = {"s": side(write_table("side.csv", **columns), **keys)}
    features = {"row": "integer", "v": "numeric"}
    with pytest.raises(InputError, match=message):
        prepare_data(write_table(row=[0, 1], k=[1, 2]), join=join, features=features)


@pytest.mark.parametrize(
    ("own", "sides", "keys"),
    [
        (["1.0", "2.0", ""], ["1", "2"], {}),
        (["1", "2", ""], ["1.0", "2.0"], {}),
        (["Zoe\u0308", "a\u00a0b", ""], ["Zoë", "a b"], {}),
        (["1", "ANN", ""], ["001", "ann"], {"exact": False}),
    ],
)
def test_a_key_matches_in_another_spelling(write_table, prepare_data, own, sides, keys):
    join = {"s": side(write_table("side.csv", k=sides, v=[10, 20]), **keys)}
    features = {"row": "integer", "v": "integer"}
    data = prepare_data(write_table(row=range(3), k=own), join=join, features=features)
    assert {row: each.get("v") for row, each in data.by_row().items()} == {0: 10, 1: 20, 2: None}


def test_a_side_table_is_read_as_it_was_saved(write_table, prepare_data, tmp_path):
    (tmp_path / "side.csv").write_bytes("K;Größe\r\n1;1,5\r\n2;2,5\r\n".encode("utf-16"))
    data = prepare_data(
        write_table(row=[0, 1], k=[2, 1]),
        join={"s": side(str(tmp_path / "side.csv"))},
        features={"row": "integer", "größe": "numeric"},
    )
    assert {row: example["größe"] for row, example in data.by_row().items()} == {0: 2.5, 1: 1.5}


def test_a_side_table_past_the_limit_is_refused(write_table, prepare_data, monkeypatch):
    monkeypatch.setattr(joins, "MAX_BYTES", 100)
    join = {"s": side(write_table("side.csv", k=range(99), v=range(99)))}
    with pytest.raises(InputError, match="the limit for a side table"):
        prepare_data(write_table(row=[0], k=[1]), join=join)


def test_a_changed_side_table_is_noticed(write_table, prepare_data, tmp_path):
    path, table = write_table(row=[0], k=[1]), write_table("side.csv", k=[1], v=[2])
    prepare_data(path, join={"s": side(table)}, output=tmp_path / "out")
    Path(table).write_text("k,v\n1,3\n")
    with pytest.raises(InputError, match=r"side\.csv has changed"):
        prepare_data(path, join={"s": side(table)}, output=tmp_path / "out")


def test_movielens_genres_as_published(real_data, prepare_data):
    folder = real_data("movielens")
    with (folder / "movies.csv").open(encoding="utf-8") as file:
        genres = {row["movieId"]: row["genres"] for row in csv.DictReader(file)}
    with (folder / "ratings.csv").open() as file:
        westerns = sum(genres[row["movieId"]] == "Western" for row in csv.DictReader(file))
    manifest = prepare_data(
        str(folder / "ratings.csv"),
        join={"movies": side(str(folder / "movies.csv"), "movieId")},
        features={"title": "categorical"},
        filters=[{"name": "westerns", "column": "genres", "keep": "Western"}],
        split=WHOLE,
    ).manifest
    assert manifest.counters["join/movies/matched"] == 100_836
    assert manifest.splits["train"].examples == westerns


def test_the_pixels_of_a_side_table_count_towards_its_limit(
    write_table, prepare_data, tmp_path, monkeypatch
):
    Image.new("L", (1, 1)).save(tmp_path / "dot.png")
    photos = write_table("photos.csv", k=range(20), photo=["dot.png"] * 20)
    features = {"photo": {"type": "image", "size": 100}}
    monkeypatch.setattr(joins, "MAX_BYTES", 100_000)
    with pytest.raises(InputError, match="limit for a side table"):
        prepare_data(write_table(k=[1]), join={"photos": side(photos)}, features=features)
