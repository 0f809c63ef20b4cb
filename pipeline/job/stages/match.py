"""Adds up the tallies of contents and of clients, in one task a range of hashes."""

import dataclasses
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pipeline.job import copies, ownership, spills, sums
from pipeline.job.messages import Job, JobStage, Key, TaskMessage
from pipeline.job.spills import Spill
from pipeline.job.stages.mark import Tallies
from pipeline.sections.client import OwnClients


@dataclasses.dataclass(frozen=True)
class MatchResult:
    """Holds what one match task found.

    Attributes:
        clients, equals: For each load, its part of `loads.Matches`.
        sets, ids: What `copies.count_sets` and `copies.sample_ids` returned.
        known: How many clients have rows both to split and in the files for test.
        labels: What `ownership.measure` returned, if the split may go by client.
    """

    clients: list[Spill]
    equals: list[Spill]
    sets: Spill
    ids: Spill
    between_splits: copies.Overlap
    between_files: copies.Overlap
    known: int
    labels: tuple[ownership.LabelSpread, Spill, Spill] | None


def run(job: Job, key: Key, inbox: list[Tallies]) -> Iterator[TaskMessage]:
    contents = [each.contents.table() for each in inbox]
    loads = np.repeat(np.arange(len(inbox)), list(map(len, contents)))
    entries = pa.concat_tables(contents).append_column("load", [loads])
    equals, sets, between_splits, between_files = copies.match(entries)
    equals = equals.drop_columns(["rank", "split", "label", "ids", "rows"]).sort_by("load")
    bounds = np.searchsorted(equals["load"].to_numpy(), range(len(inbox) + 1))

    tallies = [each.clients.table() for each in inbox]
    totals = sums.add_up([pa.concat_tables(tallies)], "key").sort_by("key")
    keys, rows, to_split, test = (column.to_numpy() for column in totals.columns)
    least = isinstance(job.config.client, OwnClients) and job.config.client.min_examples
    stays = rows >= (least or 0)
    before, clients, labels = np.zeros(len(totals), np.int64), [], None
    with spills.writing(job.layout.scratch("match", *key)) as spill:
        for tally in tallies:
            own = np.searchsorted(keys, tally["key"].to_numpy())
            counts = pa.table({"key": keys[own], "before": before[own], "to_split": to_split[own]})
            clients.append(spill.add_table(counts))
            before[own] += tally["rows"].to_numpy()
        if tables := [each.labels.table() for each in inbox if each.labels]:
            cells = pa.concat_tables(tables)
            cells = cells.filter(pc.is_in(cells["key"], pa.array(keys[stays])))
            spread, classes, commonest = ownership.measure(cells)
            labels = spread, spill.add_table(classes), spill.add_table(commonest)
        matched = MatchResult(
            clients,
            [
                spill.add_table(equals[bounds[load] : bounds[load + 1]])
                for load in range(len(inbox))
            ],
            spill.add_table(copies.count_sets(sets)),
            spill.add_table(copies.sample_ids([sets])),
            between_splits,
            between_files,
            int((stays & (to_split > 0) & (test > 0)).sum()),
            labels,
        )
    yield TaskMessage(JobStage.CHOOSE, matched)
