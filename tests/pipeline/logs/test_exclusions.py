import gzip
import re
from pathlib import Path

import openpyxl
import pytest

from pipeline.errors import InputError
from pipeline.job.rows.exclusions import Exclusions
from pipeline.sections.client import ExcludeClients

IDS = ["007", "Zoë", "1e5"]
PLAIN = "007\nZoë\n1e5\n"
USERS = {"client": {"column": "user"}}


def read(tmp_path, content, **keys):
    path = tmp_path / "ids"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    exclusions = Exclusions.open(ExcludeClients(file=str(path), **keys), "user_id")
    return exclusions.listed.get().values.to_pylist()


@pytest.mark.parametrize(
    "content",
    [
        PLAIN,
        "\ufeff007\r\n\r\n  Zoë \r\n1e5",
        "007\rZoë\r007\r1e5\r",
        PLAIN.encode("utf-16"),
        PLAIN.encode("cp1252"),
        gzip.compress(PLAIN.encode(), mtime=0),
        "User ID\n" + PLAIN,
        '"user_id"\n"007"\n\'Zoë\',\n1e5;;\n',
        ',user_id,why\n0,007,"asked, twice"\n1,Zoë,\n2,1e5,x\n',
        "sep=;\nwhy;user_id\na;007\n\nb;Zoë\nc;1e5\n",
        "user_id\twhen\n007\t1\nZoë\t2\n1e5\t3\n",
        "007, Zoë, 1e5\n",
        '["007",\n "Zo\\u00eb", 1e5]',
    ],
)
def test_every_way_to_save_a_list_gives_the_same_ids(tmp_path, content):
    assert read(tmp_path, content) == IDS


def test_a_comment_hides_no_id_and_a_quoted_id_keeps_its_comma(tmp_path):
    assert set(read(tmp_path, '# left, in May\n"Doe, J"\n#7\n')) >= {"Doe, J", "#7"}
    assert "Doe" not in read(tmp_path, '"Doe, J"\n')


def test_a_table_needs_its_column_named(tmp_path):
    table = "who,why\n007,asked\n"
    with pytest.raises(InputError, match=r"line 1: .* data\.exclude_clients\.column"):
        read(tmp_path, table)
    assert read(tmp_path, table, column="who") == ["007"]
    with pytest.raises(InputError, match="no column 'whom'"):
        read(tmp_path, table, column="whom")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"PK\x03\x04....", "no workbook"),
        ("1.23457E+15\n", "has rounded"),
        ('user_id,why\n1,"unclosed\n2,x\n', "quotes"),
        ("Дмитрий\n".encode("cp1251"), r"data\.exclude_clients\.encoding"),
    ],
)
def test_an_unreadable_list_is_refused(tmp_path, content, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, content)


def test_listed_clients_leave_and_nothing_else_moves(write_table, prepare_data, visits, tmp_path):
    path, ids = write_table(**visits), write_table("ids.csv", user=["001", "005", "nobody"])
    before = prepare_data(path, **USERS).by_row()
    keys = {"exclude_clients": ids, "output": tmp_path / "out", **USERS}
    data = prepare_data(path, piece_bytes=20_000, **keys)

    assert data.by_row() == {
        r: e for r, e in before.items() if e["client_id"] not in (b"001", b"005")
    }
    assert data.manifest.counters["excluded_client"] == data.manifest.filtered > 0
    assert not data.manifest.warnings
    Path(ids).write_text("001\n")
    with pytest.raises(InputError, match=r"ids\.csv has changed"):
        prepare_data(path, **keys)


def test_ids_that_match_nobody_are_warned_of(write_table, prepare_data):
    path, ids = write_table(row=range(2), user=["7", "8"]), write_table("i", user=["9"])
    data = prepare_data(path, exclude_clients=ids, split={"validation": 0, "test": 0}, **USERS)
    (warning,) = data.manifest.warnings
    assert "nobody was left out" in warning


@pytest.mark.parametrize(
    ("listed", "held"),
    [
        ("1", "001"),
        ("u7@x.org", "U7@x.org"),
        ("1.0", "1"),
        ("1e+05", "100000"),
        ("1500000", "1.5e+06"),
    ],
)
def test_an_id_in_another_spelling_stops_the_job_until_told(
    write_table, prepare_data, listed, held
):
    path = write_table(row=range(3), user=[held, "gone", "other"])
    ids = write_table("ids", user=[listed, "gone"])
    with pytest.raises(InputError, match=re.escape(f"has '{listed}', and the data has '{held}'")):
        prepare_data(path, exclude_clients=ids, **USERS)
    for exact, rows in ((False, [2]), (True, [0, 2])):
        data = prepare_data(path, exclude_clients={"file": ids, "exact": exact}, **USERS)
        assert sorted(data.by_row()) == rows


def test_a_comment_may_follow_an_id(tmp_path):
    assert {"ann", "bo", "c"} <= set(read(tmp_path, 'ann\nbo # asked in May, twice\n"c"  #x\n'))


def test_the_list_may_be_a_workbook(tmp_path):
    book = openpyxl.Workbook()
    for row in [["why", "user_id"], *(["moved", id_] for id_ in [*IDS, 12])]:
        book.active.append(row)
    book.save(tmp_path / "book")
    assert read(tmp_path, (tmp_path / "book").read_bytes()) == [*IDS, "12"]


def test_the_dataset_keeps_no_unreadable_row_of_someone_who_left(write_table, prepare_data):
    path = write_table(row=["1", "x"], user=["bo", "ann"], secret=["", "diagnosis"])
    ids = write_table("ids", user=["ann"])
    data = prepare_data(path, exclude_clients=ids, max_rejected=1, **USERS)
    kept = (data.folder / "rejected/rows.jsonl").read_text()
    assert '"line": 3' in kept and "diagnosis" not in kept and ",ann" not in kept


def test_clients_that_are_files_can_be_left_out(write_table, prepare_data):
    files = [write_table("ann.csv", row=[0]), write_table("bo.csv", row=[1])]
    ids = write_table("ids", client_id=["ann"])
    assert list(prepare_data(files, client={"file": True}, exclude_clients=ids).by_row()) == [1]
