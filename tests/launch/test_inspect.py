import shutil
import subprocess
import sys
from collections import Counter, defaultdict

import numpy as np
import pytest
import tensorflow as tf

from launch import terminal
from launch.cli import dispatch
from launch.inspection import inspect_dataset, read_rows, records, skew

ALL_TRAIN = {"validation": 0, "test": 0}
HOSTILE = "\x1b[2J\u202e\x9b\n"


@pytest.fixture(scope="module")
def columns():
    rng = np.random.default_rng(0)
    users = rng.zipf(1.4, 900) % 60
    amounts = [None if rng.random() < 0.1 else round(x, 2) for x in rng.normal(size=900).tolist()]
    return {
        "row": list(range(900)),
        "user": [f"{user:03}" for user in users],
        "amount": amounts,
        "kind": [f"k{(user + (rng.random() < 0.3)) % 4}" for user in users],
        "score": (users % 4 + rng.integers(0, 3, 900)).tolist(),
    }


@pytest.fixture(scope="module")
def prepare(make_dataset, columns):
    def call(label):
        features = {"row": "integer", "amount": "numeric"}
        client = {"column": "user"}
        return make_dataset(columns, features=features, label=label, client=client, split=ALL_TRAIN)

    return call


@pytest.fixture(scope="module")
def data(prepare):
    return prepare({"column": "kind"})


def by_user(columns, values):
    held = defaultdict(list)
    for user, value in zip(columns["user"], values, strict=True):
        held[user].append(value)
    return list(held.values())


def test_client_sizes_are_exact(data, columns):
    sizes, found = Counter(columns["user"]), inspect_dataset(data).clients
    assert list(found) == ["train"]
    for percent, size in found["train"].percentiles.items():
        assert size == np.percentile(list(sizes.values()), percent, method="inverted_cdf")
    assert list(found["train"].largest.values()) == [n for _, n in sizes.most_common(5)]
    assert all(sizes[user] == n for user, n in found["train"].largest.items())


@pytest.mark.parametrize(
    ("label", "to_class"),
    [
        ({"column": "kind"}, str),
        ({"column": "kind", "type": "binary", "positive": ["k1"]}, "k1".__eq__),
        ({"column": "score", "type": "binary", "above": 2}, (2).__lt__),
    ],
)
def test_skew_is_the_mean_total_variation(prepare, columns, label, to_class):
    classes = list(map(to_class, columns[label["column"]]))
    distances = [
        sum(abs(held.count(c) / len(held) - n / 900) for c, n in Counter(classes).items()) / 2
        for held in by_user(columns, classes)
    ]
    found = inspect_dataset(prepare(label)).skew
    assert (found.examples, found.distance) == (900, pytest.approx(np.mean(distances)))
    assert 0 < found.by_chance < found.distance


def test_skew_of_a_number(prepare, columns):
    scores = np.array(columns["score"])
    gaps = [abs(np.mean(held) - scores.mean()) for held in by_user(columns, scores)]
    found = inspect_dataset(prepare({"column": "score", "type": "number"}))
    assert found.skew.distance == pytest.approx(np.mean(gaps) / scores.std())
    assert "standard deviations" in found.as_text()


def test_random_clients_show_the_skew_of_chance_in_a_sample(make_dataset, monkeypatch):
    rows = {"x": range(4000), "y": [row % 5 for row in range(4000)]}
    keys = {"label": {"column": "y"}, "client": {"partition": "iid", "count": 400}}
    data = make_dataset(rows, features={"x": "integer"}, split=ALL_TRAIN, **keys)
    monkeypatch.setattr(skew, "MOST_CLIENTS", 300)
    monkeypatch.setattr(skew, "MOST_EXAMPLES", 2400)
    found = inspect_dataset(data)
    assert found.skew.distance == pytest.approx(found.skew.by_chance, abs=0.03)
    assert "Judged by 2,400 examples of 300 clients" in found.as_text()


