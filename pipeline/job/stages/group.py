"""Merges the shards' fragments into a file ordered by client, in one task a group of clients.

Only the fragments' indexes are held whole. Records are copied a window at a time, so memory does
not depend on how large a client is.
"""

import dataclasses
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from pipeline.job import encoding, layout
from pipeline.job.messages import Job, JobStage, Key, TaskMessage
from pipeline.job.stages.gather import ClientFragment, client_index, client_order
from pipeline.prepared import indexes
from pipeline.prepared.manifest import SPLITS, ClientGroup


@dataclasses.dataclass(frozen=True)
class GroupResult:
    """Describes a written file of the grouped copy."""

    split: str
    number: int
    group: ClientGroup


def run(job: Job, key: Key, fragments: list[ClientFragment]) -> Iterator[TaskMessage]:
    split, number = SPLITS[key[0]], key[1]
    tables = [fragment.index.table() for fragment in fragments]
    owners = np.repeat(np.arange(len(tables)), list(map(len, tables)))
    stretches = pa.concat_tables(tables)
    offsets, sizes = stretches["offset"].to_numpy(), stretches["size"].to_numpy()
    order = client_order(stretches)
    windows = np.cumsum(sizes[order]) // max(job.shard_bytes // 2, 1)

    file, index = layout.client_group(split, number)
    with job.layout.create(file) as output:
        for window in np.split(order, np.flatnonzero(np.diff(windows)) + 1):
            # Each fragment is in the same order, so the window needs one range of it.
            stored = np.sort(window)
            data = b"".join(
                fragments[owners[own[0]]].records.part(offsets[own[0]], sizes[own].sum()).read()
                for own in np.split(stored, np.flatnonzero(np.diff(owners[stored])) + 1)
            )
            merged = encoding.split_bytes(data, sizes[stored]).take(stored.searchsorted(window))
            output.write(encoding.content(merged))
    clients = client_index(stretches.take(order))
    job.layout.write(index, indexes.to_bytes(clients))
    group = ClientGroup(file=file, index=index, clients=len(clients))
    yield TaskMessage(JobStage.FINISH, GroupResult(split, number, group))
