"""Passes categories with few values between stages as Arrow dictionaries, at half the cost.

Each fragment carries its whole dictionary, so a column with many values stays plain.
"""

from collections.abc import Iterable

import pyarrow as pa

_MOST_VALUES = 256


def encoded_if_few(column: pa.Array) -> pa.Array:
    if len(column[: 8 * _MOST_VALUES].unique()) > _MOST_VALUES:
        return column
    encoded = column.dictionary_encode()
    return encoded if len(encoded.dictionary) <= _MOST_VALUES else column


def concatenated(tables: Iterable[pa.Table]) -> pa.Table:
    """Concatenates `tables` into one chunk.

    A field of `example` is plain if any table has it so, or it has many values.
    """
    tables = list(tables)
    first = tables[0]["example"].type
    types = [first, *(x["example"].type for x in tables if x["example"].type != first)]
    plain = {each.name for own in types for each in own if not pa.types.is_dictionary(each.type)}
    alike = (_decoded(each, plain) for each in tables) if types[1:] else tables
    table = pa.concat_tables(alike).combine_chunks()
    examples = table["example"].combine_chunks()
    coded = (name for name in examples.type.names if name not in plain)
    return _decoded(table, {n for n in coded if len(examples.field(n).dictionary) > _MOST_VALUES})


def _decoded(table: pa.Table, names: set[str]) -> pa.Table:
    if not names:
        return table
    examples = table["example"]
    fields = [
        field.with_type(field.type.value_type)
        if field.name in names and pa.types.is_dictionary(field.type)
        else field
        for field in examples.type
    ]
    place = table.schema.get_field_index("example")
    return table.set_column(place, "example", examples.cast(pa.struct(fields)))
