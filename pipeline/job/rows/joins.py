"""Applies `data.join`. Each worker holds the side tables' needed columns, so no row is shuffled."""

import contextlib
import dataclasses
import functools
import tempfile
from collections.abc import Iterator, Mapping
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pipeline import spellings, storage
from pipeline.errors import InputError
from pipeline.job.rows.batch import RowBatch, Tally
from pipeline.job.rows.loaded import Loaded
from pipeline.prepared import counters
from pipeline.sections.join import Join
from pipeline.sources.base import Column, Input
from pipeline.sources.linked import Linked, noting
from pipeline.sources.table import SourceTable

#: Of one side table: its files as stored, and its needed columns in memory.
MAX_FILE_BYTES, MAX_BYTES = 2 << 30, 256 << 20

_BETWEEN = "\0"  # Parts the values of a key of several columns.


@contextlib.contextmanager
def naming_join_in_errors(name: str) -> Iterator[None]:
    """Makes a source's messages speak of the keys of this join."""
    try:
        yield
    except InputError as error:
        raise InputError(str(error).replace("data.source", f"data.join.{name}.source")) from None


def key_columns(name: str, join: Join) -> list[Column]:
    """Returns the columns that the join asks of the source's rows."""
    return [Column(column, "text", f"data.join.{name}.column") for column in join.column]


@dataclasses.dataclass(frozen=True)
class _Contents:
    """Holds a side table's rows, one a key, and what reading them found.

    Attributes:
        styles: For each column of the key, the one of `spellings.STYLES` that it has, if any.
    """

    keys: spellings.NamedValues
    styles: list[str | None]
    columns: dict[Column, pa.Array]
    duplicates: int
    rejected: int
    warnings: list[str]
    linked: list[Linked]


@dataclasses.dataclass(frozen=True)
class SideTable:
    """Joins a side table. `columns` maps each that the config takes from it to its files' own."""

    name: str
    join: Join
    columns: Mapping[Column, Column]
    settled: Mapping[Column, Column]
    contents: Loaded[_Contents]

    @classmethod
    def open(
        cls, name: str, join: Join, columns: Mapping[Column, Column], max_rejected: float
    ) -> Self:
        """Reads the whole table, so that its faults show before the job starts."""
        where = f"data.join.{name}.{'key' if join.key else 'column'}"
        key = [Column(column, "text", where) for column in join.side_key]
        with naming_join_in_errors(name):
            inputs = join.source.inputs()
            if sum(storage.size(path) for i in inputs for path in i.paths) > MAX_FILE_BYTES:
                raise _too_large(name, f"its files hold more than {MAX_FILE_BYTES >> 30} GiB")
            table = SourceTable.open(join.source, inputs, [*key, *columns.values()])
        load = functools.partial(_load, name, join, table, inputs, key, max_rejected)
        contents = Loaded(f"data.join.{name}", load)
        contents.get()
        settled = {asked: table.settled[own] for asked, own in columns.items()}
        return cls(name, join, columns, settled, contents)

    @property
    def row_bytes(self) -> float:
        """Returns about how many bytes the join adds to a row."""
        contents = self.contents.get()
        size = sum(contents.columns[column].nbytes for column in self.columns.values())
        return size / len(contents.keys.values)

    def extend(self, batch: RowBatch, tally: Tally) -> RowBatch:
        """Returns `batch` with the side table's columns added."""
        contents = self.contents.get()
        parts = [batch.columns[column] for column in key_columns(self.name, self.join)]
        keys = _keys(list(map(spellings.in_style, parts, contents.styles)))
        places = contents.keys.find(keys)
        matched = np.asarray(places.is_valid())
        unmatched = len(batch) - int(matched.sum())
        tally.counts[self._counter("matched")] += len(batch) - unmatched
        tally.counts[self._counter("unmatched")] += unmatched
        if unmatched:
            first = _show(keys[int(matched.argmin())])
            if self.join.unmatched == "refuse":
                raise InputError(
                    f"data.join.{self.name}: the side table has no row for {first}. Add one, or "
                    f"set data.join.{self.name}.unmatched to keep or drop."
                )
            tally.firsts.setdefault(self._counter("unmatched"), first)
        added = {asked: contents.columns[own].take(places) for asked, own in self.columns.items()}
        batch = RowBatch(batch.columns | added, batch.numbers)
        if self.join.unmatched != "drop":
            return batch
        tally.counts[counters.unmatched(self.name)] += unmatched
        return batch.filter(matched)

    def review(self, tally: Tally) -> list[str]:
        """Completes the tally of all rows. Returns warnings, and refuses a join with no match."""
        contents, key = self.contents.get(), f"data.join.{self.name}"
        tally.counts[self._counter("duplicates")] = contents.duplicates
        tally.counts[self._counter("rejected")] = contents.rejected
        matched, unmatched = (tally.counts[self._counter(n)] for n in ("matched", "unmatched"))
        first = tally.firsts.get(self._counter("unmatched"))
        if unmatched and not matched:
            raise InputError(
                f"{key}: no row has a match. The first row has {first}, and the side table starts "
                f"with {_show(contents.keys.values[0])}. Check {key}.column and {key}.key."
            )
        if not unmatched or self.join.unmatched == "drop":
            return contents.warnings
        return [
            *contents.warnings,
            f"{key}: {unmatched:,} of {matched + unmatched:,} rows have no match, and lack its "
            f"columns. The first has {first}. To leave them out, set {key}.unmatched to drop.",
        ]

    def _counter(self, what: str) -> str:
        return f"join/{self.name}/{what}"


