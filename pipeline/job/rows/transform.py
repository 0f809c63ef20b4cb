"""Applies `data.transform`: calls a user's function on Arrow batches, and checks the result."""

import dataclasses
import inspect
import math
import operator
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pipeline.errors import InputError, suggest
from pipeline.job.rows.batch import RowBatch, Tally
from pipeline.job.rows.catalog import ColumnCatalog
from pipeline.job.rows.loaded import Loaded
from pipeline.plugins import registry
from pipeline.plugins.user_code import UserCode
from pipeline.prepared import counters
from pipeline.sections.transform import Transform
from pipeline.sources import kinds
from pipeline.sources.base import Column, OptionalColumn
from pipeline.sources.names import loose

KEY = "data.transform"
#: The column by which a row is known again when the function returns it.
ROW = "_row"
MAX_COUNTERS = 1000

_TIME = pa.timestamp("s", "UTC")


def plan(
    keys: Transform, wanted: Sequence[Column], catalog: ColumnCatalog
) -> tuple[list[Column], list[Column]]:
    """Returns the columns that the function gets, and those of `wanted` that the files provide."""
    declared = keys.columns or {}
    retyped = {loose(name) for name, kind in declared.items() if kind}
    provided = [c for c in wanted if loose(c.name) not in retyped and catalog.find(c)]
    first_use = {column.name: column for column in reversed(provided)}
    spelt = {loose(column.name): column.name for column in reversed(wanted)}
    if keys.columns is None:
        key = f"{KEY} (unless {KEY}.columns leaves it out)"
        asked = {column.name for column in wanted}
        names = (
            e.name if e.name in asked else spelt.get(loose(e.name), e.name) for e in catalog.entries
        )
        declared = dict.fromkeys(names)
    else:
        key = f"{KEY}.columns"
    unused = OptionalColumn if keys.columns is None else Column
    given = [
        Column(name, kind, key) if kind else first_use.get(name, unused(name, "text", key))
        for name, kind in declared.items()
        if name != ROW
    ]
    return given, provided


@dataclasses.dataclass(frozen=True)
class TransformCode:
    """Holds a user's function as the text of its files, which is how it reaches a worker."""

    keys: Transform
    code: UserCode

    def bind(self) -> registry.Plugin:
        options = dict(self.keys.model_extra or {})
        target = registry.load_user_code(self.keys.name, KEY, self.code)
        plugin = registry.with_options(self.keys.name, target, options, KEY)
        if _arguments(plugin) not in (1, 2):
            raise InputError(
                f"{KEY}: {self.keys.name} must take (batch) or (batch, counters). Put any options "
                "after a *, as in (batch, counters, *, limit=3)."
            )
        return plugin


