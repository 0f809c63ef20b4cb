"""Makes `Rows` of cells, for formats in which a column's type may change from row to row."""

from collections.abc import Callable, Sequence

import numpy as np
import pyarrow as pa

from pipeline.errors import InputError
from pipeline.sources import kinds
from pipeline.sources.base import Column, OptionalColumn, Rejected, Rows

#: Some rows, in order, and their cells, which have one type.
Group = tuple[np.ndarray, pa.Array]

_SHOWN_CHARACTERS = 10_000


class RowBuilder:
    """Converts a piece's columns one by one, and keeps the first fault of each row."""

    def __init__(self, count: int, spelling: kinds.Spelling) -> None:
        self._count, self._spelling = count, spelling
        self._columns: dict[Column, pa.Array] = {}
        self._faults: dict[int, str] = {}

    def reject(self, row: int, reason: str, column: Column | None = None) -> None:
        if not isinstance(column, OptionalColumn):
            self._faults.setdefault(int(row), f"{column.name}: {reason}" if column else reason)

    def add(self, column: Column, cells: pa.Array) -> None:
        """Takes one cell a row. Raises InputError if their type cannot hold the column."""
        self._columns[column] = self._convert(column, np.arange(self._count), cells)

    def add_groups(self, column: Column, groups: Sequence[Group]) -> None:
        """Rejects the rows of a type that cannot hold the column. Those in no group lack it."""
        parts: list[pa.Array] = []
        places = np.full(self._count, -1, np.int32)
        for rows, cells in groups:
            try:
                values = self._convert(column, rows, cells)
            except InputError as error:
                for row in rows:
                    self.reject(row, str(error).removeprefix(f"{column.key}: "))
            else:
                if len(rows) == self._count:
                    self._columns[column] = values
                    return
                places[rows] = sum(map(len, parts)) + np.arange(len(rows))
                parts.append(values)
        if not parts:
            self.add(column, pa.nulls(self._count, pa.string()))
        else:
            self._columns[column] = pa.concat_arrays(parts).take(pa.array(places, mask=places < 0))

    def finish(self, line: Callable[[int], int], text: Callable[[int], str]) -> Rows:
        """Returns the rows. `line` and `text` describe one, given its place in the piece."""
        readable = np.ones(self._count, bool)
        readable[list(self._faults)] = False
        columns = self._columns
        if self._faults:
            columns = {column: values.filter(readable) for column, values in columns.items()}
        rejected = [
            Rejected(int(line(row)), reason, text(row)[:_SHOWN_CHARACTERS].replace("\0", "\ufffd"))
            for row, reason in sorted(self._faults.items())
        ]
        return Rows(columns, np.flatnonzero(readable), rejected, line)

    def _convert(self, column: Column, rows: np.ndarray, cells: pa.Array) -> pa.Array:
        converted = kinds.convert(cells, column, self._spelling)
        for place, reason in converted.failures.items():
            self.reject(rows[place], reason, column)
        return converted.values
