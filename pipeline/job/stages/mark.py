"""One task a few parts: hashes each row's client and features, and scatters their tallies."""

import dataclasses
import itertools
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from pipeline import indexes
from pipeline.data_config import DataConfig
from pipeline.job import client_ids, copies, draws, fingerprints, ownership, parts, spills
from pipeline.job.messages import Job, Key, Message, Stage
from pipeline.job.spills import Spill
from pipeline.manifest import CLIENT_ID, SPLITS
from pipeline.sections.client import ClientByColumn, OwnClients


@dataclasses.dataclass(frozen=True)
class Marking:
    """`groups` is the number of tasks that match, and `origin` is for `ownership.tally`."""

    parts: list[parts.Part]
    groups: int
    origin: float


@dataclasses.dataclass(frozen=True)
class Marked:
    """`marks` has what `loads.Matches` says, and `lots` are those of `parts.count_lots`."""

    parts: list[parts.Part]
    marks: Spill
    lots: list[Spill]


@dataclasses.dataclass(frozen=True)
class Tallies:
    """One task's, for one range of hashes.

    Attributes:
        clients: By `key`: its `rows`, and how many are `carved` and in the files for `test`.
    """

    contents: Spill
    clients: Spill
    labels: Spill | None


def run(job: Job, key: Key, inbox: list[Marking]) -> Iterator[Message]:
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
    hashes = {"key": keys, "content": _contents(config, rows, keys), "label": labels}
    marks = parts.with_columns(rows.select(["rank", "split"]), hashes)
    is_carved, (distinct, owners) = splits == 0, np.unique(keys, return_inverse=True)
    kinds = {"rows": slice(None), "carved": is_carved, "test": splits == SPLITS.index("test")}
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
            stored = examples.field(config.label.column).filter(is_carved)
            found = ownership.tally(config.label, stored, distinct, owners[is_carved], task.origin)
            tallies = by_group(found, "key")
        contents = by_group(copies.tally(marks), "content")
        scattered = zip(contents, by_group(clients, "key"), tallies, strict=True)
        lots = parts.count_lots(spill, config, rows.append_column("key", [keys]))
        own = pa.table({"owner": owners.astype(np.int32), "content": marks["content"]})
        marked = Marked(task.parts, spill.add_table(own), lots)
    for group, each in enumerate(scattered):
        yield Message(Stage.MATCH, Tallies(*each), (group,))
    yield Message(Stage.CHOOSE, marked)


def _contents(config: DataConfig, rows: pa.Table, keys: np.ndarray) -> np.ndarray:
    """A client that is a file is no part of them, so that files can be seen to overlap."""
    examples = rows["example"].chunk(0)
    columns = [examples.field(name) for name in sorted(config.features)]
    columns += [rows[name].chunk(0) for name in ("split_time", "time") if name in rows.column_names]
    if config.label and not config.label.is_text:
        # A measurement is seldom equal by chance, unlike a class, a count or a rating in halves.
        numbers = examples.field(config.label.column).to_numpy()
        columns.append(pa.array(numbers, mask=numbers % 0.5 == 0))
    is_column = config.split.within is not None or isinstance(config.client, ClientByColumn)
    found = keys if is_column else np.zeros_like(keys)
    for column in columns:
        found = draws.mix(fingerprints.of(column), state=found)
    return found
