"""One task a piece: reads it, filters it, and spills its examples in their stored types."""

import dataclasses
import json
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from pipeline.data_config import MISSING_CLIENT, MISSING_LABEL, ClientByColumn, DataConfig
from pipeline.job import client_ids, encoding, spills
from pipeline.job.messages import Count, Job, Key, Message, Stage
from pipeline.job.spills import Spill
from pipeline.job.stages.cut import Origin
from pipeline.manifest import CLIENT_ID
from pipeline.sources.base import Input, Rejected, Rows


@dataclasses.dataclass(frozen=True)
class Piece:
    """What became of a piece's rows.

    Attributes:
        filtered: Rows by the counter of the first condition that they failed.
        types: Each feature's type as the source gave it.
        table: The examples: `example`, and its `number` among the piece's rows.
        clients: For a split by client: each client's `key`, and how many `examples` it has here.
        rejections: The rejected rows, as JSON lines.
    """

    input: Input
    rows: int
    examples: int
    record_bytes: int
    filtered: dict[str, int]
    rejected: int
    first_rejected: Rejected | None
    types: dict[str, pa.DataType]
    table: Spill
    clients: Spill | None
    rejections: Spill


def run(job: Job, key: Key, inbox: list[tuple[Origin, Any]]) -> Iterator[Message | Count]:
    ((origin, description),) = inbox
    config = job.config
    rows = job.table.read(description)
    kept, filtered = _filter(config, rows)
    examples = _examples(config, rows, origin.client)
    if not kept.all():
        examples = examples.filter(kept)
    rejected = sorted(rows.rejected, key=lambda row: row.line)
    with spills.writing(job.layout.scratch("read", *key)) as spill:
        piece = Piece(
            input=origin.input,
            rows=rows.count,
            examples=len(examples),
            record_bytes=encoding.estimate_bytes(examples),
            filtered=filtered,
            rejected=len(rejected),
            first_rejected=rejected[0] if rejected else None,
            types={name: rows.columns[c].type for name, c in config.feature_columns().items()},
            table=spill.add_table(pa.table({"example": examples, "number": rows.numbers[kept]})),
            clients=spill.add_table(_clients(examples)) if config.split.by == "client" else None,
            rejections=spill.add(_json_lines(origin.input, rejected)),
        )
    yield Message(Stage.PLAN, piece)
    totals = {"rows_read": piece.rows, "examples": piece.examples, "rejected": piece.rejected}
    yield from (Count(name, count) for name, count in totals.items())
    yield from (Count(f"filtered/{name}", count) for name, count in filtered.items())


def _filter(config: DataConfig, rows: Rows) -> tuple[np.ndarray, dict[str, int]]:
    conditions = {}
    if config.label:
        conditions[MISSING_LABEL] = rows.columns[config.label.source_column].is_valid()
    if isinstance(config.client, ClientByColumn):
        conditions[MISSING_CLIENT] = rows.columns[config.client.source_column].is_valid()
    conditions |= {each.name: each.passes(rows.columns) for each in config.filters}
    kept = np.ones(len(rows.numbers), bool)
    counts = {MISSING_LABEL: 0, MISSING_CLIENT: 0}
    for name, passes in conditions.items():
        failed = kept & ~np.asarray(passes)
        counts[name] = int(failed.sum())
        kept &= ~failed
    return kept, counts


def _examples(config: DataConfig, rows: Rows, client: str | None) -> pa.StructArray:
    fields = {
        name: config.features[name].store(rows.columns[column])
        for name, column in config.feature_columns().items()
    }
    if config.label:
        fields[config.label.column] = config.label.store(rows.columns[config.label.source_column])
    if isinstance(config.client, ClientByColumn):
        fields[CLIENT_ID] = rows.columns[config.client.source_column]
    elif client is not None:
        fields[CLIENT_ID] = pa.repeat(client, len(rows.numbers))
    return pa.StructArray.from_arrays(list(fields.values()), list(fields))


def _clients(examples: pa.StructArray) -> pa.Table:
    keys, counts = np.unique(client_ids.keys(examples.field(CLIENT_ID)), return_counts=True)
    return pa.table({"key": keys, "examples": counts})


def _json_lines(input: Input, rejected: list[Rejected]) -> bytes:
    entries = ({"file": input.paths[0], **dataclasses.asdict(row)} for row in rejected)
    lines = "".join(json.dumps(entry, ensure_ascii=False) + "\n" for entry in entries)
    return lines.encode(errors="backslashreplace")
