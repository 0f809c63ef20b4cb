"""Chooses what to hold out, checks what the files share, and sends the rows on. It is a barrier."""

import dataclasses
import math
from collections import Counter
from collections.abc import Iterator

import pyarrow as pa

from pipeline.errors import InputError
from pipeline.job import copies, ownership, spills, sums
from pipeline.job.loads import Load, Matches
from pipeline.job.messages import Job, JobStage, Key, TaskMessage
from pipeline.job.parts import Part
from pipeline.job.stages.divide import MAX_SHARDS, DatasetPlan, divide
from pipeline.job.stages.mark import MarkResult
from pipeline.job.stages.match import MatchResult
from pipeline.job.stages.sort import SortTask
from pipeline.prepared.manifest import Splitting
from pipeline.sections.client import ClientByColumn, ClientByFile, OwnClients
from pipeline.sections.data_config import DataConfig


def run(
    job: Job, key: Key, inbox: list[DatasetPlan | MarkResult | MatchResult]
) -> Iterator[TaskMessage]:
    (plan,) = (value for value in inbox if isinstance(value, DatasetPlan))
    marked = [value for value in inbox if isinstance(value, MarkResult)]
    matched = [value for value in inbox if isinstance(value, MatchResult)]
    config, examples = job.config, [part for each in marked for part in each.parts]
    splitting = _choose(config, plan, matched)
    by = splitting.by if config.split.holds_out else None
    files_overlap = _check_overlap(config, matched, examples, plan, by)
    if files_overlap and isinstance(config.client, ClientByFile):
        splitting = splitting.model_copy(update={"clients_overlap": True})
    warnings = [*plan.warnings, *_review(config, splitting)]
    classes = [each.labels[2] for each in matched if each.labels]
    plan = dataclasses.replace(plan, splitting=splitting, warnings=warnings, classes=classes)

    keys = copies.with_few_values(sums.add_up((each.sets.table() for each in matched), "key"))
    others = copies.with_telling_ids(copies.sample_ids(each.ids.table() for each in matched))
    with spills.writing(job.layout.scratch("choose")) as spill:
        few_values, telling_ids = (spill.add_table(pa.table({"key": k})) for k in (keys, others))
    loads = []
    for number, own in enumerate(marked):
        clients, equals = [m.clients[number] for m in matched], [m.equals[number] for m in matched]
        matches = Matches(own.marks, clients, equals, few_values, telling_ids, files_overlap)
        loads.append(Load(own.parts, matches))
    if not config.goes_by_client:
        yield from divide(
            job, plan, loads, [split_keys for each in marked for split_keys in each.split_keys]
        )
        return
    yield TaskMessage(JobStage.DIVIDE, plan)
    size = sum(part.table.size for part in examples)
    groups = min(math.ceil(size / (job.shard_bytes // 2)), MAX_SHARDS)
    for number, load in enumerate(loads):
        yield TaskMessage(JobStage.SORT, SortTask(load, groups), (number,))


def _choose(config: DataConfig, plan: DatasetPlan, matched: list[MatchResult]) -> Splitting:
    has_clients = isinstance(config.client, OwnClients) and config.split.within is None
    known = sum(m.known for m in matched) if has_clients and "test" in plan.own_files else None
    labels = [each.labels for each in matched if each.labels]
    if not labels:
        return Splitting(by=config.split.by or "example", known_clients=known)
    spread = sum((own for own, _, _ in labels), ownership.LabelSpread())
    classes = sums.add_up((spill.table() for _, spill, _ in labels), "class")
    share = spread.share(classes)
    is_called_for = config.split.holds_out and ownership.belongs_to_client(config, share)
    is_possible = ownership.can_hold_out(spread.clients, len(classes), share)
    return Splitting(
        by="client" if is_called_for and is_possible else "example",
        client_share=share,
        too_few_clients=is_called_for and not is_possible,
        known_clients=known,
    )


def _review(config: DataConfig, splitting: Splitting) -> Iterator[str]:
    if splitting.known_clients and ownership.belongs_to_client(config, splitting.client_share):
        yield (
            "The label belongs to the client, and the files for test have "
            f"{splitting.known_clients:,} of train's clients. For a score on new clients, list all "
            "files without their splits."
        )


def _check_overlap(
    config: DataConfig,
    matched: list[MatchResult],
    examples: list[Part],
    plan: DatasetPlan,
    by: str | None,
) -> bool:
    """Refuses copies that it cannot keep on one side. Returns whether it must, across files."""
    if config.split.copies == "apart":
        return False
    files, splits, to_split = Counter[int | None](), Counter[str](), Counter[int | None]()
    for part in examples:
        files[part.rank] += part.examples
        splits[part.split or "train"] += part.examples
        to_split[part.rank] += part.examples * part.is_to_split

    def fault_of(overlap: copies.Overlap, sides: list[int]) -> str | None:
        shared = overlap.copied(sides, [*files.values()])
        if not shared.files:
            return None
        first, second = (plan.paths[rank] for rank in shared.files)
        return f"share {shared.rows:,} copied rows, as {first} and {second} do"

    way_out = "To use the files as they are, set data.split.copies: apart."
    if fault := fault_of(
        sum((m.between_splits for m in matched), copies.Overlap()), [*splits.values()]
    ):
        raise InputError(
            f"data.source.files: the files of different splits {fault}, so a model would be "
            "scored on rows that it has seen. Remove the copies, or list the files without their "
            f"splits, which keeps copies on one side. {way_out}"
        )
    overlap = sum((each.between_files for each in matched), copies.Overlap())
    # Different people name the same things. Only a column shows that it was the same person.
    is_ordinary = overlap.is_of_ids and not isinstance(config.client, ClientByColumn)
    fault = None if is_ordinary else fault_of(overlap, [*to_split.values()])
    are_clients = isinstance(config.client, ClientByFile)
    if fault and are_clients and by == "client":
        raise InputError(
            f"data.client: each file is a client, but they {fault}, so a held-out client would "
            f"not be new. Remove the copies, or name the column that says whose a row is. {way_out}"
        )
    return bool(fault or config.split.copies) and (by == "example" or not are_clients)
