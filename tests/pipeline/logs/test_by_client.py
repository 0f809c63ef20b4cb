"""Histories and limits, and the merge that both rest on."""

from collections import Counter

import numpy as np
import pyarrow as pa
import pytest

from pipeline.errors import InputError
from pipeline.job import spills
from pipeline.job.by_client import runs
from pipeline.job.by_client.history import HistoryBuilder

USERS = {"column": "user"}
BY_TIME = {"by": "time", "column": "time"}
SMALL = {"piece_bytes": 2500, "shard_bytes": 16_000}


def earlier(users, times, values, length):
    """Each row's history, by looking at every other row."""
    order = sorted(range(len(users)), key=times.__getitem__)
    return [
        [values[n] for n in order if users[n] == user and times[n] < time and values[n]][-length:]
        for user, time in zip(users, times, strict=True)
    ]


def as_list(stored):
    return [value.decode() for value in (stored if isinstance(stored, list) else [stored])]


@pytest.fixture
def events():
    """600 rows, most of one user, with many ties in time and some missing items."""
    rng, count = np.random.default_rng(0), 600
    return {
        "row": list(range(count)),
        "user": np.where(rng.random(count) < 0.7, 0, rng.zipf(1.3, count) % 50).tolist(),
        "time": (1_700_000_000 + rng.integers(0, 120, count)).tolist(),
        "item": [f"i{n}" if n else "" for n in rng.integers(0, 12, count)],
        "label": rng.choice(["y", "n"], count).tolist(),
    }


@pytest.mark.parametrize("seed", range(30))
def test_histories_do_not_depend_on_where_the_rows_are_cut(seed):
    rng = np.random.default_rng(seed)
    count, length = rng.integers(1, 50), rng.integers(1, 5)
    users, times = rng.integers(0, 3, count), rng.integers(0, rng.integers(1, 12), count)
    values = [str(n) if rng.random() < 0.7 else None for n in range(count)]
    rows = pa.table({"id": users, "time": times, "value": pa.array(values, pa.string())})
    rows = rows.sort_by([("id", "ascending"), ("time", "ascending")])
    memory, step = HistoryBuilder(length), rng.integers(1, 9)

    found = [h for n in range(0, count, step) for h in memory.lists(rows[n : n + step]).to_pylist()]
    assert found == [history or None for history in earlier(*rows.to_pydict().values(), length)]


def test_a_merge_of_one_huge_client_is_sorted_and_holds_little_at_once(tmp_path):
    times = np.random.default_rng(0).integers(0, 50, 20_000)
    columns = {"key": times * 0, "id": ["u"] * len(times), "time": times, "rank": times * 0}
    rows = pa.table(columns | {"number": np.arange(len(times))})
    with spills.writing(str(tmp_path / "runs")) as spill:
        tables = (rows[start : start + 4000] for start in range(0, len(rows), 4000))
        written = [runs.write(spill, table.take(runs.order(table)), 2000) for table in tables]

    windows = list(runs.merge(written, 20_000))
    assert pa.concat_tables(windows)["number"].to_pylist() == times.argsort(kind="stable").tolist()
    assert max(window.nbytes for window in windows) < 40_000 < rows.nbytes / 10


def test_histories_reach_across_files_and_splits(write_table, prepare_data, events):
    halves = (slice(0, 250), slice(250, None))
    files = [write_table(f"{h.start}.csv", **{k: v[h] for k, v in events.items()}) for h in halves]
    keys = {
        "features": {"row": "integer", "item": {"type": "categorical", "max_size": 5}},
        "history": {"items": {"column": "item", "length": 4}, "labels": "label"},
        "label": {"column": "label", "map": {"y": "yes"}},
        "client": USERS,
        "split": BY_TIME,
    }
    data = prepare_data(files, **SMALL, **keys)

    rows, labels = data.by_row(), [label.replace("y", "yes") for label in events["label"]]
    for name, values, length in (("items", events["item"], 4), ("labels", labels, 10)):
        expected = earlier(events["user"], events["time"], values, length)
        assert [as_list(rows[row].get(name, [])) for row in events["row"]] == expected
        info = data.manifest.features[name]
        assert (info.type, info.max_length) == ("multi", length)
    features = data.manifest.features
    assert features["items"].vocabulary == features["item"].vocabulary
    assert sorted(features["labels"].vocabulary) == ["n", "yes"]
    threads = ["--direct_num_workers=2", "--direct_running_mode=multi_threading"]
    other = prepare_data(files, shard_bytes=SMALL["shard_bytes"], beam_args=threads, **keys)
    assert (other.contents(), other.manifest) == (data.contents(), data.manifest)


