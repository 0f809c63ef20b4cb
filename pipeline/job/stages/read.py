"""Reads a piece, filters it, and spills its examples in their stored types, in one task each."""

import dataclasses
import json
from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from pipeline.job import dictionaries, example_weights, parts, spills
from pipeline.job.messages import Count, Job, JobStage, Key, TaskMessage
from pipeline.job.rows.batch import RowBatch, Tally
from pipeline.job.spills import Spill
from pipeline.job.stages.cut import Origin
from pipeline.prepared import counters
from pipeline.prepared.manifest import CLIENT_ID
from pipeline.sections.client import ClientByColumn, OwnClients
from pipeline.sections.data_config import DataConfig
from pipeline.sources.base import Column, Input, Rejected
from pipeline.sources.linked import noting


@dataclasses.dataclass(frozen=True)
class PieceReport:
    """Says what became of a piece's rows.

    Attributes:
        parts: Its examples, numbered among its own rows. Only joins make more than one part.
        tally: A filtered row is under the counter of the first condition that it failed.
        types: Each feature's type as the source gave it.
        rejections: The rejected rows, as JSON lines.
        linked: The files that its cells name, as a JSON list.
    """

    input: Input
    rows: int
    parts: list[parts.Part]
    tally: Tally
    rejected: int
    first_rejected: Rejected | None
    types: dict[str, pa.DataType]
    rejections: Spill
    linked: Spill | None


def run(job: Job, key: Key, inbox: list[tuple[Origin, Any]]) -> Iterator[TaskMessage | Count]:
    ((origin, description),) = inbox
    config, input = job.config, origin.input
    tally = Tally(Counter(dict.fromkeys(_counter_names(config), 0)))
    written, types = [], {}
    with spills.writing(job.layout.scratch("read", *key)) as spill, noting(*input.paths) as linked:
        rows = job.table.read(description)
        rejected = sorted(rows.rejected, key=lambda row: row.line)
        if config.exclude_clients:  # An unreadable row may be that of someone who has opted out.
            rejected = [dataclasses.replace(row, text="") for row in rejected]
        for batch in job.steps.apply(rows, job.shard_bytes // 2, tally):
            if batch := batch.filter(_passes(job, batch, origin, tally)):
                table = _table(config, batch, origin)
                written.append(parts.write(spill, table, input.split))
                types = {n: batch.columns[c].type for n, c in config.feature_columns().items()}
        rejections = spill.add(_json_lines(input, rejected))
        links = spill.add(json.dumps(linked).encode()) if linked else None
    first = rejected[0] if rejected else None
    yield TaskMessage(
        JobStage.PLAN,
        PieceReport(
            input, rows.count, written, tally, len(rejected), first, types, rejections, links
        ),
    )
    yield Count("rows_read", rows.count)
    yield Count("examples", sum(part.examples for part in written))
    yield Count("rejected", len(rejected))
    dropped = counters.dropped(tally.counts)
    for name, count in tally.counts.items():
        yield Count(f"filtered/{name}" if name in dropped else name, count)


def _counter_names(config: DataConfig) -> list[str]:
    """Returns the counters under which this stage can drop rows, in the order that it does."""
    return [
        *(counters.unmatched(n) for n, j in (config.join or {}).items() if j.unmatched == "drop"),
        *([counters.TRANSFORM] if config.transform else []),
        *([counters.EXCLUDED_CLIENT] if config.exclude_clients else []),
        counters.MISSING_LABEL,
        counters.MISSING_CLIENT,
        *([counters.MISSING_TIME] if config.split_time() or config.history else []),
        *(each.name for each in config.filters),
    ]


def _passes(job: Job, batch: RowBatch, origin: Origin, tally: Tally) -> np.ndarray:
    config, conditions = job.config, []
    if job.steps.exclusions:
        stay = job.steps.exclusions.passes(_clients(config, batch, origin))
        conditions.append((counters.EXCLUDED_CLIENT, stay))
    is_to_split = origin.input.split in (None, "train")
    required = [
        (counters.MISSING_LABEL, config.label.source_column if config.label else None),
        (counters.MISSING_CLIENT, _client_column(config)),
        (counters.MISSING_TIME, config.split_time() if is_to_split else None),
        (counters.MISSING_TIME, config.history_time()),
    ]
    conditions += [(name, batch.columns[c].is_valid()) for name, c in required if c]
    conditions += [(each.name, each.passes(batch.columns)) for each in config.filters]
    kept = np.ones(len(batch), bool)
    for name, passes in conditions:
        failed = kept & ~np.asarray(passes)
        tally.counts[name] += int(failed.sum())
        kept &= ~failed
    return kept


def _client_column(config: DataConfig) -> Column | None:
    return config.client.source_column if isinstance(config.client, ClientByColumn) else None


def _clients(config: DataConfig, batch: RowBatch, origin: Origin) -> pa.Array:
    column = _client_column(config)
    return batch.columns[column] if column else pa.repeat(origin.client, len(batch))


def _table(config: DataConfig, batch: RowBatch, origin: Origin) -> pa.Table:
    label, columns = config.label, batch.columns
    fields = {n: config.features[n].store(columns[c]) for n, c in config.feature_columns().items()}
    for name, feature in () if config.goes_by_client else config.features.items():
        if feature.type == "categorical":
            fields[name] = dictionaries.encoded_if_few(fields[name])
    if label:
        fields[label.column] = label.store(columns[label.source_column])
    if weight := config.weight_column():
        path = origin.input.paths[0]
        fields[weight.name] = example_weights.store(columns[weight], weight.name, path)
    if isinstance(config.client, OwnClients):
        fields[CLIENT_ID] = _clients(config, batch, origin)
    table = {"example": _struct(fields), "number": batch.numbers}
    for name, column in (("split_time", config.split_time()), ("time", config.history_time())):
        if column:
            table[name] = columns[column]
    if within := config.within_column():
        table["within"] = columns[within].fill_null("")
    if config.history:
        events = {}
        for name, history in config.history.items():
            is_label = name in config.label_histories()
            own = history.source_column(name)
            events[name] = fields[label.column] if label and is_label else columns[own]
        table["events"] = _struct(events)
    return pa.table(table)


def _struct(fields: dict[str, pa.Array]) -> pa.StructArray:
    return pa.StructArray.from_arrays(list(fields.values()), list(fields))


def _json_lines(input: Input, rejected: list[Rejected]) -> bytes:
    entries = ({"file": input.paths[0], **dataclasses.asdict(row)} for row in rejected)
    lines = "".join(json.dumps(entry, ensure_ascii=False) + "\n" for entry in entries)
    return lines.encode(errors="backslashreplace")
