import gzip
import json

import pytest

from pipeline.errors import InputError
from pipeline.sources import leaf
from pipeline.sources.base import Column

USERS = {
    "007": {"x": [[0.0, 1.0], [0.5, 0.25]], "y": [3, 4]},
    "empty": {"x": [], "y": []},
    'é "user_data": {': {"y": [5], "x": [[1e-3, 2]]},
}
FILE = {"users": list(USERS), "num_samples": [2, 0, 1], "user_data": USERS}
WANTED = "user x:numbers y"
ROWS = [("007", [0, 1], "3"), ("007", [0.5, 0.25], "4"), (list(USERS)[2], [1e-3, 2], "5")]


@pytest.mark.parametrize(
    "content",
    [
        json.dumps(FILE),
        json.dumps(FILE, indent=2, ensure_ascii=False).replace("\n", "\r\n").encode("cp1252"),
        json.dumps({"user_data": USERS, "users": list(USERS), "about": {"a": {"x": [1]}}}),
        gzip.compress(json.dumps(FILE).encode("utf-16")),
    ],
    ids=["plain", "windows", "other order", "packed"],
)
def test_one_row_an_example(load, make_source, content):
    loaded = load("leaf", content, WANTED)
    assert (loaded.rows, loaded.numbers) == (ROWS, [0, 1, 2])
    assert loaded.pieces > 1
    source = make_source("leaf", content)
    assert source.names(source.inputs()[0]) == ["user", "x", "y"]


def test_a_long_list_of_users_is_passed_over(load, monkeypatch):
    monkeypatch.setattr(leaf, "_HEAD_BYTES", 64)
    content = json.dumps({**FILE, "users": list(range(200))}, indent=1).replace("0.25", '"no"')
    loaded = load("leaf", content.replace("\n", "\r\n"), WANTED)
    assert list(loaded.reasons) == [content[: content.index('"007"')].count("\n") + 1]


def test_an_item_of_x_is_a_column(load):
    tweets = {"ann": {"x": [["1", "Mon", "NO_QUERY", "ann", "so happy"]], "y": [1]}}
    assert load("leaf", json.dumps({"user_data": tweets}), "x.4").rows == [("so happy",)]


def test_flat_shares_of_white_are_an_image(load):
    content = json.dumps({"user_data": {"ann": {"x": [[1.0, 0.0, 0.2, 1.0]], "y": [1]}}})
    assert load("leaf", content, [Column("x", "image", shape=(2, 2, 1))]).rows == [
        ([255, 0, 51, 255],)
    ]


def test_a_user_with_uneven_lists_is_rejected(load):
    users = {"a": {"x": [1, 2], "y": [1]}, "b": {"x": [3], "y": [4]}}
    loaded = load("leaf", json.dumps({"user_data": users}), "user x y")
    assert (loaded.rows, loaded.numbers) == ([("b", "3", "4")], [2])
    assert loaded.reasons == {1: "the user 'a' has 2 of 'x' and 1 of 'y'"}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('{"x": 1}', "not LEAF's JSON"),
        ('{"user_data": {}}', "has no examples"),
        (json.dumps(FILE)[:-2], "cut short"),
        (json.dumps(FILE)[:-9], "cut short"),
        (json.dumps(FILE) * 2, "'user_data' twice"),
        (json.dumps(FILE).replace("0.5", "half"), 'the user "007" is not JSON'),
        (json.dumps({"user_data": {"a": None, **USERS}}), "expected a user's name"),
    ],
)
def test_a_wrong_file_is_explained(load, content, message):
    with pytest.raises(InputError, match=message):
        load("leaf", content, "user y")


def test_the_users_become_the_clients(prepare_data, tmp_path):
    path = tmp_path / "all_data.json"
    path.write_text(json.dumps(FILE))
    data = prepare_data(
        {"train": [str(path)]},
        source={"format": "leaf"},
        features={"y": "integer"},
        client={"column": "user"},
    )
    clients = {user: sorted(e["y"] for e in own) for user, own in data.clients("train").items()}
    assert clients == {user: own["y"] for user, own in USERS.items() if own["y"]}
