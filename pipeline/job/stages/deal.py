"""Checks the labels, numbers the shards, and works out the partition. It is a barrier."""

import dataclasses
from collections import Counter
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pipeline.job import draws, spills, sums
from pipeline.job.messages import Job, JobStage, Key, TaskMessage
from pipeline.job.stages.divide import DatasetPlan
from pipeline.job.stages.scatter import ScatterResult
from pipeline.partitions.base import Partition
from pipeline.prepared.manifest import SPLITS, LabelInfo
from pipeline.sections.labels import Label


@dataclasses.dataclass(frozen=True)
class GatherTask:
    """Tells a gather task what to make of its bucket.

    Attributes:
        shard: Its number among the split's buckets that are not empty.
        groups: How many files the split's grouped copy has.
        starts: For each `class`, the `place` of the bucket's first example in the partition's line.
        runs: How the partition cuts that line.
    """

    shard: int
    groups: int
    starts: spills.Spill
    runs: spills.Spill | None


@dataclasses.dataclass(frozen=True)
class DealResult:
    """Holds what the deal stage passes on for the manifest."""

    plan: DatasetPlan
    label: LabelInfo | None
    warnings: list[str]


def run(job: Job, key: Key, inbox: list[DatasetPlan | ScatterResult]) -> Iterator[TaskMessage]:
    (plan,) = (value for value in inbox if isinstance(value, DatasetPlan))
    scattered = [value for value in inbox if isinstance(value, ScatterResult)]
    splitting = plan.splitting.model_copy(update={"copies": sum(s.copies for s in scattered)})
    plan = dataclasses.replace(plan, splitting=splitting)
    dealt = _review_labels(job, plan, scattered)
    keys = ["split", "class", "bucket"]  # The order of a partition's line.
    counts = sums.add_up((each.classes.table() for each in scattered), *keys)
    counts = counts.sort_by([(name, "ascending") for name in keys])
    lines = [counts.filter(pc.field("split") == split) for split in range(len(SPLITS))]
    messages = []
    with spills.writing(job.layout.scratch("deal")) as spill:
        runs: list[spills.Spill | None] = [None] * len(SPLITS)
        if isinstance(job.config.client, Partition):
            runs = list(map(spill.add_table, _partition(job.config.client, job.config.seed, lines)))
        for split, line in enumerate(lines):
            sizes, buckets = line["examples"].to_numpy(), line["bucket"].to_numpy()
            starts = pa.table({"class": line["class"], "place": np.cumsum(sizes) - sizes})
            for shard, bucket in enumerate(np.unique(buckets).tolist()):
                own = spill.add_table(starts.filter(buckets == bucket))
                task = GatherTask(shard, plan.buckets[split], own, runs[split])
                messages.append(TaskMessage(JobStage.GATHER, task, (split, bucket)))
    yield from messages
    yield TaskMessage(JobStage.FINISH, dealt)


def _review_labels(job: Job, plan: DatasetPlan, scattered: list[ScatterResult]) -> DealResult:
    label = job.config.label
    if not label:
        return DealResult(plan, None, [])
    tallies = {split: Counter[str]() for split in SPLITS}
    for each in scattered:
        for split, tally in each.labels.items():
            tallies[split].update(tally)
    info = label.describe(tallies)
    warnings = [*label.review(info, tallies, plan.own_files), *_single_classes(label, tallies)]
    return DealResult(plan, info, warnings)


def _single_classes(label: Label, tallies: dict[str, Counter[str]]) -> Iterator[str]:
    def count(split: str) -> int:
        names = pa.array(list(+tallies[split]), pa.string())
        return len(label.classes(names).unique() if label.is_text else names)

    for split in SPLITS[1:]:
        if count(split) == 1 < count("train"):
            yield (
                f"The {split} split has a single class, so its scores do not show whether a model "
                "tells classes apart. Hold out more, or change data.split."
            )


def _partition(partition: Partition, seed: int, lines: list[pa.Table]) -> Iterator[pa.Table]:
    """Yields the runs of each split."""
    names = pa.concat_tables(lines)["class"].unique().sort()

    def class_sizes(line: pa.Table) -> np.ndarray:
        sizes = np.zeros(len(names), np.int64)
        np.add.at(sizes, pc.index_in(line["class"], names).to_numpy(), line["examples"].to_numpy())
        return sizes

    train_sizes, *held_out = map(class_sizes, lines)
    rng = np.random.default_rng([seed, draws.DrawPurpose.PARTITION])
    train = partition.deal(train_sizes, rng)
    for runs in (train, *(partition.follow(train, train_sizes, sizes, rng) for sizes in held_out)):
        yield pa.table({"sizes": runs.sizes, "clients": runs.clients})
