"""Turns whole Arrow columns into TFRecords of tf.train.Example, with no protobuf object a row.

ptars serializes each feature's entry, once for each short value, and Arrow lays them out by row.
That and the framing are ours as libraries take longer: see `python -m benchmarks.data libraries`.
"""

import functools
import itertools
from collections.abc import Iterator

import google_crc32c
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pipeline.prepared import example_proto, float64, tfrecord

_BYTES = pa.large_binary()
#: Rows are encoded about this much at a time, so that the copies stay in the processor's cache.
_BATCH_BYTES = 4 << 20
_BATCHES_A_POOL = 8
#: Longer values seldom repeat.
_SHORT_BYTES = 64
#: About what the wire format adds to a feature's name and value.
_FEATURE_OVERHEAD = 12
_ITEM_OVERHEAD = 2
_NUMBER_LISTS = {pa.float32(): "float_list", pa.int64(): "int64_list"}


def encode(examples: pa.StructArray) -> Iterator[pa.LargeBinaryArray]:
    """Yields one framed record an example, a few MiB at a time.

    Fields are floats, int64, text or bytes, or lists of those. A null or an empty list is absent.
    """
    step = max(_BATCH_BYTES * len(examples) // max(estimate_bytes(examples), 1), 256)
    # Where all values are short, they repeat, and several batches share their entries.
    span = step * (_BATCHES_A_POOL if all(map(_is_short, examples.flatten())) else 1)
    for start in range(0, len(examples), span):
        pool, picks = _pool(float64.in_both_forms(examples[start : start + span]))
        for first in range(0, picks.shape[1], step):
            yield _records(pool, picks[:, first : first + step])


def estimate_bytes(examples: pa.StructArray) -> int:
    """Estimates the records' size as a sum over rows, which batch boundaries do not affect."""
    total = len(examples) * tfrecord.FRAME_BYTES
    for field, column in zip(examples.type, examples.flatten(), strict=True):
        total += len(column) * (len(field.name) + _FEATURE_OVERHEAD)
        if _is_list(column):
            column = column.flatten()
            total += 0 if pa.types.is_primitive(column.type) else len(column) * _ITEM_OVERHEAD
        if pa.types.is_primitive(column.type):
            total += len(column) * 4
        elif pa.types.is_dictionary(column.type):
            sizes = pc.binary_length(column.dictionary).take(column.indices)
            total += pc.sum(sizes, min_count=0).as_py()
        else:
            total += pc.sum(pc.binary_length(column), min_count=0).as_py()
    return total


def offsets(values: pa.LargeBinaryArray) -> np.ndarray:
    """Returns where each value starts in `content(values)`, and where the last one ends."""
    bounds = np.frombuffer(values.buffers()[1], np.int64, len(values) + 1, 8 * values.offset)
    return bounds - bounds[0]


def content(values: pa.LargeBinaryArray) -> memoryview:
    """Returns the values end to end, without a copy."""
    _, bounds, data = values.buffers()
    start, end = np.frombuffer(bounds, np.int64)[[values.offset, values.offset + len(values)]]
    return memoryview(data)[start:end]


def split_bytes(data: bytes | memoryview | np.ndarray, sizes: np.ndarray) -> pa.LargeBinaryArray:
    """Views `data` as consecutive values of the given sizes, without a copy."""
    bounds = np.concatenate([[0], np.cumsum(sizes, dtype=np.int64)])
    return pa.Array.from_buffers(_BYTES, len(sizes), [None, *map(pa.py_buffer, (bounds, data))])


def _pool(examples: pa.StructArray) -> tuple[pa.LargeBinaryArray, np.ndarray]:
    """Returns byte strings, and for each record the places of its head, entries and footer."""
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
    return pa.concat_arrays(pools), picks


def _records(pool: pa.LargeBinaryArray, picks: np.ndarray) -> pa.LargeBinaryArray:
    pieces = pc.take(pool, picks.T.ravel(), boundscheck=False)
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
    """Returns values and each row's place among them, leaving out likely repeats."""
    if pa.types.is_dictionary(column.type):
        values = pa.concat_arrays([column.dictionary, pa.nulls(1, column.type.value_type)])
        return values, column.indices.fill_null(len(values) - 1).to_numpy()
    if not _is_short(column):
        return column, np.arange(len(column))
    is_float = column.type == pa.float32()  # Compared as bits, so that -0.0 is not 0.0.
    encoded = (column.view(pa.int32()) if is_float else column).dictionary_encode("encode")
    return encoded.dictionary.view(column.type), encoded.indices.to_numpy()


def _entries(name: str, column: pa.Array) -> pa.LargeBinaryArray:
    """Serializes each value as an entry of the map of features, or as no bytes if it is missing."""
    if column.type == pa.float32() and len(column) > 1:
        # Floats seldom repeat, but their entries differ only in the last four bytes.
        entry = {"key": name, "value": {"float_list": {"value": [0]}}}
        zero = example_proto.message("OneFeature")(feature=entry).SerializeToString()
        start = pa.scalar(zero[:-4], _BYTES)
        ends, nothing = column.view(pa.binary(4)).cast(_BYTES), pa.scalar(b"", _BYTES)
        return pc.binary_join_element_wise(start, ends, nothing).fill_null(nothing)
    if _is_list(column):
        items, counts = column.flatten(), pc.list_value_length(column).fill_null(0).to_numpy()
    else:
        items, counts = column.drop_null(), np.asarray(column.is_valid())
    kind = _NUMBER_LISTS.get(items.type, "bytes_list")
    items = items.cast(pa.binary()) if kind == "bytes_list" else items
    lists = pa.ListArray.from_arrays(np.append(0, np.cumsum(counts)).astype(np.int32), items)
    feature = pc.make_struct(pc.make_struct(lists, field_names=["value"]), field_names=[kind])
    parts = [pa.repeat(name, len(column)), feature]
    entries = pa.StructArray.from_arrays(parts, ["key", "value"], mask=pa.array(counts == 0))
    serialize = example_proto.converter("OneFeature").record_batch_to_array
    return serialize(pa.record_batch({"feature": entries})).cast(_BYTES)


def _is_short(column: pa.Array) -> bool:
    return not _is_list(column) and column.nbytes <= _SHORT_BYTES * len(column)


def _is_list(column: pa.Array) -> bool:
    return isinstance(column, pa.ListArray | pa.LargeListArray | pa.FixedSizeListArray)


@functools.lru_cache(maxsize=1 << 16)
def _head(length: int) -> bytes:
    """Returns the start of a record, up to its entries of `length` bytes in all."""
    blank = example_proto.message("Envelope")(features=[bytes(length)])
    return tfrecord.frame(blank.SerializeToString())[: -length - tfrecord.FOOTER.size]
