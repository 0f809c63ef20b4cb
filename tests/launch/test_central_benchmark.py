"""That the central benchmark compares the same work, and judges it rightly."""

import pytest

from benchmarks.central import keras_fit, ours
from benchmarks.central.__main__ import summarize
from benchmarks.central.workloads import Lap, Workload
from pipeline.prepared.dataset import read_manifest


def test_both_trainers_do_the_same_work(table, tmp_path):
    whole = read_manifest(table).splits["train"].examples  # So the order cannot matter.
    workload = Workload(dict, {"name": "mlp", "hidden": [4]}, whole, lap=4, per_call=2)
    expected = [lap.loss for lap in ours.measure(workload, table, tmp_path, 2)]
    found = keras_fit.measure(workload, table, keras_fit.Setup(tuned=True, cached=True), 2)
    assert [lap.loss for lap in found] == pytest.approx(expected, rel=1e-5)


def test_the_verdicts():
    seconds = {"fedbeam": [1, 1, 9], "default": [3], "quick": [0.8], "slow": [5]}
    found = {name: [Lap(each, 0.5) for each in laps] for name, laps in seconds.items()}
    text = summarize(Workload(dict, {}, 10, lap=100, over_default=2), found)
    assert "| fedbeam | 1,000 | 10.000 | 0.500 |" in text
    assert "3.00 times as fast as default. The target of 2 is met" in text
    assert "0.80 times as fast as quick. The target of 1 is missed" in text
