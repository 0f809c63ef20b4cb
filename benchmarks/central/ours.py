"""Times fedbeam's trainer by its TensorBoard events' clock, so that all its writing counts."""

import itertools
import statistics
from pathlib import Path

from benchmarks import events
from benchmarks.central.workloads import Lap, Workload
from training.run import train
from training.runs.run_folder import RunFolder


def measure(workload: Workload, data: Path, output: Path, laps: int) -> list[Lap]:
    """Times `laps` laps after one of warm-up."""
    steps = (laps + 1) * workload.lap + 1  # The last row is late by its evaluation, so in no lap.
    central = {
        "batch_size": workload.batch_size,
        "steps_per_loop": workload.per_call,
        # `fit` neither evaluates nor saves here.
        **dict.fromkeys(("steps", "steps_per_eval", "steps_per_checkpoint"), steps),
        "evaluate_on": "test",
        "search": False,
        **workload.central,
    }
    train({"model": workload.model, "central": central}, data, output)
    clock, rows = events.clock(output), RunFolder(output).read_metrics()
    return [
        Lap(
            clock[stop] - clock[start],
            statistics.mean(row["train/loss"] for row in rows if start < row["step"] <= stop),
        )
        for start, stop in itertools.pairwise(range(workload.lap, steps, workload.lap))
    ]
