"""A barrier: finds the cuts between the splits, and sizes their shards.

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
from pipeline.job.stages.walk import Walked
from pipeline.prepared import counters
from pipeline.prepared.manifest import SPLITS, SourceFile, Splitting

#: Past this many, a split's shards grow instead: references number scatter tasks times shards.
MAX_SHARDS = 4096
#: Bounds a client index, however small the records are.
_SHARD_EXAMPLES = 1 << 18


@dataclasses.dataclass(frozen=True)
class Census:
    """What reading found.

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
class Scattering:
    load: Load
    by: str
    cuts: splitting.Cuts
    buckets: list[int]


def run(job: Job, key: Key, inbox: list[Census | Walked]) -> Iterator[TaskMessage]:
    (census,) = (value for value in inbox if isinstance(value, Census))
    walks = [value for value in inbox if isinstance(value, Walked)]
    counts = Counter(census.counters)
    for walk in walks:
        counts.update(walk.counters)
    left = [part for walk in walks for part in walk.parts]
    if not any(part.is_carved for part in left):
        limit = counters.MIN_EXAMPLES if counts[counters.MIN_EXAMPLES] else counters.MAX_EXAMPLES
        raise InputError(
            f"The train split is empty: data.client.{limit} leaves out {counts[limit]:,} rows. "
            "Loosen it, or check data.client."
        )
    loads = list(map(Load, parts.batches(left, job.shard_bytes // 2)))
    lots = [spill for walk in walks for spill in walk.lots]
    yield from divide(job, dataclasses.replace(census, counters=dict(counts)), loads, lots)


def divide(job: Job, census: Census, loads: list[Load], lots: list[Spill]) -> Iterator[TaskMessage]:
    """`lots` are those of `parts.count_lots`."""
    by, examples = census.splitting.by, [part for load in loads for part in load.parts]
    cuts, sizes = _split(job, census, loads, lots)
    found = census.splitting.model_copy(update={"swaps": cuts.swaps})
    for place, split in enumerate(SPLITS[1:], 1):
        sizes[place] += sum(part.examples for part in examples if part.split == split)
    record_bytes = sum(p.record_bytes for p in examples) / sum(p.examples for p in examples)
    shard_examples = min(max(job.shard_bytes / record_bytes, 1), _SHARD_EXAMPLES)
    buckets = [min(max(math.ceil(size / shard_examples), 1), MAX_SHARDS) for size in sizes]
    yield TaskMessage(JobStage.DEAL, dataclasses.replace(census, splitting=found, buckets=buckets))
    for number, load in enumerate(loads):
        yield TaskMessage(JobStage.SCATTER, Scattering(load, by, cuts, buckets), (number,))


def _split(
    job: Job, census: Census, loads: list[Load], spills: list[Spill]
) -> tuple[splitting.Cuts, list[float]]:
    """The cuts between the splits, and about how many of the carved examples each will have."""
    shares, by = job.config.split, census.splitting.by
    total = sum(part.examples for load in loads for part in load.parts if part.is_carved)
    if by == "leave_last_out":  # The walk has taken out what is held out.
        return splitting.Cuts(), [total, 0, 0]
    if by == "time":
        return splitting.by_time(shares, total, lambda: (_lots(each.table()) for each in spills))
    if by == "client":
        lots, sizes = _lots(sums.add_up((each.table() for each in spills), "lot").sort_by("lot"))
        if census.classes:
            clients = pa.concat_tables(each.table() for each in census.classes)
            own = parts.lots(by, job.config.seed, clients)
            stay = np.isin(own, lots)
            classes = clients["class"].to_numpy()[stay]
            cuts = splitting.by_client(shares, lots, len(np.unique(classes)))
            cuts = splitting.with_every_class(cuts, own[stay], classes)
        else:
            cuts = splitting.by_client(shares, lots)
        return cuts, np.bincount(cuts.splits(lots), sizes, len(SPLITS)).tolist()
    tables = (load.rows(job.config) for load in loads)
    lazily = (rows["lot"].to_numpy()[rows["split"].to_numpy() == 0] for rows in tables)
    each = (1 - shares.validation - shares.test, shares.validation, shares.test)
    return splitting.by_example(shares, filter(len, lazily)), [total * share for share in each]


def _lots(table: pa.Table) -> tuple[np.ndarray, np.ndarray]:
    return table["lot"].to_numpy(), table["examples"].to_numpy()
