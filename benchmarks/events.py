"""Reads when a run wrote each row of metrics. By this clock, all its writing counts."""

from pathlib import Path

from tensorboard.compat.proto import event_pb2

from pipeline.prepared.dataset import read_records


def clock(run: Path) -> dict[int, float]:
    """Returns `time.time()` by step or round. At 0 the run was about to compile its first."""
    events = (
        event_pb2.Event.FromString(record)
        for path in run.glob("tensorboard/events*")
        for records in read_records(str(path))
        for record in records
    )
    return {event.step: event.wall_time for event in events}
