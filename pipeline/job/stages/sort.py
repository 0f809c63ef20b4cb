"""Sorts rows by client and time, and scatters them by client, in one task a few parts."""

import dataclasses
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from pipeline.job import parts, spills
from pipeline.job.by_client import runs
from pipeline.job.loads import Load
from pipeline.job.messages import Job, JobStage, Key, TaskMessage
from pipeline.prepared import indexes
from pipeline.prepared.manifest import CLIENT_ID

#: A walk holds a block of each run, so blocks are much smaller than shards.
_BLOCKS_A_SHARD = 256


@dataclasses.dataclass(frozen=True)
class SortTask:
    """Tells a sort task its rows, and the number of walk tasks."""

    load: Load
    groups: int


def run(job: Job, key: Key, inbox: list[SortTask]) -> Iterator[TaskMessage]:
    (task,) = inbox
    rows = _with_order(task.load.rows(job.config))
    order = runs.order(rows)
    groups, firsts = np.unique(
        indexes.group_of(rows["key"].to_numpy()[order], task.groups), return_index=True
    )
    with spills.writing(job.layout.scratch("sort", *key)) as spill:
        written = [
            runs.write(spill, rows.take(members), job.shard_bytes // _BLOCKS_A_SHARD)
            for members in np.split(order, firsts[1:])
        ]
    for group, each in zip(groups.tolist(), written, strict=True):
        yield TaskMessage(JobStage.WALK, each, (group,))


def _with_order(rows: pa.Table) -> pa.Table:
    """Adds the columns by which rows are sorted. Some jobs have no time to go by."""
    times = [rows[name] for name in ("time", "split_time") if name in rows.column_names]
    time = times[0] if times else np.zeros(len(rows), np.int8)
    return parts.with_columns(rows, {"time": time, "id": rows["example"].chunk(0).field(CLIENT_ID)})
