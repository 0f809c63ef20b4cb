"""Stores a number twice where float32 is too coarse, since tf.train.Example has no float64."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

#: Follows a column's name in that of the entry with its little-endian float64 bytes.
SUFFIX = ":float64"


def narrowed(column: pa.Array) -> pa.Array:
    """Casts numbers or vectors to float32."""
    if pa.types.is_fixed_size_list(column.type):
        return column.cast(pa.list_(pa.float32(), column.type.list_size))
    return column.cast(pa.float32())


def narrowed_on_its_side(column: pa.Array, threshold: float) -> pa.Array:
    """Casts to float32, rounding up where the nearest would not be above float32's `threshold`."""
    with np.errstate(over="ignore"):
        least = np.nextafter(np.float32(threshold), np.float32(np.inf))
    rounded = narrowed(column)
    return pc.if_else(pc.greater(column, threshold), pc.max_element_wise(rounded, least), rounded)


def in_both_forms(examples: pa.StructArray) -> pa.StructArray:
    """Returns each field of float64 as float32, and beside it as bytes."""
    fields = {}
    for field, column in zip(examples.type, examples.flatten(), strict=True):
        is_vector = pa.types.is_fixed_size_list(field.type)
        fields[field.name] = column
        if (field.type.value_type if is_vector else field.type) == pa.float64():
            size = 8 * (field.type.list_size if is_vector else 1)
            numbers = (column.flatten() if is_vector else column.drop_null()).to_numpy()
            ends = np.cumsum(np.asarray(column.is_valid()) * size)
            buffers = [None, pa.py_buffer(np.append(0, ends)), pa.py_buffer(numbers)]
            fields[field.name] = narrowed(column)
            fields[field.name + SUFFIX] = pc.if_else(
                column.is_valid(),
                pa.Array.from_buffers(pa.large_binary(), len(column), buffers),
                None,
            )
    return pa.StructArray.from_arrays(list(fields.values()), list(fields))
