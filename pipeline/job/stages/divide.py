"""Finds the bounds between the splits, and sizes their shards. It is a barrier.

Only a job that goes through its clients has it as a stage. Any other does this as it chooses.
"""

import dataclasses
import math
from collections import Counter
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from pipeline.errors import InputError
from pipeline.job import parts, splitting, sums
from pipeline.job.loads import Load
from pipeline.job.messages import Job, JobStage, Key, TaskMessage
from pipeline.job.spills import Spill
from pipeline.job.stages.walk import WalkResult
from pipeline.prepared import counters
from pipeline.prepared.manifest import SPLITS, SourceFile, Splitting

#: Past this many, a split's shards grow instead: references number scatter tasks times shards.
MAX_SHARDS = 4096
#: Bounds a client index, however small the records are.
_SHARD_EXAMPLES = 1 << 18


@dataclasses.dataclass(frozen=True)
class DatasetPlan:
    """Holds what reading found, and what the barriers have decided since.

    Attributes:
        paths: The first of each input, by its rank.
        own_files: The splits that the config gives files to.
        buckets: For each split, into how many ranges its shuffled order is cut, and its clients.
        classes: For each client `key`, its commonest `class`, if the job chose the split.
    """

    sources: list[SourceFile]
    paths: dict[int, str]
    own_files: set[str]
    rows_read: int
    rejected: int
    counters: dict[str, int]
    types: dict[str, pa.DataType]
    linked_sha256: str | None
    warnings: list[str]
    splitting: Splitting = dataclasses.field(default_factory=lambda: Splitting(by="example"))
    buckets: list[int] = dataclasses.field(default_factory=list)
    classes: list[Spill] = dataclasses.field(default_factory=list)


@dataclasses.dataclass(frozen=True)
class ScatterTask:
    """Tells a scatter task its rows, and how to split and shard them."""

    load: Load
    by: str
    cuts: splitting.SplitBounds
    buckets: list[int]


def run(job: Job, key: Key, inbox: list[DatasetPlan | WalkResult]) -> Iterator[TaskMessage]:
    (plan,) = (value for value in inbox if isinstance(value, DatasetPlan))
    walks = [value for value in inbox if isinstance(value, WalkResult)]
    counts = Counter(plan.counters)
    for walk in walks:
        counts.update(walk.counters)
    left = [part for walk in walks for part in walk.parts]
    if not any(part.is_to_split for part in left):
        limit = counters.MIN_EXAMPLES if counts[counters.MIN_EXAMPLES] else counters.MAX_EXAMPLES
        raise InputError(
            f"The train split is empty: data.client.{limit} leaves out {counts[limit]:,} rows. "
            "Loosen it, or check data.client."
        )
    loads = list(map(Load, parts.batches(left, job.shard_bytes // 2)))
    split_keys = [spill for walk in walks for spill in walk.split_keys]
    yield from divide(job, dataclasses.replace(plan, counters=dict(counts)), loads, split_keys)


def divide(
    job: Job, plan: DatasetPlan, loads: list[Load], split_keys: list[Spill]
) -> Iterator[TaskMessage]:
    """Splits the rows and starts the scatter tasks, given `parts.count_split_keys`."""
    by, examples = plan.splitting.by, [part for load in loads for part in load.parts]
    cuts, sizes = _split(job, plan, loads, split_keys)
    record = plan.splitting.model_copy(update={"swaps": cuts.swaps})
    for place, split in enumerate(SPLITS[1:], 1):
        sizes[place] += sum(part.examples for part in examples if part.split == split)
    record_bytes = sum(p.record_bytes for p in examples) / sum(p.examples for p in examples)
    shard_examples = min(max(job.shard_bytes / record_bytes, 1), _SHARD_EXAMPLES)
    buckets = [min(max(math.ceil(size / shard_examples), 1), MAX_SHARDS) for size in sizes]
    yield TaskMessage(JobStage.DEAL, dataclasses.replace(plan, splitting=record, buckets=buckets))
    for number, load in enumerate(loads):
        yield TaskMessage(JobStage.SCATTER, ScatterTask(load, by, cuts, buckets), (number,))


def _split(
    job: Job, plan: DatasetPlan, loads: list[Load], spills: list[Spill]
) -> tuple[splitting.SplitBounds, list[float]]:
    """Returns the bounds between the splits, and about how many examples each gets by them."""
    shares, by = job.config.split, plan.splitting.by
    total = sum(part.examples for load in loads for part in load.parts if part.is_to_split)
    if by == "leave_last_out":  # The walk has taken out what is held out.
        return splitting.SplitBounds(), [total, 0, 0]
    if by == "time":
        return splitting.by_time(
            shares, total, lambda: (_key_counts(each.table()) for each in spills)
        )
    if by == "client":
        split_keys, sizes = _key_counts(
            sums.add_up((each.table() for each in spills), "split_key").sort_by("split_key")
        )
        if plan.classes:
            clients = pa.concat_tables(each.table() for each in plan.classes)
            own = parts.split_keys(by, job.config.seed, clients)
            stay = np.isin(own, split_keys)
            classes = clients["class"].to_numpy()[stay]
            cuts = splitting.by_client(shares, split_keys, len(np.unique(classes)))
            cuts = splitting.with_every_class(cuts, own[stay], classes)
        else:
            cuts = splitting.by_client(shares, split_keys)
        return cuts, np.bincount(cuts.splits(split_keys), sizes, len(SPLITS)).tolist()
    tables = (load.rows(job.config) for load in loads)
    lazily = (rows["split_key"].to_numpy()[rows["split"].to_numpy() == 0] for rows in tables)
    each = (1 - shares.validation - shares.test, shares.validation, shares.test)
    return splitting.by_example(shares, filter(len, lazily)), [total * share for share in each]


def _key_counts(table: pa.Table) -> tuple[np.ndarray, np.ndarray]:
    return table["split_key"].to_numpy(), table["examples"].to_numpy()
