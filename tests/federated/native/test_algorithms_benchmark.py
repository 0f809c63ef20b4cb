"""The verdicts of `benchmarks.algorithms`."""

from benchmarks.algorithms import summarize
from benchmarks.measurement import Measurement


def test_a_target_holds_for_median_and_mean_after_each_runs_warm_up():
    times = {"fedavg": [1, 1, 1], "fedprox": [1.2, 1.2, 1.2], "scaffold": [1, 1, 4]}
    runs = {name: [Measurement("1", [99, *each], 0.9)] * 2 for name, each in times.items()}
    text = summarize(runs, warm_up=1, has_targets=True)
    assert "1.20 by mean. The target of at most 1.3 is met" in text
    assert "1.00 times as long by median, 2.00 by mean. The target of at most 1.6 is missed" in text
    assert "target" not in summarize(runs, warm_up=1, has_targets=False)
