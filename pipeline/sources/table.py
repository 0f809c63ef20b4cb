"""A source with the columns asked of it, each settled once so that all pieces read alike."""

import dataclasses
import functools
import tempfile
from collections.abc import Iterator, Sequence
from typing import Any, Self

import pyarrow as pa

from pipeline.sources import kinds
from pipeline.sources.base import Column, Input, Rows, Source

#: What the config leaves open is settled by this many values, however the files are cut.
SAMPLE_VALUES = 10_000


@dataclasses.dataclass(frozen=True)
class Table:
    """`settled` maps each column as the config gives it to the column as it is read."""

    source: Source
    settled: dict[Column, Column]

    @classmethod
    def open(cls, source: Source, inputs: Sequence[Input], columns: Sequence[Column]) -> Self:
        """Looks at the start of each input. Raises InputError for a plain mistake."""
        for input in inputs:
            source.check(input, columns)
        first = functools.cache(functools.partial(sample, source, inputs))
        return cls(source, {column: kinds.settle(column, first) for column in columns})

    def cut(self, input: Input, scratch: str) -> Iterator[Any]:
        return self.source.cut(input, self._columns, scratch)

    def read(self, piece: Any) -> Rows:
        """The piece's rows, under the columns as the config gives them."""
        rows = self.source.read(piece, self._columns)
        columns = {asked: rows.columns[read] for asked, read in self.settled.items()}
        return dataclasses.replace(rows, columns=columns)

    @property
    def _columns(self) -> list[Column]:
        return list(dict.fromkeys(self.settled.values()))


def sample(source: Source, inputs: Sequence[Input], column: Column) -> pa.Array:
    """The first values of a column in the inputs that feed train."""
    parts: list[pa.Array] = []
    with tempfile.TemporaryDirectory(prefix="fedbeam-") as scratch:
        pieces = (
            piece
            for input in inputs
            if input.split in (None, "train")
            for piece in source.cut(input, [column], f"{scratch}/{input.rank}")
        )
        for piece in pieces:
            parts.append(source.read(piece, [column]).columns[column].drop_null())
            if sum(map(len, parts)) >= SAMPLE_VALUES:
                break
    return pa.concat_arrays(parts)[:SAMPLE_VALUES] if parts else pa.nulls(0)