def _keys(parts: list[pa.Array]) -> pa.Array:
    return parts[0] if len(parts) == 1 else pc.binary_join_element_wise(*parts, _BETWEEN)


def _show(key: pa.Scalar) -> str:
    if not key.is_valid:
        return "an empty key"
    return "the key " + ", ".join(repr(part[:60]) for part in key.as_py().split(_BETWEEN))


def _too_large(name: str, cause: str) -> InputError:
    return InputError(
        f"data.join.{name}: {cause}, the limit for a side table. Use fewer of its rows or columns, "
        "or join the files beforehand."
    )


def _load(
    name: str,
    join: Join,
    table: SourceTable,
    inputs: list[Input],
    key: list[Column],
    max_rejected: float,
) -> _Contents:
    with (
        naming_join_in_errors(name),
        noting(*(path for input in inputs for path in input.paths)) as linked,
    ):
        columns, rejected, first = _read(name, table, inputs)
    keys, where = _keys([columns[column] for column in key]), f"data.join.{name}"
    warnings = []
    if rejected:
        rows = len(keys) + rejected
        fault = f"{where}: {rejected:,} of the side table's {rows:,} rows could not be read"
        if rejected / rows > max_rejected:
            raise InputError(
                f"{fault}, more than the share data.max_rejected ({max_rejected:g}). The first is "
                f"{first}. Mend the rows or the config, or raise data.max_rejected."
            )
        warnings.append(f"{fault}, and match nothing. The first is {first}.")

    keyed = np.flatnonzero(keys.is_valid())[:: -1 if join.duplicates == "last" else 1]
    if not len(keyed):
        raise InputError(f"{where}: no row of the side table has a key. Check {key[0].key}.")
    codes = keys.take(keyed).dictionary_encode().indices.to_numpy()
    chosen = np.sort(keyed[np.unique(codes, return_index=True)[1]])
    duplicates = len(keyed) - len(chosen)
    if duplicates and join.duplicates == "refuse":
        repeat = keys[int(np.setdiff1d(keyed, chosen)[0])]
        raise InputError(
            f"{where}: {_show(repeat)} is in several rows of the side table; in all, "
            f"{duplicates:,} of its {len(keys):,} rows repeat a key. Remove them, or set "
            f"{where}.duplicates to first or last."
        )
    if len(chosen) < len(keys):
        keys, columns = keys.take(chosen), {c: v.take(chosen) for c, v in columns.items()}
    named = spellings.NamedValues(keys, f"{where}: the side table", join.exact, f"{where}.exact")
    styles = [None if join.source._as_typed else spellings.style_of(columns[c]) for c in key]
    return _Contents(named, styles, columns, duplicates, rejected, warnings, linked)


def _read(
    name: str, table: SourceTable, inputs: list[Input]
) -> tuple[dict[Column, pa.Array], int, str]:
    """Returns all readable rows, how many others there are, and the first of those."""
    parts: list[dict[Column, pa.Array]] = []
    size, rejected, first = 0, 0, ""
    with tempfile.TemporaryDirectory(prefix="fedbeam-") as scratch:
        for input in inputs:
            for piece in table.cut(input, f"{scratch}/{input.rank}-"):
                rows = table.read(piece)
                parts.append(rows.columns)
                size += sum(values.nbytes for values in rows.columns.values())
                if size > MAX_BYTES:
                    raise _too_large(name, f"its columns take more than {MAX_BYTES >> 20} MiB")
                rejected += len(rows.rejected)
                if rows.rejected and not first:
                    row = min(rows.rejected, key=lambda row: row.line)
                    first = f"{input.paths[0]}, line {row.line}: {row.reason.rstrip('.')}"
    if not parts:
        raise InputError(f"data.join.{name}: {inputs[0].paths[0]} has no rows. Fill it.")
    return {c: pa.concat_arrays([part[c] for part in parts]) for c in parts[0]}, rejected, first
