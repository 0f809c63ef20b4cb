"""Accounts for every row, numbers the rows, and sends them on to be matched. It is a barrier."""

import dataclasses
import itertools
import json
import logging
import math
from collections import Counter, defaultdict
from collections.abc import Iterator

import pyarrow as pa

from pipeline.errors import InputError
from pipeline.job import layout, parts
from pipeline.job.messages import Job, JobStage, Key, TaskMessage
from pipeline.job.rows.batch import Tally
from pipeline.job.stages.cut import Fingerprint
from pipeline.job.stages.divide import MAX_SHARDS, DatasetPlan
from pipeline.job.stages.mark import MarkTask
from pipeline.job.stages.read import PieceReport
from pipeline.prepared import counters, source_files
from pipeline.sections.client import ClientByFile
from pipeline.sources.base import Input

log = logging.getLogger("fedbeam")

#: About what a row costs the task that matches it.
_MATCH_BYTES = 128
#: Files with fewer rows can be equal by chance, and more easily where each is a client's own.
_FEWEST_TWICE, _FEWEST_TWICE_AS_CLIENTS = 5, 20


def run(job: Job, key: Key, inbox: list[Fingerprint | PieceReport]) -> Iterator[TaskMessage]:
    fingerprints = [value for value in inbox if isinstance(value, Fingerprint)]
    pieces = [value for value in inbox if isinstance(value, PieceReport)]
    warnings = _keep_rejected(job, pieces)
    rows: Counter[int] = Counter()
    tally = Tally()
    numbered: list[parts.Part] = []
    for piece in pieces:
        rank = piece.input.rank
        numbered += [dataclasses.replace(part, rank=rank, first=rows[rank]) for part in piece.parts]
        rows[rank] += piece.rows
        tally.add(piece.tally)
    warnings += [f"{f.input.paths[0]} has no rows." for f in fingerprints if not rows[f.input.rank]]
    _refuse_twice(job, fingerprints, rows)
    warnings += job.steps.review(tally)
    if not any(part.is_to_split for part in numbered):
        raise _empty_train(pieces)
    log.info("read %s rows; shuffling", f"{rows.total():,}")

    # The order in which the other counters first turn up depends on how the files were cut.
    others = sorted(tally.counts.keys() - counters.dropped(tally.counts).keys())
    plan = DatasetPlan(
        sources=[*(file for each in fingerprints for file in each.files), *job.steps.files],
        paths={f.input.rank: f.input.paths[0] for f in fingerprints},
        own_files={f.input.split for f in fingerprints if f.input.split},
        rows_read=rows.total(),
        rejected=sum(piece.rejected for piece in pieces),
        counters=counters.dropped(tally.counts) | {name: tally.counts[name] for name in others},
        types=_common_types([piece for piece in pieces if piece.parts]),
        linked_sha256=_keep_linked(job, pieces),
        warnings=warnings,
    )
    yield TaskMessage(JobStage.CHOOSE, plan)
    size = _MATCH_BYTES * sum(part.examples for part in numbered)
    groups, origin = min(math.ceil(size / job.shard_bytes), MAX_SHARDS), _origin(job, numbered[0])
    for number, batch in enumerate(parts.batches(numbered, job.shard_bytes // 2)):
        yield TaskMessage(JobStage.MARK, MarkTask(batch, groups, origin), (number,))


def _origin(job: Job, first: parts.Part) -> float:
    label = job.config.label
    if not (label and label.type == "number" and job.config.may_split_by_client):
        return 0.0
    return first.table.table()["example"].chunk(0).field(label.column)[0].as_py()


def _refuse_twice(job: Job, fingerprints: list[Fingerprint], rows: Counter[int]) -> None:
    """Refuses an input that is another under a new name, packed or not."""
    are_clients = isinstance(job.config.client, ClientByFile)
    alike = defaultdict[tuple[int | str, ...], list[Fingerprint]](list)
    for each in fingerprints:
        if rows[each.input.rank] >= (_FEWEST_TWICE_AS_CLIENTS if are_clients else _FEWEST_TWICE):
            alike[rows[each.input.rank], *each.starts].append(each)
    for suspects in (each for each in alike.values() if len(each) > 1):
        seen: dict[tuple[str, ...], Input] = {}
        for each in suspects:
            second = each.input
            first = seen.setdefault(tuple(map(source_files.unpacked_sha256, each.files)), second)
            if first.paths == second.paths:  # Also where a source takes several inputs from a file.
                continue
            harm = "which doubles its rows"
            if first.split != second.split:
                harm = f"so {second.split} repeats the rows of {first.split}"
            raise InputError(
                f"data.source.files: {second.paths[0]} is a copy of {first.paths[0]}, {harm}. "
                "Leave one of them out."
            )


def _keep_rejected(job: Job, pieces: list[PieceReport]) -> list[str]:
    """Writes the rejected rows, and returns a warning of them unless they are too many."""
    firsts = [(piece.input, piece.first_rejected) for piece in pieces if piece.first_rejected]
    if not firsts:
        return []
    with job.layout.create(layout.REJECTED) as file:
        for piece in pieces:
            if piece.rejected:
                file.write(piece.rejections.read())
    rejected, rows = sum(p.rejected for p in pieces), sum(p.rows for p in pieces)
    input, first = firsts[0]
    finding = f"{rejected:,} of {rows:,} rows could not be read"
    example = f"The first is {input.paths[0]}, line {first.line}: {first.reason.rstrip('.')}."
    if rejected / rows > job.config.max_rejected:
        raise InputError(
            f"{finding}, more than the share data.max_rejected ({job.config.max_rejected:g}). "
            f"{example} All are in {job.layout.path(layout.REJECTED)}. "
            "Mend the rows or the config, or raise data.max_rejected."
        )
    return [f"{finding}. {example} All are in {layout.REJECTED}."]


def _keep_linked(job: Job, pieces: list[PieceReport]) -> str | None:
    """Lists the files that cells name, and returns their checksum."""
    lists = [piece.linked for piece in pieces if piece.linked]
    joined = [file for side in job.steps.sides for file in side.contents.get().linked]
    if not (lists or joined):
        return None
    own = (file for spill in lists for file in json.loads(spill.read()))
    with job.layout.create(source_files.LINKED) as file:
        table = pieces[0].input.paths[0]
        return source_files.write_linked(file, itertools.chain(own, joined), table)


def _empty_train(pieces: list[PieceReport]) -> InputError:
    lost: Counter[str] = Counter()
    for piece in pieces:
        if piece.input.split in (None, "train"):
            lost["rejected"] += piece.rejected
            filtered = counters.dropped(piece.tally.counts)
            lost.update({f"filtered by {name}": count for name, count in filtered.items()})
    causes = ", ".join(f"{count:,} {cause}" for cause, count in lost.items() if count)
    if not causes:
        return InputError("The train split is empty: data.source.files holds no rows for it.")
    return InputError(
        f"The train split is empty. Of its {lost.total():,} rows: {causes}. "
        "Check data.filters, and the columns that the config names."
    )


def _common_types(pieces: list[PieceReport]) -> dict[str, pa.DataType]:
    first = pieces[0]
    for piece in pieces:
        for name, kind in piece.types.items():
            if kind != first.types[name]:
                here, there = (getattr(t, "shape", t) for t in (kind, first.types[name]))
                raise InputError(
                    f"data.features.{name}: it is {here} in {piece.input.paths[0]}, but {there} "
                    f"in {first.input.paths[0]}. Use files that agree."
                )
    return first.types