def test_rows_of_a_client_are_those_of_the_file(data, columns):
    expected = [
        {
            "client_id": user,
            "kind": kind,
            "row": row,
            "amount": amount and float(np.float32(amount)),
        }
        for row, user, amount, kind, _ in zip(*columns.values(), strict=True)
        if user == "002"
    ]
    found = read_rows(data, 1000, client="002")
    assert sorted(found, key=lambda row: row["row"]) == expected
    assert read_rows(data, 3, client="002") == found[:3]
    assert sorted(row["row"] for row in read_rows(data, 1000)) == columns["row"]


def test_records_are_parsed_as_tensorflow_wrote_them(monkeypatch):
    monkeypatch.setattr(records, "_BATCH_BYTES", 10)
    lists = {"é": [b"\xff", b""], "x": [0.5, -2.0], "n": [-(2**63), 7]}
    example = tf.train.Example()
    example.features.feature["é"].bytes_list.value.extend(lists["é"])
    example.features.feature["x"].float_list.value.extend(lists["x"])
    example.features.feature["n"].int64_list.value.extend(lists["n"])
    example.features.feature["none"].Clear()
    assert list(records.decode([example.SerializeToString()] * 2)) == [lists] * 2


def test_every_lost_row_is_counted_and_no_text_controls_the_terminal(make_dataset, capsys):
    x = ["1", "2", "", "3", "9", "4", "it's", f"a{HOSTILE}b", "inf"]
    y = ["a", f"b{HOSTILE}c", "a", "", "a", "a", "a", "a", "a"]
    odd = f"w{HOSTILE[:-1]}"
    data = make_dataset(
        {"x": x, "y": y, odd: [f"u{HOSTILE}v"] * 9},
        features={"x": "numeric", odd: "categorical"},
        label={"column": "y"},
        client={"column": odd},
        filters=[{"name": "small", "column": "x", "max": 5, "missing": "keep"}],
        split=ALL_TRAIN,
        max_rejected=1,
    )
    reasons = [(each.reason, each.rows) for each in inspect_dataset(data).rejections]
    assert reasons == [("x: ... is not a number", 2), ("x: ... is infinite", 1)]

    assert dispatch(["inspect", str(data)]) == dispatch(["inspect", str(data), "--rows=9"]) == 0
    printed = capsys.readouterr().out
    assert printed.replace("\n", "").isprintable() and r"u\x1b[2J\u202e\x9b\nv" in printed
    lines = [line.split() for line in printed.splitlines()]
    assert ["missing_label", "1"] in lines and ["small", "1"] in lines
    assert ["x", "numeric", "1", "25.0%", "1", "to", "4,"] in [line[:7] for line in lines]


def test_wide_characters_keep_a_table_aligned():
    assert (
        terminal.table([["東京", "1"], ["e\u0301", "22"]], right={1}) == "東京   1\ne\u0301     22"
    )


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--client=2"], "no client '2'. Try another --split, or an id such as '0"),
        (["--split=tarin"], "Did you mean 'train'?"),
        (["--split=test"], "is empty"),
        (["--rows=0"], "from 1 to 10,000"),
    ],
)
def test_rows_that_do_not_exist(data, capsys, flags, message):
    assert dispatch(["inspect", str(data), *flags]) == 2
    assert message in capsys.readouterr().err


@pytest.mark.parametrize("pattern", ["index/train/group-*", "clients/train/*", "manifest.json"])
def test_a_damaged_file_is_named(data, tmp_path, capsys, pattern):
    (path,) = shutil.copytree(data, tmp_path / "data").glob(pattern)
    path.write_bytes(path.read_bytes()[:-30])
    assert dispatch(["inspect", str(tmp_path / "data")]) == 2
    assert str(path) in capsys.readouterr().err


def test_the_folder_above_a_dataset_points_to_it(data, capsys):
    assert dispatch(["inspect", str(data.parent)]) == 2
    assert f"Did you mean {data}?" in capsys.readouterr().err


def test_it_imports_neither_tensorflow_nor_beam(data):
    command = [sys.executable, "-X", "importtime", "-m", "launch", "inspect", str(data)]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "Label skew" in done.stdout
    assert not imported & {"tensorflow", "keras", "apache_beam"}
