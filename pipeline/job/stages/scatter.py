"""Gives each example its split and its place in the shuffled order, in one task a few parts.

A bucket is a range of that order within one split, and becomes one shard.
"""

import dataclasses
import itertools
from collections import Counter
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from pipeline.job import draws, parts, spills
from pipeline.job.messages import Job, JobStage, Key, TaskMessage
from pipeline.job.stages.divide import ScatterTask
from pipeline.partitions.base import Partition
from pipeline.prepared import indexes
from pipeline.prepared.manifest import SPLITS
from pipeline.sections.data_config import DataConfig


@dataclasses.dataclass(frozen=True)
class ScatterResult:
    """Says what one task sent where.

    Attributes:
        labels: The tally of each split.
        classes: How many `examples` of each `class` went to each `split` and `bucket`.
        copies: How many examples took their split from their content.
    """

    labels: dict[str, Counter[str]]
    classes: spills.Spill
    copies: int


def run(job: Job, key: Key, inbox: list[ScatterTask]) -> Iterator[TaskMessage]:
    (task,) = inbox
    config = job.config
    rows = _place(config, task)
    targets = rows["split"].to_numpy() << 32 | rows["bucket"].to_numpy()
    order = np.argsort(targets, kind="stable")
    targets, by_target = targets[order], rows.select(["example", "order", "key"]).take(order)
    starts = np.flatnonzero(np.diff(targets, prepend=-1)).tolist()
    messages = []
    with spills.writing(job.layout.scratch("scatter", *key)) as spill:
        for start, end in itertools.pairwise([*starts, len(rows)]):
            fragment = spill.add_table(by_target[start:end])
            messages.append(
                TaskMessage(JobStage.GATHER, fragment, divmod(int(targets[start]), 2**32))
            )
        counts = spill.add_table(_count_classes(config, rows))
    is_drawn = task.by == "example" and config.split.holds_out
    copies = int(rows["is_copy"].to_numpy().sum()) if is_drawn else 0
    yield from messages
    yield TaskMessage(JobStage.DEAL, ScatterResult(_tally(config, rows), counts, copies))


def classes(config: DataConfig, examples: pa.StructArray) -> pa.Array:
    """Returns each example's class for the partition: all the same, unless it goes by class."""
    if config.label and isinstance(config.client, Partition) and config.client.by_class:
        return config.label.classes(examples.field(config.label.column))
    return pa.repeat("", len(examples))


def _place(config: DataConfig, task: ScatterTask) -> pa.Table:
    rows = task.load.rows(config)
    given, ranks, numbers = (rows[name].to_numpy() for name in ("split", "rank", "number"))
    splits = np.where(given, given, task.cuts.splits(parts.split_keys(task.by, config.seed, rows)))
    order = draws.for_rows(config.seed, draws.DrawPurpose.ORDER, ranks, numbers)
    buckets = np.choose(splits, [indexes.group_of(order, count) for count in task.buckets])
    return parts.with_columns(rows, {"order": order, "split": splits, "bucket": buckets})


def _tally(config: DataConfig, rows: pa.Table) -> dict[str, Counter[str]]:
    if not config.label:
        return {}
    labels, splits = rows["example"].chunk(0).field(config.label.column), rows["split"].to_numpy()
    return {
        split: config.label.tally(labels.filter(splits == place))
        for place, split in enumerate(SPLITS)
    }


def _count_classes(config: DataConfig, rows: pa.Table) -> pa.Table:
    names = classes(config, rows["example"].chunk(0))
    keys = rows.select(["split", "bucket"]).append_column("class", names)
    counts = keys.group_by(keys.column_names, use_threads=False).aggregate([([], "count_all")])
    return counts.rename_columns({"count_all": "examples"})
