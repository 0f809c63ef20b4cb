import csv
import gzip
import json
import math
import os
import random

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import tensorflow as tf
import yaml
from PIL import Image

from launch.cli import dispatch
from launch.experiment import run_experiment
from launch.init import document, files, guess_config, sampling
from launch.inspection import inspect_dataset, read_rows
from pipeline import config_yaml
from pipeline.errors import InputError
from pipeline.run import prepare

ROWS = 300


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def write(tmp_path):
    def call(columns, name="rows.csv", header=True, **dialect):
        path = tmp_path / name
        path.parent.mkdir(exist_ok=True)
        with path.open("w", newline="", encoding="utf-8") as file:
            rows = [columns] * header + list(zip(*columns.values(), strict=True))
            csv.writer(file, **dialect).writerows(rows)
        return path

    return call


def types(guess):
    features = guess.config["data"]["features"]
    return {
        name: each if isinstance(each, str) else each["type"] for name, each in features.items()
    }


def examples(manifest):
    return sum(split.examples for split in manifest.splits.values())


@pytest.mark.exhaustive
def test_a_printed_config_of_every_type_trains_from_another_folder(
    write, rng, tmp_path, monkeypatch, capsys
):
    x, words = rng.normal(size=ROWS), ["red", "green", "blue", "tall", "old", "new"]
    write(
        {
            "order_id": range(ROWS),
            "user": [f"u{row % 6}" for row in range(ROWS)],
            "x": x.round(3),
            "age": ["?" if row % 9 == 0 else 20 + row % 50 for row in range(ROWS)],
            "zip": rng.choice(["00501", "10001", "02134"], ROWS),
            "country": rng.choice(["NA", "DE"], ROWS),
            "day": [f"{rng.integers(1, 29)}/{rng.integers(1, 13)}/2024" for _ in x],
            "tags": ["|".join(rng.choice(words, rng.integers(1, 4))) for _ in x],
            "note": [" ".join(rng.choice(words, 5)) for _ in x],
            "point": [json.dumps(rng.normal(size=3).round(2).tolist()) for _ in x],
            "bought": np.where(x + rng.normal(size=ROWS) / 2 > 0, "yes", "no"),
        }
    )
    monkeypatch.chdir(tmp_path)
    assert dispatch(["init", "rows.csv", "--label", "Bought", "--client", "user"]) == 0
    printed, messages = capsys.readouterr()
    assert messages.startswith("warning: 'order_id' looks like an id") and messages.count("\n") == 1
    (config := tmp_path / "elsewhere/config.yaml").parent.mkdir()
    config.write_text(printed)
    monkeypatch.chdir("/")

    outcome = run_experiment(config, tmp_path / "out")
    manifest = outcome.manifest
    assert {name: info.type for name, info in manifest.features.items()} == {
        **{"x": "numeric", "age": "numeric", "zip": "categorical", "country": "categorical"},
        **{"day": "date", "tags": "multi", "note": "text", "point": "vector"},
    }
    assert (examples(manifest), manifest.label.type) == (ROWS, "binary")
    assert manifest.features["age"].missing and not manifest.features["country"].missing
    assert all(result["test"]["auc"] > 0.75 for result in outcome.results.values())

    assert "2024-01-0" in inspect_dataset(outcome.data).as_text()
    (row,) = read_rows(outcome.data, 1)
    assert set(row["tags"]) <= set(words) and len(row["point"]) == 3


