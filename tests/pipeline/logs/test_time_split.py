import datetime

import numpy as np
import pytest

from pipeline.job import splitting
from pipeline.prepared.manifest import SPLITS
from pipeline.sections.split import SplitShares


def oracle(times, validation, test):
    """Tries every cut between different times. Of two as near, it takes the earlier."""
    left, splits = sorted(times), []
    for share in (test, validation):
        cuts = [n for n in range(1, len(left)) if left[n] != left[n - 1]]
        goal = len(left) - round(share * len(times))
        cut = min(cuts, key=lambda n: abs(n - goal)) if share and cuts else len(left)
        left, splits = left[:cut], [left[cut:], *splits]
    return [left, *splits]


@pytest.mark.parametrize("span", [1, 3, 40, 10**9, 2**63 - 1])
def test_cuts_equal_those_of_a_full_sort(span):
    rng = np.random.default_rng(span)
    for _ in range(40):
        times = rng.choice(rng.integers(-span, span, rng.integers(1, 30)), rng.integers(1, 60))
        validation, test = rng.choice([0, 0.01, 0.1, 0.45], 2).tolist()
        keys = splitting.time_keys(times)
        parts = [
            np.unique(some, return_counts=True) for some in np.array_split(keys, 3) if len(some)
        ]
        shares = SplitShares(validation=validation, test=test)
        cuts, sizes = splitting.by_time(shares, len(times), parts.copy)

        expected = oracle(times.tolist(), validation, test)
        assert [sorted(times[cuts.splits(keys) == n].tolist()) for n in range(3)] == expected
        assert sizes == list(map(len, expected))


def test_the_latest_rows_of_all_train_files_are_held_out(write_table, prepare_data):
    days = np.random.default_rng(0).integers(0, 90, 300).tolist()
    dates = [f"{datetime.date(1969, 11, 20) + datetime.timedelta(n):%d.%m.%Y}" for n in days]
    files = {
        "train": [
            write_table("a.csv", row=range(100), day=dates[:100]),
            write_table("b.csv", row=range(100, 301), day=[*dates[100:], ""]),
        ],
        "test": write_table("c.csv", row=[301], day=[""]),
    }
    split = {"by": "time", "column": "day", "format": "%d.%m.%Y", "validation": 0.1, "test": 0.2}
    data = prepare_data(files, split=split, piece_bytes=900, shard_bytes=3000)

    found = [sorted(days[row] for row in data.values(name, "row") if row < 300) for name in SPLITS]
    assert found == oracle(days, 0.1, 0.2)
    assert data.by_row()[301] == {"split": "test"}
    assert data.manifest.counters["missing_time"] == 1


def test_a_single_time_stays_in_train(write_table, prepare_data):
    path = write_table(row=range(20), day=["2024-01-01"] * 20)
    manifest = prepare_data(path, split={"by": "time", "column": "day"}).manifest
    assert manifest.splits["train"].examples == 20
    assert "too few different times" in manifest.warnings[0]
