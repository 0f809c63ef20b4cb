"""Reads lists of text and of numbers, from Arrow lists or text. An empty list is a missing one."""

import dataclasses

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pipeline.errors import InputError
from pipeline.sources import kinds
from pipeline.sources.base import Column
from pipeline.sources.kinds import list_spellings
from pipeline.sources.kinds.list_spellings import NUMBER, SEPARATORS
from pipeline.sources.values import Converted

MAX_NUMBERS = 65_536


def convert(cells: pa.Array, column: Column, spelling: kinds.Spelling) -> Converted:
    if isinstance(cells, pa.ExtensionArray):
        cells = cells.storage
    if isinstance(cells, pa.ListArray | pa.LargeListArray | pa.FixedSizeListArray):
        lists = Converted(cells, {})
    else:
        text = kinds.convert(cells, _as_text(column), spelling)
        if column.kind == "texts":
            lists = list_spellings.texts(text.values, column)
        else:
            lists = list_spellings.numbers(text.values, column, spelling.decimal)
        lists.failures.update(text.failures)
    sizes = pc.list_value_length(lists.values).fill_null(0).to_numpy()
    owners = np.repeat(np.arange(len(sizes)), sizes)
    if column.kind == "texts":
        items = kinds.convert(lists.values.flatten(), _as_text(column), spelling)
    else:
        items = _numbers(lists.values.flatten(), column)
    failures = {int(owners[item]): why for item, why in sorted(items.failures.items())[::-1]}
    failures |= lists.failures

    length = column.shape[0] if column.shape else None
    if length:
        for row in np.flatnonzero((sizes > 0) & (sizes != length)).tolist():
            failures.setdefault(row, f"has a length of {sizes[row]:,}, not {length:,}")
    kept = np.asarray(items.values.is_valid()) & ~np.isin(owners, list(failures))
    sizes = np.bincount(owners[kept], minlength=len(sizes))
    return Converted(_assemble(items.values.filter(kept), sizes, length), failures)


def settle(column: Column, sample: kinds.Sample) -> Column:
    if column.kind == "texts":
        return column if column.separator else _with_separator(column, sample)
    return column if column.shape and column.shape[0] else _with_length(column, sample)


def _as_text(column: Column) -> Column:
    return Column(column.name, "text", column.key)


def _numbers(items: pa.Array, column: Column) -> Converted:
    """Unlike a number alone, an item cannot be missing, and has no marks between thousands."""
    if pa.types.is_string(items.type) or pa.types.is_large_string(items.type):
        items = pc.utf8_trim_whitespace(items)
        numbers = pc.if_else(pc.match_substring_regex(items, f"^{NUMBER}$"), items, None)
    elif pa.types.is_nested(items.type) or pa.types.is_temporal(items.type):
        raise InputError(
            f"{column.key}: '{column.name}' holds lists of {items.type}, not of numbers. "
            "Name another column."
        )
    elif pa.types.is_binary(items.type) or pa.types.is_large_binary(items.type):
        return _numbers(kinds.convert(items, _as_text(column), kinds.Spelling()).values, column)
    else:
        numbers = items
    numbers = numbers.cast(pa.float64(), safe=False)
    finite = pc.is_finite(numbers.cast(pa.float32())).fill_null(False)
    places = pc.indices_nonzero(pc.invert(finite))
    failures = {
        place: f"has the item {str('' if item is None else item)[:40]!r}, not a finite number"
        for place, item in zip(places.to_pylist(), items.take(places).to_pylist(), strict=True)
    }
    return Converted(numbers, failures)


def _assemble(items: pa.Array, sizes: np.ndarray, length: int | None) -> pa.Array:
    absent = pa.array(sizes == 0)
    if not length:
        return pa.ListArray.from_arrays(np.append(0, np.cumsum(sizes)), items, mask=absent)
    matrix = np.zeros((len(sizes), length))
    matrix[sizes > 0] = items.to_numpy().reshape(-1, length)
    return pa.FixedSizeListArray.from_arrays(matrix.ravel(), length, mask=absent)


def _with_separator(column: Column, sample: kinds.Sample) -> Column:
    # No cell holds this separator, so any longer list is one that needs none.
    lists = sample(dataclasses.replace(column, separator="\0"))
    if not len(lists) or 2 * pc.greater(pc.list_value_length(lists), 1).true_count > len(lists):
        return column
    cells = lists.filter(pc.equal(pc.list_value_length(lists), 1)).flatten()
    counts = {mark: pc.match_substring(cells, mark).true_count for mark in SEPARATORS}
    marks = [mark for mark, count in counts.items() if count]
    if len(marks) == 1:
        return dataclasses.replace(column, separator=marks[0])
    doubtful = cells.filter(pc.match_substring_regex(cells, f"[{''.join(marks) or ' /'}]"))
    if len(cells) < len(lists) or not len(doubtful):
        return column
    raise InputError(
        f"{column.key}: cells such as {doubtful[0].as_py()[:60]!r} do not show what parts their "
        f'items. Set {column.key}.separator, as in "{(marks or " ")[0]}".'
    )


def _with_length(column: Column, sample: kinds.Sample) -> Column:
    lists = sample(dataclasses.replace(column, shape=None))
    if not len(lists):
        raise InputError(
            f"{column.key}: no train row holds a list of finite numbers in '{column.name}'. Set "
            f"{column.key}.separator, or set {column.key}.length to see why each row is rejected."
        )
    length = int(np.bincount(pc.list_value_length(lists).to_numpy()).argmax())
    if length > MAX_NUMBERS:
        raise InputError(
            f"{column.key}: its {length:,} numbers are more than the limit of {MAX_NUMBERS:,}. "
            "Use shorter vectors."
        )
    return dataclasses.replace(column, shape=(length,))
