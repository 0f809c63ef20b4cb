"""Lists the columns of a nested Arrow schema, by dotted name."""

import dataclasses
from collections.abc import Iterable, Iterator

import pyarrow as pa
import pyarrow.compute as pc


@dataclasses.dataclass(frozen=True)
class ParquetField:
    """Locates a column, or a field within one.

    Attributes:
        path: The names that lead to it through structs and lists of structs.
        stored: The start of the path, as far as Parquet can read it without its neighbours.
        is_leaf: Whether it holds values, and not further fields. An image struct is one value.
    """

    path: tuple[str, ...]
    stored: tuple[str, ...]
    is_leaf: bool

    @property
    def name(self) -> str:
        return ".".join(self.path)

    def cells(self, table: pa.Table) -> pa.Array:
        return _descend(table[self.path[0]].combine_chunks(), self.path[1:])


def walk(
    fields: Iterable[pa.Field], above: tuple[str, ...] = (), in_list: tuple[str, ...] = ()
) -> Iterator[ParquetField]:
    """Yields every field before those within it. `in_list` is the path of a list around them."""
    for field in fields:
        path, type = (*above, field.name), field.type
        is_list = _is_list(type)
        inner = type.value_type if is_list else type
        within = list(inner) if pa.types.is_struct(inner) else []
        is_image = {each.name for each in within} == {"bytes", "path"}
        yield ParquetField(path, in_list or path, is_image or not within)
        for each in walk(within, path, in_list or (path if is_list else ())):
            yield dataclasses.replace(each, is_leaf=each.is_leaf and not is_image)


def _is_list(type: pa.DataType) -> bool:
    return pa.types.is_list(type) or pa.types.is_large_list(type)


def _descend(cells: pa.Array, path: tuple[str, ...]) -> pa.Array:
    if not path:
        return cells
    if _is_list(cells.type):
        offsets = pc.subtract(cells.offsets, cells.offsets[0])
        items = _descend(cells.values[cells.offsets[0].as_py() :], path)
        return type(cells).from_arrays(offsets, items, mask=cells.is_null())
    return _descend(cells.flatten()[cells.type.get_field_index(path[0])], path[1:])