def test_any_text_survives_as_key_value_and_comment():
    pieces = [
        *"#:-'\"\\{}[],&*!|>%@`? \t\n\r\0\x1b\x85\u2028\u202e\ufeff\xa0é東😀",
        "no",
        "1e3",
        "<<",
    ]
    rng = random.Random(0)
    texts = ["".join(rng.choices(pieces, k=rng.randint(1, 5))) for _ in range(150)]
    texts += ["", "null", "~", "007", "1_000", "2024-01-01", "Y", "k" * 2000, "\x1b" * 300]
    for text in texts:
        values = {
            "kept": {text: document.Commented({text: [text]}, text)},
            "long": document.Commented([text] * 40, text),
            f"{text}!": document.Commented(text, text, left_out=True),
        }
        written = "\n".join(document.render(values))
        expected = {"kept": {text: {text: [text]}}, "long": [text] * 40}
        assert config_yaml.parse(written, "config") == yaml.safe_load(written) == expected
        assert written.replace("\n", "").isprintable()


def test_odd_column_names_prepare(write, rng, tmp_path):
    names = ["a: b # c", "no", "1e3", "two\nlines", "größe", "\x1b[2J", "<<", "a.b", '"q"']
    columns = {name: rng.integers(0, 9, 40) for name in names}
    path = write({**columns, "id\nx: y": [f"r{row}" for row in range(40)], "y": "ab" * 20})
    guess = guess_config(path, label="y")
    assert list(prepare(guess.config, tmp_path / "data").features) == names


