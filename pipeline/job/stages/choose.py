"""A barrier: chooses what to hold out, checks what the files share, and sends the rows on."""

import dataclasses
import math
from collections import Counter
from collections.abc import Iterator

import pyarrow as pa

from pipeline.data_config import DataConfig
from pipeline.errors import InputError
from pipeline.job import copies, ownership, spills, sums
from pipeline.job.loads import Load, Matches
from pipeline.job.messages import Job, Key, Message, Stage
from pipeline.job.parts import Part
from pipeline.job.stages.divide import MAX_SHARDS, Census, divide
from pipeline.job.stages.mark import Marked
from pipeline.job.stages.match import Matched
from pipeline.job.stages.sort import Sorting
from pipeline.manifest import Splitting
from pipeline.sections.client import OwnClients


def run(job: Job, key: Key, inbox: list[Census | Marked | Matched]) -> Iterator[Message]:
    (census,) = (value for value in inbox if isinstance(value, Census))
    marked = [value for value in inbox if isinstance(value, Marked)]
    matched = [value for value in inbox if isinstance(value, Matched)]
    config, examples = job.config, [part for each in marked for part in each.parts]
    splitting = _choose(config, census, matched)
    overlap = sum((each.overlap for each in matched), copies.Overlap())
    by = splitting.by if config.split.holds_out else None
    clients_overlap = _check_overlap(overlap, examples, census, by)
    if clients_overlap:
        splitting = splitting.model_copy(update={"clients_overlap": True})
    warnings = [*census.warnings, *_review(config, splitting)]
    census = dataclasses.replace(census, splitting=splitting, warnings=warnings)

    keys = copies.with_few_values(sums.add_up((each.sets.table() for each in matched), "key"))
    with spills.writing(job.layout.scratch("choose")) as spill:
        few_values = spill.add_table(pa.table({"key": keys}))
    loads = []
    for number, own in enumerate(marked):
        clients, equals = [m.clients[number] for m in matched], [m.equals[number] for m in matched]
        matches = Matches(own.marks, clients, equals, few_values, clients_overlap)
        loads.append(Load(own.parts, matches))
    if not config.goes_by_client:
        yield from divide(job, census, loads, [lots for each in marked for lots in each.lots])
        return
    yield Message(Stage.DIVIDE, census)
    size = sum(part.table.size for part in examples)
    groups = min(math.ceil(size / (job.shard_bytes // 2)), MAX_SHARDS)
    for number, load in enumerate(loads):
        yield Message(Stage.SORT, Sorting(load, groups), (number,))


def _choose(config: DataConfig, census: Census, matched: list[Matched]) -> Splitting:
    has_clients = isinstance(config.client, OwnClients) and config.split.within is None
    known = sum(m.known for m in matched) if has_clients and "test" in census.own_files else None
    labels = [each.labels for each in matched if each.labels]
    if not labels:
        return Splitting(by=config.split.by or "example", known_clients=known)
    spread = sum((own for own, _ in labels), ownership.Spread())
    classes = sums.add_up((spill.table() for _, spill in labels), "class")
    share = spread.share(classes)
    is_called_for = config.split.holds_out and ownership.belongs_to_client(config, share)
    is_possible = ownership.can_hold_out(spread.clients, len(classes))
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
    overlap: copies.Overlap, examples: list[Part], census: Census, by: str | None
) -> bool:
    """Refuses copies that it cannot keep on one side. Returns whether it must, across clients."""
    files, splits, carved = Counter[int | None](), Counter[str](), Counter[int | None]()
    for part in examples:
        files[part.rank] += part.examples
        splits[part.split or "train"] += part.examples
        carved[part.rank] += part.examples * part.is_carved

    def found(shared: copies.Shared, sides: list[int]) -> str | None:
        if not (shared.files and shared.is_overlap(overlap.by_chance, sides, [*files.values()])):
            return None
        first, second = (census.paths[rank] for rank in shared.files)
        return f"share {shared.rows:,} copied rows, as {first} and {second} do"

    if fault := found(overlap.between_splits, [*splits.values()]):
        raise InputError(
            f"data.source.files: the files of different splits {fault}, so a model would be "
            "scored on rows that it has seen. Remove the copies, or list the files without their "
            "splits, which keeps copies on one side."
        )
    fault = found(overlap.between_clients, [*carved.values()])
    if fault and by == "client":
        raise InputError(
            f"data.client: each file is a client, but they {fault}, so a held-out client would "
            "not be new. Remove the copies, or name the column that says whose a row is."
        )
    return bool(fault) and by == "example"
