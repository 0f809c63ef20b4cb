"""`fedbeam init` splits by time where neighbours in time give the label away, and only there."""

import csv

import numpy as np
import pytest

from launch.init import guess_config
from launch.init.split import find_time_column
from pipeline.run import prepare

SEEDS = range(3)


def panel(rng, series, length):
    """The times and the series of rows, and a walk for each series, all in a random order."""
    walks = rng.normal(size=(series, length)).cumsum(axis=1) + rng.normal(0, 50, (series, 1))
    order = rng.permutation(series * length)
    return (order % length).astype(float), order // length, walks.ravel()[order]


def clock(time, label, **keys):
    found = find_time_column({"t": time}, label.astype(float), **{"is_number": True, **keys})
    return found and found.column


@pytest.mark.parametrize("seed", SEEDS)
def test_walks_are_found_in_any_order_and_in_a_part_of_the_rows(seed):
    rng = np.random.default_rng(seed)
    time, _, walk = panel(rng, 1, 2000)
    assert clock(time, walk) and clock(time[:200], walk[:200])
    assert clock(time, walk > np.median(walk), is_number=False)
    assert clock(time, np.where(time == 7, 1e12, walk))
    found = find_time_column({"other": rng.random(2000), "t": time}, walk, is_number=True)
    assert found.column == "t"

    time, series, walk = panel(rng, 100, 12)
    assert clock(time, walk, client=series) and clock(time, walk, categories=[series])
    assert clock(time, walk, client=series // 10, categories=[series % 10])
    assert clock(time, walk, categories=[series // 10, series % 10])


@pytest.mark.parametrize("seed", SEEDS)
def test_labels_that_time_does_not_give_away_keep_the_default(seed):
    rng = np.random.default_rng(seed)
    time, client, _ = panel(rng, 100, 12)
    noise, level = rng.normal(size=1200), rng.normal(size=100)[client]
    in_turn = client * 12 + time  # Each client's rows are next to each other in time.
    for times in (time, in_turn):
        assert not clock(times, noise, client=client, categories=[rng.integers(3, size=1200)])
        assert not clock(times, level, client=client)
        assert not clock(times, level + noise / 10, client=client)
        assert not clock(times, level > 0, client=client, is_number=False)
        assert not clock(
            times, (level > 0) ^ (client < 5) & (time > 5), client=client, is_number=False
        )
    assert not clock(np.tile(in_turn, 3), np.tile(noise, 3))  # Copies agree, and say nothing.
    assert not clock(np.sort(time), np.sort(noise.reshape(12, 100)).ravel())  # Nor does a sort.
    assert not clock(time[:25], noise[:25])


def test_a_plain_number_is_a_time_only_if_no_series_repeats_it():
    rng = np.random.default_rng(0)
    built = rng.integers(1990, 2020, 900).astype(float)
    assert not clock(built, built + rng.normal(size=900), counters=["t"])
    time, series, walk = panel(rng, 9, 100)
    assert clock(time, walk, client=series, counters=["t"])


def write(path, **columns):
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([columns, *zip(*columns.values(), strict=True)])
    return path


@pytest.mark.parametrize("spelling", ["iso", "day_first", "counter"])
@pytest.mark.parametrize("clients", ["column", "files"])
def test_init_writes_a_split_that_holds_out_the_future(tmp_path, spelling, clients):
    rng = np.random.default_rng(0)
    steps, series, walk = panel(rng, 4, 100)
    days = (np.datetime64("2025-01-01") + steps.astype(int)).tolist()
    pattern = {"iso": "%Y-%m-%d", "day_first": "%d/%m/%Y"}.get(spelling)
    day = np.array([each.strftime(pattern) for each in days] if pattern else steps.astype(int))
    columns = {"day": day, "x": rng.normal(size=400), "price": walk}
    if clients == "column":
        paths = write(tmp_path / "rows.csv", shop=series, **columns)
    else:
        own = ({key: x[series == shop] for key, x in columns.items()} for shop in range(4))
        paths = [write(tmp_path / f"{name}.csv", **x) for name, x in zip("abcd", own, strict=True)]
    config = guess_config(
        paths, label="price", client="shop" * (clients == "column") or None
    ).config

    assert config["data"]["split"].items() >= {"by": "time", "column": "day"}.items()
    splits = prepare(config, tmp_path / "data").splits
    assert [split.examples for split in splits.values()] == [320, 40, 40]


@pytest.mark.parametrize(
    ("name", "start", "step"), [("timestamp", 1.6e9 + 0.5, 60), ("time", 0, 0.5), ("t", 0, 0.001)]
)
def test_a_time_with_fractions_is_a_clock(tmp_path, name, start, step):
    rng, columns = np.random.default_rng(0), {name: start + step * np.arange(400)}
    columns |= {"x": rng.normal(size=400), "y": rng.normal(size=400).cumsum()}
    config = guess_config(write(tmp_path / "rows.csv", **columns), label="y").config
    assert config["data"]["split"].items() >= {"by": "time", "column": name}.items()
    assert prepare(config, tmp_path / "data").splits["test"].examples == 40


@pytest.mark.parametrize("years", [2, 6])
def test_a_date_in_three_columns_is_split_by_year_or_warned_of(tmp_path, years):
    days = (np.datetime64("2018-01-01") + np.arange(365 * years)).tolist()
    columns = {part: [getattr(day, part) for day in days] for part in ("year", "month", "day")}
    walk = np.random.default_rng(0).normal(size=len(days)).cumsum()
    guess = guess_config(write(tmp_path / "rows.csv", **columns, y=walk), label="y")
    assert guess.config["data"]["split"].get("column") == ("year" if years == 6 else None)
    assert ("Neighbours in time" in str(guess.warnings)) == (years == 2)


def test_init_leaves_the_choice_to_the_job_where_time_says_nothing(tmp_path):
    rng, days = np.random.default_rng(0), np.datetime64("2025-01-01") + np.arange(300)
    path = write(tmp_path / "rows.csv", day=days, x=rng.normal(size=300), y=rng.normal(size=300))
    assert "by" not in guess_config(path, label="y").config["data"]["split"]
