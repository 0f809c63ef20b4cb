"""A barrier: finds the cuts between the splits, and sizes their shards.

Only a job that goes through its clients has it as a stage. Any other does this while it plans.
"""

import dataclasses
import math
from collections import Counter
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from pipeline import counters
from pipeline.errors import InputError
from pipeline.job import draws, parts, splitting
from pipeline.job.messages import Job, Key, Message, Stage
from pipeline.job.parts import Part
from pipeline.job.spills import Spill
from pipeline.job.stages.walk import Walked
from pipeline.manifest import SPLITS, SourceFile

#: Past this many, a split's shards grow instead: references number scatter tasks times shards.
MAX_SHARDS = 4096
#: Bounds a client index, however small the records are.
_SHARD_EXAMPLES = 1 << 18


@dataclasses.dataclass(frozen=True)
class Census:
    """What reading found.

    Attributes:
        own_files: The splits that the config gives files to.
        buckets: For each split, into how many ranges its shuffled order is cut, and its clients.
    """

    sources: list[SourceFile]
    own_files: set[str]
    rows_read: int
    rejected: int
    counters: dict[str, int]
    types: dict[str, pa.DataType]
    linked_sha256: str | None
    warnings: list[str]
    buckets: list[int] = dataclasses.field(default_factory=list)


@dataclasses.dataclass(frozen=True)
class Scattering:
    parts: list[Part]
    cuts: splitting.Cuts
    buckets: list[int]


def run(job: Job, key: Key, inbox: list[Census | Walked]) -> Iterator[Message]:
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
    yield from divide(job, dataclasses.replace(census, counters=dict(counts)), left)


def divide(job: Job, census: Census, examples: list[Part]) -> Iterator[Message]:
    cuts, sizes = _split(job, [part for part in examples if part.is_carved])
    for place, split in enumerate(SPLITS[1:], 1):
        sizes[place] += sum(part.examples for part in examples if part.split == split)
    record_bytes = sum(p.record_bytes for p in examples) / sum(p.examples for p in examples)
    shard_examples = min(max(job.shard_bytes / record_bytes, 1), _SHARD_EXAMPLES)
    buckets = [min(max(math.ceil(size / shard_examples), 1), MAX_SHARDS) for size in sizes]
    yield Message(Stage.DEAL, dataclasses.replace(census, buckets=buckets))
    for number, batch in enumerate(parts.batches(examples, job.shard_bytes // 2)):
        yield Message(Stage.SCATTER, Scattering(batch, cuts, buckets), (number,))


def _split(job: Job, carved: list[Part]) -> tuple[splitting.Cuts, list[float]]:
    """The cuts between the splits, and about how many of these examples each will have."""
    shares, seed = job.config.split, job.config.seed
    total, spills = sum(part.examples for part in carved), [p.lots for p in carved if p.lots]
    if shares.by == "leave_last_out":  # The walk has taken out what is held out.
        return splitting.Cuts(), [total, 0, 0]
    if shares.by == "time":
        return splitting.by_time(shares, total, lambda: map(_lots, spills))
    if shares.by == "client":
        lots, sizes = _add_up(spills)
        cuts = splitting.by_client(shares, lots)
        return cuts, np.bincount(cuts.splits(lots), sizes, len(SPLITS)).tolist()
    lazily = (part.draw(seed, draws.Purpose.SPLIT, part.table.table()) for part in carved)
    each = (1 - shares.validation - shares.test, shares.validation, shares.test)
    return splitting.by_example(shares, lazily), [total * share for share in each]


def _lots(spill: Spill) -> tuple[np.ndarray, np.ndarray]:
    table = spill.table()
    return table["lot"].to_numpy(), table["examples"].to_numpy()


def _add_up(spills: list[Spill]) -> tuple[np.ndarray, np.ndarray]:
    """Every different lot, sorted, and its number of examples."""
    lots: list[np.ndarray] = []
    sizes: list[np.ndarray] = []
    for spill in spills:
        own_lots, own_sizes = _lots(spill)
        lots.append(own_lots)
        sizes.append(own_sizes)
        # Merging only once the rest outgrows the total keeps time and memory linear.
        if spill is spills[-1] or sum(map(len, lots[1:])) >= len(lots[0]):
            distinct, places = np.unique(np.concatenate(lots), return_inverse=True)
            lots, sizes = [distinct], [np.bincount(places, np.concatenate(sizes))]
    return lots[0], sizes[0]
