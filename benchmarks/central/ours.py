"""Times fedbeam's trainer by its TensorBoard events' clock, so that all its writing counts."""

import itertools
import statistics
from pathlib import Path

import tensorflow as tf
from tensorboard.compat.proto import event_pb2

from benchmarks.central.workloads import Lap, Workload
from training.run import train
from training.runs.run_folder import TENSORBOARD, RunFolder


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
    records = tf.data.TFRecordDataset(
        [str(path) for path in (output / TENSORBOARD).glob("events*")]
    )
    events = map(event_pb2.Event.FromString, records.as_numpy_iterator())
    clock, rows = {e.step: e.wall_time for e in events}, RunFolder(output).read_metrics()
    return [
        Lap(
            clock[stop] - clock[start],
            statistics.mean(row["train/loss"] for row in rows if start < row["step"] <= stop),
        )
        for start, stop in itertools.pairwise(range(workload.lap, steps, workload.lap))
    ]
