"""Hashes each row's client and features and scatters their tallies, in one task a few parts."""

import dataclasses
import itertools
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pipeline.job import client_ids, copies, fingerprints, ownership, parts, spills
from pipeline.job.messages import Job, JobStage, Key, TaskMessage
from pipeline.job.spills import Spill
from pipeline.prepared import indexes
from pipeline.prepared.manifest import CLIENT_ID, SPLITS
from pipeline.sections.client import ClientByColumn, OwnClients

#: A row is detailed with this many measurements, or a text, list or image of these sizes.
_MEASUREMENTS, _LONG_BYTES, _LONG_ITEMS = 2, 32, 8


@dataclasses.dataclass(frozen=True)
class MarkTask:
    """Tells a mark task its parts, the number of match tasks, and `ownership.tally`'s origin."""

    parts: list[parts.Part]
    groups: int
    origin: float


@dataclasses.dataclass(frozen=True)
class MarkResult:
    """Holds a mark task's parts, their `loads.Matches.marks`, and their counted split keys."""

    parts: list[parts.Part]
    marks: Spill
    split_keys: list[Spill]


@dataclasses.dataclass(frozen=True)
class Tallies:
    """Holds one mark task's tallies for one range of hashes.

    Attributes:
        clients: By `key`: its `rows`, and how many are `to_split` and in the files for `test`.
    """

    contents: Spill
    clients: Spill
    labels: Spill | None


def run(job: Job, key: Key, inbox: list[MarkTask]) -> Iterator[TaskMessage]:
    (task,) = inbox
    config, rows = job.config, parts.read(task.parts)
    examples, splits = rows["example"].chunk(0), rows["split"].to_numpy()
    keys = labels = np.zeros(len(rows), np.uint64)
    if config.split.within is not None:
        keys = client_ids.keys(rows["within"].chunk(0))
    elif isinstance(config.client, OwnClients):
        keys = client_ids.keys(examples.field(CLIENT_ID))
    if config.label:
        labels = fingerprints.of(examples.field(config.label.column))
    hashes = {"key": keys, "label": labels, **_contents(job, rows, keys)}
    marks = parts.with_columns(rows.select(["rank", "split"]), hashes)
    is_to_split, (distinct, owners) = splits == 0, np.unique(keys, return_inverse=True)
    kinds = {"rows": slice(None), "to_split": is_to_split, "test": splits == SPLITS.index("test")}
    counts = {
        name: np.bincount(owners[own], minlength=len(distinct)) for name, own in kinds.items()
    }
    clients = pa.table({"key": distinct, **counts})

    with spills.writing(job.layout.scratch("mark", *key)) as spill:

        def by_group(table: pa.Table, name: str) -> list[Spill]:
            groups = indexes.group_of(table[name].to_numpy(), task.groups)
            bounds = np.searchsorted(groups, range(task.groups + 1)).tolist()
            return [spill.add_table(table[start:end]) for start, end in itertools.pairwise(bounds)]

        tallies: list[Spill] | list[None] = [None] * task.groups
        if config.label and config.may_split_by_client:
            stored = examples.field(config.label.column).filter(is_to_split)
            by_client = ownership.tally(
                config.label, stored, distinct, owners[is_to_split], task.origin
            )
            tallies = by_group(by_client, "key")
        contents = by_group(copies.tally(marks), "content")
        scattered = zip(contents, by_group(clients, "key"), tallies, strict=True)
        split_keys = parts.count_split_keys(spill, config, rows.append_column("key", [keys]))
        own = pa.table({"owner": owners.astype(np.int32), "content": marks["content"]})
        marked = MarkResult(task.parts, spill.add_table(own), split_keys)
    for group, each in enumerate(scattered):
        yield TaskMessage(JobStage.MATCH, Tallies(*each), (group,))
    yield TaskMessage(JobStage.CHOOSE, marked)


def _contents(job: Job, rows: pa.Table, keys: np.ndarray) -> dict[str, np.ndarray]:
    """Returns each row's `content` and `ids`, and whether it `is_detailed`.

    A client that is a file is no part of them, so that files can be seen to overlap.
    """
    config, examples = job.config, rows["example"].chunk(0)
    names = _id_features(job)
    others = [examples.field(name) for name in sorted(config.features.keys() - names)]
    times = [rows[name].chunk(0) for name in ("split_time", "time") if name in rows.column_names]
    measured = (
        n for n in config.features.keys() - names if config.features[n].type != "categorical"
    )
    is_detailed = _are_detailed(list(map(examples.field, measured)), len(rows))
    if config.label and not config.label.is_text:
        # A measurement is seldom equal by chance, unlike a class, a count or a rating in halves.
        numbers = examples.field(config.label.column).to_numpy()
        others.append(pa.array(numbers, mask=2 * numbers == np.rint(2 * numbers)))
    is_column = config.split.within is not None or isinstance(config.client, ClientByColumn)
    none = np.zeros_like(keys)
    ids = fingerprints.of_rows(map(examples.field, sorted(names)), keys if is_column else none)
    return {
        "content": fingerprints.of_rows([*others, *times], ids),
        "ids": ids if names and not times else none,  # No id determines when a row happened.
        "is_detailed": is_detailed,
    }


def _id_features(job: Job) -> set[str]:
    """Returns the features that may name a thing other than the client, or that come by a join."""
    config = job.config
    names = {n for n, each in config.features.items() if each.type in ("categorical", "multi")}
    joined = {column for side in job.steps.sides for column in side.columns}
    names |= {name for name, column in config.feature_columns().items() if column in joined}
    return names - {config.client.column} if isinstance(config.client, ClientByColumn) else names


def _are_detailed(columns: list[pa.Array], rows: int) -> np.ndarray:
    details = np.zeros(rows, np.int32)
    for column in columns:
        if pa.types.is_floating(column.type):
            # Tenths and quarters are steps of a scale.
            with np.errstate(all="ignore"):
                steps = column.to_numpy(zero_copy_only=False) * 20
                details += np.abs(steps - np.rint(steps)) > 1e-3
        elif pa.types.is_nested(column.type):
            sizes = pc.list_value_length(column).fill_null(0).to_numpy()
            details[sizes >= _LONG_ITEMS] = _MEASUREMENTS
        elif not pa.types.is_integer(column.type):
            details[pc.binary_length(column).fill_null(0).to_numpy() >= _LONG_BYTES] = _MEASUREMENTS
        if details.min() >= _MEASUREMENTS:
            break
    return details >= _MEASUREMENTS
