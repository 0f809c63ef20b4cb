"""The benchmarks' peers do fedbeam's work, and memory is counted over all processes."""

import numpy as np
import pytest

from benchmarks.data import by_hand, cost, jobs, libraries, per_row, tables
from pipeline.reader import Reader
from pipeline.run import prepare


@pytest.fixture(scope="module")
def adult(tmp_path_factory):
    """The folder and the manifest of 300 rows that are written as Adult's are."""
    folder, rng = tmp_path_factory.mktemp("benchmark"), np.random.default_rng(0)

    def cell(name):
        words = ["a", "b"] if name == "income" else ["a", "b", "c", "?"]
        return str(rng.integers(90) if name in tables.ADULT_NUMBERS else rng.choice(words))

    (folder / "adult").mkdir()
    rows = (", ".join(map(cell, tables.ADULT_COLUMNS)) + "\n" for _ in range(150))
    (folder / "adult/adult.data").write_text("".join(rows) + "\n")
    return folder, prepare(tables.adult(folder, folder, copies=2), folder / "data")


def test_the_per_row_job_writes_the_same_records(adult):
    folder, _ = adult
    per_row.main(str(folder / tables.ROWS), str(folder / "theirs"), "2")
    assert jobs._digest(folder / "theirs") == jobs._digest(folder / "data")

    next((folder / "theirs").glob("test/*")).unlink()
    assert jobs._digest(folder / "theirs") != jobs._digest(folder / "data")


def test_the_pipelines_by_hand_deliver_the_reader_s_values(adult):
    folder, manifest = adult
    expected = by_hand.totals(Reader(folder / "data").batches(batch_size=16))
    *_, dataset = by_hand.setups(folder / "data", manifest, batch=16, window=50).values()

    np.testing.assert_allclose(by_hand.totals(dataset), expected, rtol=1e-5)
    assert by_hand.drain(dataset)() == manifest.splits["train"].examples


def test_the_libraries_give_what_our_plumbing_gives(adult, tmp_path):
    report = libraries.compare(tmp_path, adult[0], copies=1, repeats=1)
    assert "fedbeam makes a date of 0 of 7 wrong cells: []." in report


def test_memory_is_summed_over_the_process_tree(tmp_path, monkeypatch):
    (tmp_path / "hungry.py").write_text(
        "import os, time\n"
        "child = os.fork()\n"
        "held = b'x' * 100_000_000\n"
        "os.wait() if child else time.sleep(1)\n"
    )
    monkeypatch.chdir(tmp_path)
    assert cost.of_module(tmp_path / "log", "hungry").megabytes > 200