def test_files_by_split_keep_their_rows_and_no_history_shows_train_a_held_out_label(
    write_table, prepare_data
):
    files = {
        "train": write_table("a.csv", row=[0, 1], user="uu", time=["2020-01-01", ""], label="ab"),
        "test": write_table("b.csv", row=[2], user="u", time=["2021-01-01"], label="a"),
    }
    history = {"labels": {"column": "label", "time": "time"}}
    data = prepare_data(files, history=history, client=USERS, label={"column": "label"})

    assert (data.values("train", "labels"), data.values("test", "labels")) == ([None], [b"a"])
    assert data.manifest.counters["missing_time"] == 1
    write_table("b.csv", row=[2], user="u", time=["2019-01-01"], label="a")
    with pytest.raises(InputError, match="'u' has a train row after one of its held-out rows"):
        prepare_data(files, history=history, client=USERS, label={"column": "label"})


def test_limits_drop_small_clients_and_draw_from_large_ones(write_table, prepare_data, events):
    path, client = write_table(**events), USERS | {"min_examples": 3, "max_examples": 20}
    plain, data = prepare_data(path, client=USERS), prepare_data(path, client=client, **SMALL)

    rows, sizes = data.by_row(), Counter(events["user"])
    assert Counter(events["user"][row] for row in rows) == {
        user: min(size, 20) for user, size in sizes.items() if size >= 3
    }
    assert rows.items() <= plain.by_row().items()
    small, large = [n for n in sizes.values() if n < 3], [n for n in sizes.values() if n > 20]
    assert {name: count for name, count in data.manifest.counters.items() if count} == {
        "min_examples": sum(small),
        "min_examples/clients": len(small),
        "max_examples": sum(large) - 20 * len(large),
        "max_examples/clients": len(large),
    }
    drawn = [row for row in rows if events["user"][row] == 0]
    assert min(drawn) < 150 and max(drawn) > 450
    assert prepare_data(path, client=client).by_row() == rows
    assert prepare_data(path, client=client, seed=1).by_row().keys() != rows.keys()


def test_histories_come_before_limits_and_splits_after(write_table, prepare_data, events):
    data = prepare_data(
        write_table(**events),
        client=USERS | {"min_examples": 4, "max_examples": 4},
        history={"items": {"column": "item", "time": "time"}},
        split={"by": "client", "validation": 0.25, "test": 0},
    )
    expected = earlier(events["user"], events["time"], events["item"], 10)
    assert all(as_list(e.get("items", [])) == expected[row] for row, e in data.by_row().items())
    clients = sum(size >= 4 for size in Counter(events["user"]).values())
    assert data.manifest.splits["validation"].examples == 4 * round(clients / 4)


def test_a_limit_that_leaves_nothing_is_named(write_table, prepare_data):
    with pytest.raises(InputError, match=r"data\.client\.min_examples leaves out 3 rows"):
        prepare_data(write_table(row=range(3)), client={"file": True, "min_examples": 4})


def test_a_fault_in_reading_reaches_the_user(write_table, prepare_data):
    with pytest.raises(InputError, match="could not be read"):
        prepare_data(write_table(row=[1, 2, "x"]), client={"file": True, "max_examples": 4})
