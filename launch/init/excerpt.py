"""Reads the start of a few of a source's inputs with the job's own reader."""

import dataclasses
from collections.abc import Sequence

import pyarrow as pa

from pipeline.sources import base
from pipeline.sources.base import Column, Input, Rejected, Source
from pipeline.sources.table import SourceTable, evenly_spaced, starts


@dataclasses.dataclass
class Excerpt:
    """Holds the readable rows by column name. `is_whole` if the inputs have no further rows."""

    columns: dict[str, pa.Array]
    rows: int
    rejected: list[tuple[str, Rejected]]
    is_whole: bool
    #: The rank of each row's input.
    ranks: list[int] = dataclasses.field(default_factory=list)

    @property
    def rejected_share(self) -> float:
        return len(self.rejected) / max(self.rows + len(self.rejected), 1)


def names_by_path(source: Source, inputs: Sequence[Input]) -> dict[str, list[str]]:
    return {input.paths[0]: source.names(input) for input in evenly_spaced(inputs)}


def read_start(
    source: Source, inputs: Sequence[Input], columns: Sequence[Column], size: int
) -> Excerpt:
    """Reads about `size` bytes of the inputs, in equal parts."""
    sampled = evenly_spaced(inputs)
    table, share = SourceTable.open(source, sampled, columns), size // len(sampled)
    read = Excerpt({}, 0, [], is_whole=len(sampled) == len(inputs))
    parts: dict[Column, list[pa.Array]] = {column: [] for column in columns}
    for input in sampled:
        step = min(share, base.PIECE_BYTES)
        for number, (_, rows) in enumerate(starts(table, [input], step)):
            if number * step >= share:
                read.is_whole = False
                break
            read.rows += len(rows.numbers)
            read.ranks += [input.rank] * len(rows.numbers)
            read.rejected += ((input.paths[0], row) for row in rows.rejected)
            for column, values in rows.columns.items():
                parts[column].append(values)
    empty = pa.array([], pa.string())
    read.columns = {column.name: pa.concat_arrays(own or [empty]) for column, own in parts.items()}
    return read
