"""Hashes stored values to 64 bits, a column at a time. How a file spelt them does not matter."""

import hashlib
from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pipeline.job import draws, encoding

_WORD = 8
_ODD = np.uint64(0xBF58476D1CE4E5B9)
#: Up to this length, NumPy's pass for each word is quicker than Python's call for each value.
_SHORT_BYTES = 64
_LOW_BYTES = np.array([2 ** (8 * count) - 1 for count in range(_WORD + 1)], np.uint64)


def of(column: pa.Array) -> np.ndarray:
    """Returns numbers that are equal where the values are, for any type that a record holds.

    They are not evenly spread until they have been through `draws.mix`.
    """
    if pa.types.is_floating(column.type):
        words = (column.fill_null(0).to_numpy().astype(np.float64) + 0.0).view(np.uint64)  # No -0.
    elif pa.types.is_integer(column.type):
        words = column.fill_null(0).to_numpy().astype(np.uint64)
    elif pa.types.is_nested(column.type):
        words = _of_lists(column)
    elif pa.types.is_dictionary(column.type):
        known = np.append(_of_bytes(column.dictionary), np.uint64(0))
        words = known[column.indices.fill_null(-1).to_numpy()]
    elif column.nbytes > _SHORT_BYTES * len(column):
        words = _of_bytes(column)
    else:  # Short values repeat.
        distinct = column.dictionary_encode("encode")
        words = _of_bytes(distinct.dictionary)[distinct.indices.to_numpy()]
    if column.null_count:
        return np.where(np.asarray(column.is_null()), draws.mix(0), words)
    return words


def of_rows(columns: Iterable[pa.Array], start: np.ndarray) -> np.ndarray:
    """Returns an evenly spread hash of each row.

    Each column takes half a step of `draws.mix`, as there may be hundreds.
    """
    state = start.copy()
    for column in columns:
        state += of(column)
        state ^= state >> np.uint64(29)
        state *= _ODD
    return draws.mix(state)


def _of_lists(column: pa.Array) -> np.ndarray:
    lengths = pc.list_value_length(column).fill_null(0).to_numpy()
    ends = np.cumsum(lengths)
    places = np.arange(lengths.sum()) - (ends - lengths).repeat(lengths)
    sums = np.cumsum(np.append(np.uint64(0), draws.mix(of(column.flatten()), places)))
    return sums[ends] - sums[ends - lengths]


def _of_bytes(column: pa.Array) -> np.ndarray:
    values = column.cast(pa.large_binary()).fill_null(b"")
    bounds, data = encoding.offsets(values), encoding.content(values)
    sizes = np.diff(bounds)
    hashes, is_long = sizes.astype(np.uint64), sizes > _SHORT_BYTES
    spans = zip(bounds[:-1][is_long].tolist(), bounds[1:][is_long].tolist(), strict=True)
    digests = (hashlib.blake2b(data[start:end], digest_size=_WORD).digest() for start, end in spans)
    hashes[is_long] = np.frombuffer(b"".join(digests), "<u8")
    word_at = np.ndarray(len(data) + 1, "<u8", b"".join([data, bytes(_WORD)]), strides=(1,))
    rows = np.flatnonzero(~is_long)
    for done in range(0, _SHORT_BYTES, _WORD):
        if not len(rows := rows[sizes[rows] > done]):
            break
        words = word_at[bounds[rows] + done] & _LOW_BYTES[np.minimum(sizes[rows] - done, _WORD)]
        hashes[rows] = draws.mix(hashes[rows], words)
    return hashes