@dataclasses.dataclass(frozen=True)
class Transformer:
    """Runs a user's function on batches of rows.

    Attributes:
        given: The columns that it gets.
        wanted: Maps each column that the config names to the column as it is read.
        folder: Where a relative path that it returns starts, if the feature has no root.
        respell: Gives the text that it returns the spelling of text that is read.
    """

    keys: Transform
    function: Loaded[registry.Plugin]
    given: Sequence[Column]
    wanted: Mapping[Column, Column]
    folder: str
    respell: Callable[[pa.Array, Column], pa.Array]

    @property
    def row_bytes(self) -> int:
        """Returns the pixels that a row may gain, from the paths that the function returns."""
        shapes = (c.shape or () for c in self.wanted.values() if c.kind == "image")
        return sum(math.prod(size or 1 for size in shape) for shape in shapes)

    def apply(self, batch: RowBatch, tally: Tally) -> RowBatch | None:
        """Returns the rows that the function keeps, if any, with the wanted columns."""
        given = {column.name: _as_given(batch.columns[column], column) for column in self.given}
        result = self._call(pa.record_batch({**given, ROW: batch.numbers}), tally)
        tally.counts[counters.TRANSFORM] += len(batch) - len(result)
        if not len(result):
            return None
        for name in {c.name for c in batch.columns}.intersection(result.column_names) - set(given):
            tally.counts[counters.replaced(name)] += len(result)
        places = self._places(result, batch.numbers)
        if np.any(places[1:] < places[:-1]):
            result = result.take(np.argsort(places))
        kept = np.zeros(len(batch), bool)
        kept[places] = True
        batch = batch.filter(kept)
        columns = {column: self._column(column, result, batch) for column in self.wanted}
        return RowBatch(columns, batch.numbers)

    def _call(self, rows: pa.RecordBatch, tally: Tally) -> pa.Table:
        function, own = self.function.get(), Counter[Any]()
        try:
            result = function(*(rows, own)[: _arguments(function)])
        except (Exception, SystemExit) as error:
            failure = registry.user_code_error(error, self.keys.path, KEY)
            if isinstance(error, KeyError):
                names = ", ".join(rows.column_names)[:500]
                failure = InputError(f"{failure}. The batch has the columns {names}.")
            raise failure from error
        for name, count in own.items():
            try:
                whole = operator.index(count.as_py() if isinstance(count, pa.Scalar) else count)
            except TypeError:
                raise self._fault(
                    f"counted {count!r} as {name!r}. Count in whole numbers."
                ) from None
            tally.counts[f"{counters.TRANSFORM}/{name}"] += whole
        if sum(name.startswith(f"{counters.TRANSFORM}/") for name in tally.counts) > MAX_COUNTERS:
            raise self._fault(f"has more than the limit of {MAX_COUNTERS:,} counters. Use fewer.")
        try:
            return pa.table(result)
        except (TypeError, ValueError, pa.ArrowException) as error:
            returned = "None" if result is None else f"a {type(result).__name__}"
            cause = f" ({error})" if isinstance(error, pa.ArrowException) else ""
            raise self._fault(
                f"returned {returned}{cause}. Return the batch, or a table or dict of its columns."
            ) from None

    def _places(self, result: pa.Table, numbers: np.ndarray) -> np.ndarray:
        """Returns where the returned rows were in the batch."""
        if result.column_names.count(ROW) != 1:
            raise self._fault(f"returned no column '{ROW}', by which rows are known. Keep it.")
        if pa.types.is_integer(result[ROW].type):
            places = pc.index_in(result[ROW], pa.array(numbers))
            if not places.null_count and len(places.unique()) == len(places):
                return places.to_numpy()
        raise self._fault(
            f"returned rows that it was not given, or some twice. Leave '{ROW}' as it is: a "
            "transform can change and drop rows, but not add any."
        )

    def _column(self, column: Column, result: pa.Table, batch: RowBatch) -> pa.Array:
        """Returns what the function made of `column`, or else what the files hold."""
        source = next((given for given in self.given if given.name == column.name), None)
        original = batch.columns.get(column)
        # Of a name that is there twice, the last is what `append_column` added.
        places = result.schema.get_all_field_indices(column.name)
        if not places:
            if original is not None and not source:
                return original
            raise self._fault(
                f"returned no column '{column.name}', which {column.key} asks for. "
                + suggest(column.name, set(result.column_names) - {ROW})
            )
        cells = result.column(places[-1]).combine_chunks()
        if original is None or not source:
            return self._convert(cells, column)

        # Cells that it left alone keep their file's reading, with its decimal mark and the like.
        before = _as_given(batch.columns[source], source)
        if cells.equals(before):
            return original
        if cells.type == original.type and column.kind == "image":
            return cells
        if cells.type != before.type or pa.types.is_nested(cells.type):
            return self._convert(cells, column)
        same = pc.equal(cells, before).fill_null(False)
        return pc.if_else(same, original, self._convert(pc.if_else(same, None, cells), column))

    def _convert(self, cells: pa.Array, column: Column) -> pa.Array:
        converted = kinds.convert(cells, self.wanted[column], kinds.Spelling(folder=self.folder))
        if converted.failures:
            raise self._fault(
                f"returned a value in '{column.name}' that {column.key} cannot take: "
                f"{converted.failures[min(converted.failures)]}. Return null, or drop the row."
            )
        return self.respell(converted.values, self.wanted[column])

    def _fault(self, what: str) -> InputError:
        return InputError(f"{KEY}: {self.keys.name} {what}")


def _as_given(values: pa.Array, column: Column) -> pa.Array:
    return values.cast(_TIME) if column.kind == "time" else values


def _arguments(function: registry.Plugin) -> int:
    """Returns how many arguments it takes beside its options."""
    parameters = inspect.signature(function.target).parameters.values()
    return sum(p.default is p.empty and p.kind <= p.POSITIONAL_OR_KEYWORD for p in parameters)