@pytest.mark.parametrize("header", [True, False])
@pytest.mark.parametrize(
    "columns",
    [
        {"size": [1.5, 2, 3, "?"] * 5, "y": [0, 1] * 10},
        {"colour": ["red", "blue", "green", "red"] * 5, "y": ["a", "b"] * 10},
        {"when": [f"2024-01-{day:02}" for day in range(1, 21)], "y": ["a", "b"] * 10},
        {"0": [5, 7, 9, 4] * 5, "1": [1, 0, 0, 1] * 5, "2": [3, 4] * 10},
    ],
)
def test_a_header_is_told_from_data(write, columns, header):
    guess = guess_config(write(columns, header=header, delimiter=";"))
    assert ("columns" not in guess.config["data"]["source"]) == header
    assert "the files' 20 rows" in guess.text


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["0", "1"], {"type": "binary"}),
        (["1", "2", "3"], {"type": "class"}),
        (["a", "A"], {"type": "class"}),
        (["0.5", "1", "NA", "4.5"], {"type": "number"}),
        ([str(n * n) for n in range(30)], {"type": "number"}),
        (["0", "1", "1", "1.0"], {"type": "binary", "map": {"1.0": "1"}}),
    ],
)
def test_the_labels_type(write, rng, cells, expected):
    path = write({"x": rng.normal(size=120), "y": cells * (120 // len(cells))})
    assert guess_config(path, label="y").config["data"]["label"] == {"column": "y", **expected}


def test_markers_and_decimal_commas(write, rng, tmp_path):
    price = ["unknown" if row % 5 == 0 else f"{row},5" for row in range(60)]
    columns = {"price": price, "n": ["..", 1, 2] * 20, "y": rng.choice(["0", "1", "NA"], 60)}
    guess = guess_config(write(columns, delimiter=";"), label="y")
    assert guess.config["data"]["source"]["missing"] == ["..", "unknown"]
    manifest = prepare(guess.config, tmp_path / "data")
    assert manifest.features["price"].statistics.max % 1 == 0.5
    assert (manifest.rejected, manifest.label.vocabulary) == (0, ["0", "1"])


def test_a_class_is_no_marker(write):
    guess = guess_config(write({"n": ["-", 1, 2] * 20, "y": "+-" * 30}), label="y")
    assert "missing" not in guess.config["data"]["source"]


def test_a_stray_word_among_numbers_stays_a_value_in_other_columns(write, rng, tmp_path):
    towns, postal = rng.choice(["Alton", "Brill"], 30), [*range(4100, 4129), "Alton"]
    path = write({"town": towns, "postal": postal, "x": rng.random(30), "y": "ab" * 15})
    manifest = prepare(guess_config(path, label="y", client="town").config, tmp_path / "data")
    assert (examples(manifest), manifest.splits["train"].clients) == (30, 2)


def test_what_r_lacks_is_no_class_and_no_client(rng, tmp_path):
    cells = zip(
        rng.choice(['"a"', '"b"', "NA"], 90), rng.choice(['"p"', '"q"', "NA"], 90), strict=True
    )
    rows = [f"{user},{rng.integers(9)},{y}" for user, y in cells]
    (tmp_path / "r.csv").write_text("\n".join(['"user","x","y"', *rows]))
    guess = guess_config(tmp_path / "r.csv", label="y", client="user")
    manifest = prepare(guess.config, tmp_path / "data")
    assert (manifest.label.vocabulary, manifest.splits["train"].clients) == (["p", "q"], 2)


@pytest.mark.parametrize("cell", ["about 7", "inf", "#DIV/0!"])
def test_one_bad_cell_does_not_cost_a_short_column_of_numbers(write, rng, cell):
    path = write({"x": [cell, *rng.random(39)], "n": rng.random(40), "y": "ab" * 20})
    assert types(guess_config(path, label="y"))["x"] == "numeric"


@pytest.mark.parametrize(("towns", "missing"), [("Oslo Lima NA", ["NA"]), ("DE US NA", None)])
def test_readrs_na_is_no_class_but_namibia_stays(write, rng, tmp_path, towns, missing):
    columns = {"x": ["NA", *rng.random(59)], "town": rng.choice(towns.split(), 60)}
    config = guess_config(write({**columns, "y": ["yes", "no", "NA"] * 20}), label="y").config
    assert config["data"]["source"].get("missing") == missing
    manifest = prepare(config, tmp_path / "data")
    assert (manifest.label.type, manifest.filtered) == ("binary", 20)


def test_percentages_are_numbers(write, rng):
    columns = {"a": [f"{n % 9}%" for n in range(40)], "b": [f"{x:.2%}" for x in rng.random(40)]}
    guess = guess_config(write({**columns, "y": "ab" * 20}), label="y")
    assert types(guess) == {"a": "numeric", "b": "numeric"}


@pytest.mark.parametrize("comment", ["# note {}", "#note {}", "# note, number, {}", "% a, b, c"])
@pytest.mark.parametrize("count", [1, 10, 150])
def test_the_header_is_below_any_number_of_comments(write, rng, comment, count):
    path = write({"a": rng.random(40), "b": rng.random(40), "y": "ab" * 20})
    path.write_text("".join(f"{comment.format(n)}\n" for n in range(count)) + path.read_text())
    guess = guess_config(path, label="y")
    assert list(types(guess)) == ["a", "b"] and "the files' 40 rows" in guess.text


def test_the_sample_has_the_decimal_mark_that_the_job_finds(write):
    columns = {"a": [f"{n + 1}.500" for n in range(9)] * 4, "b": ["2,5", "1,25"] * 18}
    assert "1500 to 9500" in guess_config(write(columns, delimiter="\t")).text


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ({"data": [{"x": 1, "y": 0}, {"x": 2, "y": 1}]}, "its rows under 'data'"),
        ({"x": {"0": 1, "1": 2}, "y": {"0": 0, "1": 1}}, "orient='records'"),
    ],
)
def test_json_around_the_rows_gets_the_jobs_message(tmp_path, table, message):
    (tmp_path / "rows.json").write_text(json.dumps(table))
    with pytest.raises(InputError, match=message):
        guess_config(tmp_path / "rows.json", label="y")


def leaf(path, users):
    path.write_text(json.dumps({"users": list(users), "user_data": users}))
    return path


def test_femnists_numbers_are_classes_of_images(rng, tmp_path):
    users = {u: {"x": rng.random((62, 784)).round(2).tolist(), "y": [*range(62)]} for u in "abcde"}
    guess = guess_config(leaf(tmp_path / "all.json", users))
    manifest = prepare(guess.config, tmp_path / "data")
    assert (len(manifest.label.vocabulary), manifest.features["x"].shape) == (62, (28, 28, 1))


@pytest.mark.parametrize(
    "notes",
    [
        {"huggingface": {"info": {"features": {"y": {"names": ["a"], "_type": "ClassLabel"}}}}},
        {"pandas": {"columns": [{"name": "y", "pandas_type": "categorical"}]}},
        {},
    ],
)
def test_parquet_may_declare_classes(rng, tmp_path, notes):
    table = pa.table({"x": rng.random(620), "y": np.arange(620) % 62})
    notes = {key: json.dumps(value) for key, value in notes.items()}
    pq.write_table(table.replace_schema_metadata(notes), tmp_path / "rows")
    label = guess_config(tmp_path / "rows", label="y").config["data"]["label"]
    assert label["type"] == ("class" if notes else "number")


@pytest.mark.parametrize("type", ["class", "number"])
def test_numbers_whose_order_means_nothing_to_the_features_are_classes(write, rng, type):
    y = rng.integers(0, 40, 2000)
    centres = rng.normal(size=(5, 40)) if type == "class" else np.tile(np.arange(40) / 10, (5, 1))
    columns = {f"x{n}": own[y] + rng.normal(size=len(y)) for n, own in enumerate(centres)}
    assert (
        guess_config(write({**columns, "y": y}), label="y").config["data"]["label"]["type"] == type
    )


def test_the_next_character_may_be_a_space(rng, tmp_path):
    line = "the King is here? and we go - to bed my lord"
    text = " ".join(rng.choice(line.split(), 600))
    starts = rng.integers(0, len(text) - 81, 400)
    rows = {"x": [text[at : at + 80] for at in starts], "y": [text[at + 80] for at in starts]}
    guess = guess_config(leaf(tmp_path / "all.json", {"ann": rows}))
    manifest = prepare(guess.config, tmp_path / "data")
    assert examples(manifest) == 400 and {" ", "?", "-"} <= set(manifest.label.vocabulary)
    assert manifest.features["x"].tokenizer == "character"


def test_a_space_among_a_few_grades_is_no_grade(write, rng, tmp_path):
    guess = guess_config(write({"x": rng.random(60), "y": "AB " * 20}), label="y")
    assert prepare(guess.config, tmp_path / "data").label.vocabulary == ["A", "B"]


def test_what_is_ambiguous_names_the_key_that_settles_it(write):
    path = write({"n": ["1,234", "5,678"] * 9, "day": ["01/02/2024", "03/04/2024"] * 9})
    with pytest.raises(InputError, match=rf"{path}, line 2: .* data.source.decimal .* --set"):
        guess_config(path)
    guess = guess_config(path, overrides=['data.source.decimal="."'])
    assert types(guess) == {"n": "numeric"}
    assert "day_first or month_first" in guess.warnings[-1]


def test_columns_that_give_a_class_away(write, rng):
    y = np.sort(rng.integers(0, 3, ROWS))  # Sorted, as files of classes often are.
    columns = {
        "copy": y,
        "recoded": np.array(["q", "b", "z"])[y],
        "finer": [f"{label}-{rng.integers(9)}" for label in y],
        "score": y + rng.random(ROWS) * 0.9,
        "coarser": y == 2,
        "useful": y + rng.normal(size=ROWS),
        "city": [f"c{city}" for city in rng.integers(0, 200, ROWS)],
    }
    guess = guess_config(write({**columns, "y": y}), label="y")
    assert list(types(guess)) == ["coarser", "useful", "city"]
    assert [warning.split("'")[1] for warning in guess.warnings] == list(columns)[:5]


def test_columns_that_give_a_number_away(write, rng):
    start, y = rng.integers(0, 10**4, ROWS), rng.integers(1, 500, ROWS)
    columns = {"log": np.log(y), "late": y > 100, "end": start + y, "start": start}
    columns["useful"] = y + rng.normal(0, 150, ROWS)
    guess = guess_config(write({**columns, "y": y}), label="y")
    assert list(types(guess)) == ["start", "useful"]
    assert len(guess.warnings) == 3 and "'end' minus 'start'" in guess.warnings[2]


@pytest.mark.parametrize(("offset", "scale"), [(1.7e9, 1.5e6), (1e7, 10), (1e20, 1e17), (0, 1e-9)])
def test_no_offset_or_scale_of_the_label_makes_a_leak(write, rng, offset, scale):
    columns = {name: rng.normal(size=ROWS) for name in "abc"}
    columns["near"] = offset + scale * rng.normal(size=ROWS)
    guess = guess_config(write({**columns, "y": offset + scale * rng.normal(size=ROWS)}), label="y")
    assert not [warning for warning in guess.warnings if "label away" in warning]


def test_a_delay_is_the_difference_of_two_clock_times(write, rng):
    due, delay = rng.integers(1440, size=ROWS), rng.integers(-30, 200, ROWS)
    times = {"came": (due + delay) % 1440, "due": due}
    columns = {name: x // 60 * 100 + x % 60 for name, x in times.items()}
    guess = guess_config(write({**columns, "y": delay}), label="y")
    assert "'came' minus 'due', as clock times" in guess.warnings[0]


@pytest.mark.parametrize("rows", [20, 60, 1000])
def test_noise_raises_no_alarm(write, rng, rows):
    columns = {f"n{k}": rng.integers(0, k, rows) * 7 for k in (2, 3, 10, 100, 10**6)}
    columns |= {"rare": rng.random(rows) < 0.03, "tail": rng.pareto(1, rows)}
    columns |= {f"c{k}": [f"v{v}" for v in rng.integers(0, k, rows)] for k in (2, rows // 2)}
    path = write(columns)
    for label in columns:
        assert not [each for each in guess_config(path, label=label).warnings if "away" in each]


@pytest.mark.parametrize(
    ("names", "splits"),
    [
        ("adult.data adult.test", "train test"),
        ("x/trainSet.csv x/dev.csv x/TEST.csv", "train validation test"),
        ("train/a.json train/b.json test/a.json", "train train test"),
        ("ann.csv dev.csv latest.csv", "train train train"),
        ("test/a.csv test/b.csv", "train train"),
        ("test1.csv test2.csv", "train train"),
    ],
)
def test_splits_by_name(names, splits):
    found = files.by_split([f"/my_test/{name}" for name in names.split()])
    assert [split for split, paths in found.items() for _ in paths] == splits.split()


def test_test_files_without_the_label_are_left_out(write, rng):
    train = write({"x": rng.normal(size=40), "y": "ab" * 20}, "train.csv")
    guess = guess_config([train, write({"x": [1, 2]}, "test.csv")], label="y")
    assert guess.config["data"]["source"]["files"] == [str(train)]
    assert guess.warnings == ["The test files lack the label, and are left out."]


def test_many_files_become_a_pattern(write, rng, tmp_path):
    paths = [write({"x": rng.random(3), "y": "aba"}, f"in/part-{n}.csv") for n in range(40)]
    guess = guess_config(paths, label="y")
    assert guess.config["data"]["source"]["files"] == [f"{tmp_path}/in/part-*.csv"]


@pytest.mark.parametrize("name", ["rows.csv.gz", "rows.jsonl", "rows.json"])
def test_only_the_start_of_a_large_file_is_read(tmp_path, monkeypatch, name):
    rows = [{"year": 2024, "x": math.sin(row), "y": row % 2} for row in range(30_000)]
    if name.endswith(".gz"):
        lines = ["year,x,y", *(",".join(map(str, row.values())) for row in rows)]
        content = gzip.compress("\n".join(lines).encode("utf-16"), 1)
    else:
        content = (
            "\n".join(map(json.dumps, rows)) if "jsonl" in name else json.dumps(rows)
        ).encode()
    (tmp_path / name).write_bytes(content[:-9])  # Reading to the end would fail.
    for size in ("launch.init.sampling.CSV_BYTES", "launch.init.sampling.OTHER_BYTES"):
        monkeypatch.setattr(size, 20_000)
    monkeypatch.setattr("pipeline.sources.csv.dialect.HEAD_BYTES", 20_000)
    monkeypatch.setattr("pipeline.sources.jsonl.source._HEAD_BYTES", 20_000)
    monkeypatch.setattr("pipeline.sources.encoding._BLOCK_BYTES", 20_000)
    monkeypatch.setattr("pipeline.sources.table._SAMPLE_BYTES", 20_000)
    guess = guess_config(tmp_path / name, label="y")
    assert "the files' first" in guess.text and not guess.warnings
    assert "year" in types(guess)  # It may yet change.


@pytest.mark.parametrize("format", ["jsonl", "parquet", "tfrecord", "leaf"])
def test_typed_formats(tmp_path, rng, format):
    tags = [rng.choice(list("abc"), 1 + row % 3).tolist() for row in range(60)]
    columns = {"n": rng.random(60).tolist(), "point": rng.random((60, 3)).tolist(), "tags": tags}
    table, path = pa.table(columns | {"y": rng.choice(["p", "q"], 60)}), tmp_path / "rows"
    if format == "parquet":
        pq.write_table(table, path)
    elif format == "jsonl":
        path.write_text("\n".join(map(json.dumps, table.to_pylist())))
    elif format == "leaf":
        users = {f"u{n}": table.slice(20 * n, 20).to_pydict() for n in range(3)}
        path.write_text(json.dumps({"users": list(users), "user_data": users}))
    else:
        with tf.io.TFRecordWriter(str(path), "GZIP") as writer:
            for row in table.to_pylist():
                feature = (example := tf.train.Example()).features.feature
                feature["n"].float_list.value.append(row["n"])
                feature["point"].float_list.value.extend(row["point"])
                feature["tags"].bytes_list.value.extend(map(str.encode, row["tags"]))
                feature["y"].bytes_list.value.append(row["y"].encode())
                writer.write(example.SerializeToString())
    guess = guess_config(path, label="y")
    assert guess.config["data"]["source"]["format"] == format
    assert types(guess) == {"n": "numeric", "point": "vector", "tags": "multi"}
    manifest = prepare(guess.config, tmp_path / "data")
    assert (examples(manifest), manifest.splits["train"].clients) == (
        60,
        3 if format == "leaf" else 1,
    )


def test_folders_of_images_and_a_table_of_their_paths(write, tmp_path):
    names = [
        f"{split}/{kind}/{n}.png" for split in ("train", "test") for kind in "12" for n in "ab"
    ]
    for name in names:
        (tmp_path / "in" / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (200, 100)).save(tmp_path / "in" / name)
    manifest = prepare(guess_config(tmp_path / "in").config, tmp_path / "data")
    assert [split.examples for split in manifest.splits.values()] == [4, 0, 4]
    assert (manifest.features["image"].shape, manifest.label.type) == ((32, 64, 3), "class")
    assert read_rows(tmp_path / "data", 1)[0]["image"].shape == (32, 64, 3)

    guess = guess_config(write({"photo": names, "y": "ab" * 4}, "in/rows.csv"), label="y")
    assert examples(prepare(guess.config, tmp_path / "listed")) == 8


@pytest.mark.parametrize("rows", [1, 25])
def test_a_tiny_table_whose_only_feature_is_the_label_prepares(write, tmp_path, rows):
    guess = guess_config(write({"x": np.arange(rows) / 3, "y": np.arange(rows) / 7}), label="y")
    assert examples(prepare(guess.config, tmp_path / "data")) == rows


def test_unreadable_rows_are_warned_of_and_let_pass(write, rng, tmp_path):
    path = write({"x": rng.normal(size=50), "y": "ab" * 25})
    path.write_text(path.read_text() + "1,a,extra\n" * 2)
    guess = guess_config(path, label="y")
    assert f"{path}, line 52: has 3 fields" in guess.warnings[0]
    assert prepare(guess.config, tmp_path / "data").rejected == 2


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("row.csv --label y", "Did you mean 'rows.csv'?"),
        ("rows.csv --label siz", r"--label: there is no column 'siz'. Did you mean 'size\x1b'?"),
        ("rows.csv --label y --client who", "--client: there is no column 'who'"),
        ("bare.csv --label y", "column_2 is 'a'. Give one of column_1 to column_2, or name them"),
        ("rows.csv other.csv --label y", "different tables"),
        ("rows.csv rows.jsonl", "like jsonl"),
        ("empty.csv", "empty"),
        ("pipe", "is a pipe"),
        ("book.xlsx", "no workbook"),
        ("other.csv --label v --client u", "No column is left"),
        ("rows.csv --set seed=1", "keys of data.source"),
    ],
)
def test_a_fault_ends_with_one_message(write, tmp_path, monkeypatch, capsys, arguments, message):
    write({"size\x1b": [1, 2], "y": "ab"})
    write({"x": [1, 2], "y": "aa"}, "bare.csv", header=False)
    write({"u": [1, 2], "v": "ab"}, "other.csv")
    for name, content in {"empty.csv": "", "book.xlsx": "PK\3\4", "rows.jsonl": '{"y": 1}'}.items():
        (tmp_path / name).write_text(content)
    os.mkfifo(tmp_path / "pipe")
    monkeypatch.chdir(tmp_path)
    assert dispatch(["init", *arguments.split()]) == 2
    printed, messages = capsys.readouterr()
    assert not printed and message in messages and messages.count("\n") == 1


def test_adult_raises_no_alarm(real_data, tmp_path):
    paths = [real_data("adult") / name for name in ("adult.data", "adult.test")]
    guess = guess_config(paths, label="column_15")
    assert not guess.warnings
    assert sorted(types(guess).values()) == ["categorical"] * 8 + ["numeric"] * 6
    assert prepare(guess.config, tmp_path).splits["test"].examples == 16_281


def test_a_flights_delay_is_given_away_by_its_arrival(real_data, monkeypatch):
    monkeypatch.setattr(sampling, "CSV_BYTES", 4 << 20)
    guess = guess_config(real_data("nycflights") / "nycflights.csv.gz", label="arr_delay")
    assert [warning.split("'")[1] for warning in guess.warnings] == ["dep_delay", "arr_time"]
    assert "dep_delay" in types(guess) and "arr_time" not in types(guess)


@pytest.mark.parametrize(
    ("path", "label", "rows", "kinds"),
    [
        ("sms_spam/SMSSpamCollection", "column_1", 5574, {"text"}),
        ("heart_disease/*.data", "column_14", 920, {"numeric"}),
        ("criteo", "Label", 1999, {"numeric", "categorical"}),
        ("movielens/ratings.csv", "rating", 100_836, {"categorical", "date"}),
        ("movietweetings/movies.dat", None, 10_506, {"text", "multi"}),
        ("shakespeare/input.txt", None, 32_777, {"text"}),
        ("sign_digits", None, 2062, {"image"}),
    ],
)
def test_real_files(real_data, path, label, rows, kinds):
    guess = guess_config(real_data(path.partition("/")[0]).parent / path, label=label)
    assert f"the files' {rows:,} rows" in guess.text
    assert set(types(guess).values()) == kinds


@pytest.mark.exhaustive
def test_the_guess_for_text_learns_in_rounds(real_data, tmp_path):
    config = guess_config(real_data("sms_spam") / "SMSSpamCollection", label="column_1").config
    del config["central"]
    assert run_experiment(config, tmp_path).results["federated"]["test"]["auc"] > 0.98
