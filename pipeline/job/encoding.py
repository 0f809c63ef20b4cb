"""Turns whole Arrow columns into TFRecords of tf.train.Example, with no protobuf object a row.

In protobuf's wire format, all that precedes a feature's value depends only on the feature's name
and the value's length. So does what precedes a record's features. Each such prefix is built once
for each length that occurs, each entry once for each short value, and Arrow lays them out by row.
"""

import functools
import itertools
import struct
from collections.abc import Callable, Iterator

import google_crc32c
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pipeline import tfrecord

_BYTES = pa.large_binary()
#: Rows are encoded about this much at a time, so that the copies stay in the processor's cache.
_BATCH_BYTES = 4 << 20
#: Longer values seldom repeat.
_SHORT_BYTES = 64
#: About what the wire format adds to a feature's name and value.
_FEATURE_OVERHEAD = 12
_ITEM_OVERHEAD = 2
#: The numbers of the fields around a value, outwards: the list's, and the tf.train.Feature's.
_Fields = tuple[int, ...]
_BYTES_LIST, _FLOAT_LIST, _INT64_LIST = (1, 1), (1, 2), (1, 3)


def encode(examples: pa.StructArray) -> Iterator[pa.LargeBinaryArray]:
    """One framed record an example, a few MiB at a time.

    Fields are float32, int64, text or bytes, or lists of those. A null or an empty list is absent.
    """
    step = max(_BATCH_BYTES * len(examples) // max(estimate_bytes(examples), 1), 256)
    for start in range(0, len(examples), step):
        yield _encode(examples[start : start + step])


def estimate_bytes(examples: pa.StructArray) -> int:
    """Roughly the records' size. It is a sum over rows, so batch boundaries do not affect it."""
    total = len(examples) * tfrecord.FRAME_BYTES
    for field, column in zip(examples.type, examples.flatten(), strict=True):
        total += len(column) * (len(field.name) + _FEATURE_OVERHEAD)
        if _is_list(column):
            column = column.flatten()
            total += 0 if pa.types.is_primitive(column.type) else len(column) * _ITEM_OVERHEAD
        if pa.types.is_primitive(column.type):
            total += len(column) * 4
        else:
            total += pc.sum(pc.binary_length(column), min_count=0).as_py()
    return total


def offsets(values: pa.LargeBinaryArray) -> np.ndarray:
    """Where each value starts in `content(values)`, and where the last one ends."""
    bounds = np.frombuffer(values.buffers()[1], np.int64, len(values) + 1, 8 * values.offset)
    return bounds - bounds[0]


def content(values: pa.LargeBinaryArray) -> memoryview:
    """The values end to end, without a copy."""
    _, bounds, data = values.buffers()
    start, end = np.frombuffer(bounds, np.int64)[[values.offset, values.offset + len(values)]]
    return memoryview(data)[start:end]


def split_bytes(data: bytes | memoryview | np.ndarray, sizes: np.ndarray) -> pa.LargeBinaryArray:
    """`data` as consecutive values of the given sizes, without a copy."""
    bounds = np.concatenate([[0], np.cumsum(sizes, dtype=np.int64)])
    return pa.Array.from_buffers(_BYTES, len(sizes), [None, *map(pa.py_buffer, (bounds, data))])


def _encode(examples: pa.StructArray) -> pa.LargeBinaryArray:
    """Takes each record's pieces from one pool: its head, an entry a feature, a blank footer."""
    names = sorted(field.name for field in examples.type)
    picks = np.zeros((len(names) + 2, len(examples)), np.int32)
    pools, pooled = [pa.array([bytes(tfrecord.FOOTER.size)], _BYTES)], 1
    lengths = np.zeros(len(examples), np.int64)
    for place, name in enumerate(names, 1):
        distinct, rows = _distinct(examples.field(name))
        pools.append(entries := _entries(name, distinct))
        lengths += np.diff(offsets(entries))[rows]
        picks[place], pooled = rows + pooled, pooled + len(entries)
    sizes, rows = _distinct(pa.array(lengths))
    pools.append(pa.array(map(_head, sizes.to_pylist()), _BYTES))
    picks[0] = rows + pooled
    pieces = pa.concat_arrays(pools).take(picks.T.ravel())
    data = np.require(np.frombuffer(content(pieces), np.uint8), requirements="W")
    bounds = offsets(pieces)[:: len(picks)]
    _fill_in_footers(data, bounds)
    return split_bytes(data, np.diff(bounds))


def _fill_in_footers(data: np.ndarray, bounds: np.ndarray) -> None:
    starts, ends = bounds[:-1] + tfrecord.HEADER.size, bounds[1:] - tfrecord.FOOTER.size
    # Every other one of these is a payload, and between them lies framing.
    spans = split_bytes(data[starts[0] :], np.diff(np.stack([starts, ends], 1).ravel()))
    # A few at a time, so that Python uses the same memory again and the system need not find more.
    few = (spans[first : first + 1024].to_pylist()[::2] for first in range(0, len(spans), 1024))
    checksums = np.fromiter(map(google_crc32c.value, itertools.chain.from_iterable(few)), np.uint32)
    word_at = np.ndarray(len(data) - tfrecord.FOOTER.size + 1, "<u4", data.data, strides=(1,))
    word_at[ends] = tfrecord.mask(checksums)


def _distinct(column: pa.Array) -> tuple[pa.Array, np.ndarray]:
    """Values, and each row's place among them. Repeats are left out where they are likely."""
    if _is_list(column) or column.nbytes > _SHORT_BYTES * len(column):
        return column, np.arange(len(column))
    is_float = column.type == pa.float32()  # Compared as bits, so that -0.0 is not 0.0.
    found = (column.view(pa.int32()) if is_float else column).dictionary_encode("encode")
    return found.dictionary.view(column.type), found.indices.to_numpy()


def _entries(name: str, column: pa.Array) -> pa.LargeBinaryArray:
    """Each value as an entry of the map of features, or as no bytes if it is missing."""
    fields, values = _lists(column) if _is_list(column) else _values(column)
    return _prefixed(values, functools.partial(_entry, name, fields))


def _is_list(column: pa.Array) -> bool:
    return isinstance(column, pa.ListArray | pa.LargeListArray | pa.FixedSizeListArray)


def _lists(column: pa.Array) -> tuple[_Fields, pa.LargeBinaryArray]:
    """As `_values`. A list's items lie end to end already, so only the bounds are new."""
    fields, items = _values(column.flatten())
    items = items.fill_null(b"")
    if fields == _BYTES_LIST:  # Numbers are packed into one field, but bytes take one each.
        items = _prefixed(items, functools.partial(_field, 1))
        fields = fields[1:]
    counts = pc.list_value_length(column).fill_null(0).to_numpy()
    sizes = np.diff(offsets(items)[np.cumsum(counts)], prepend=0)
    values = split_bytes(content(items), sizes)
    return fields, values if counts.all() else pc.if_else(counts > 0, values, None)


def _values(column: pa.Array) -> tuple[_Fields, pa.LargeBinaryArray]:
    """Which kind of list holds the column's values, and their wire format."""
    if column.type == pa.float32():
        return _FLOAT_LIST, column.view(pa.binary(4)).cast(_BYTES)
    if column.type != pa.int64():
        return _BYTES_LIST, column.cast(_BYTES)
    values = _varints(column.fill_null(0).to_numpy().view(np.uint64))
    return _INT64_LIST, pc.if_else(column.is_valid(), values, None) if column.null_count else values


def _varints(numbers: np.ndarray) -> pa.LargeBinaryArray:
    width = max(-(-int(numbers.max(initial=0)).bit_length() // 7), 1)
    rest = numbers[:, None] >> np.arange(0, 7 * width, 7, dtype=np.uint64)
    digits = (rest.astype(np.uint8) & 0x7F) | (rest > 0x7F).view(np.uint8) << 7
    used = rest > 0
    used[:, 0] = True
    return split_bytes(digits[used], used.sum(axis=1))


def _prefixed(values: pa.LargeBinaryArray, prefix: Callable[[int], bytes]) -> pa.LargeBinaryArray:
    """Each value after the prefix for its length. A null becomes no bytes."""
    lengths = pc.binary_length(values).dictionary_encode()
    prefixes = pa.array(map(prefix, lengths.dictionary.to_pylist()), _BYTES).take(lengths.indices)
    nothing = pa.scalar(b"", _BYTES)
    return pc.binary_join_element_wise(prefixes, values, nothing, null_handling="replace")


@functools.lru_cache(maxsize=1 << 16)
def _entry(name: str, fields: _Fields, length: int) -> bytes:
    """The start of an entry of the map of features, up to a value of `length` bytes."""
    prefix = b""
    for number in (*fields, 2):  # The last is the entry's value.
        prefix = _field(number, len(prefix) + length) + prefix
    key = name.encode()
    prefix = _field(1, len(key)) + key + prefix
    return _field(1, len(prefix) + length) + prefix


def _field(number: int, length: int) -> bytes:
    """The tag and the length of a length-delimited field."""
    prefix = bytearray([number << 3 | 2])
    while length > 0x7F:
        prefix.append(length & 0x7F | 0x80)
        length >>= 7
    return bytes([*prefix, length])


@functools.lru_cache(maxsize=1 << 16)
def _head(length: int) -> bytes:
    """The start of a record, up to its entries of `length` bytes in all."""
    prefix = _field(1, length)
    packed = struct.pack("<Q", len(prefix) + length)
    return packed + struct.pack("<I", tfrecord.mask(google_crc32c.value(packed))) + prefix
