"""Carries out the operations of `pipeline.encoders.ops` in ops that a saved graph can carry."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from pipeline import spellings
from pipeline.encoders import base
from pipeline.encoders.base import Encoder
from pipeline.encoders.ops import Lookup, Ops
from pipeline.encoders.parsing import MISSING, Stored
from pipeline.in_graph import wordpiece
from pipeline.tokenizers import characters, words


class GraphOps(Ops):
    """Works on tensors and ragged tensors, for the given encoders.

    Attributes:
        tables: Their lookup tables, which live in the scope and on the device where it was made.
    """

    def __init__(self, encoders: Iterable[Encoder] = ()) -> None:
        lookups = dict.fromkeys(each.table for each in encoders if each.table is not None)
        self.tables = {lookup: _hash_table(lookup) for lookup in lookups}

    def cast(self, numbers: Any, dtype: Any) -> Any:
        return tf.cast(numbers, dtype)

    def where(self, condition: Any, chosen: Any, other: Any) -> Any:
        return tf.where(condition, chosen, other)

    def is_missing(self, numbers: Any) -> Any:
        if numbers.dtype == tf.int64:
            return tf.equal(numbers, MISSING["int64"])
        return tf.math.is_nan(numbers)

    def clip(self, numbers: Any, low: float, high: float) -> Any:
        return tf.clip_by_value(numbers, low, high)

    def signed_log(self, numbers: Any) -> Any:
        return tf.sign(numbers) * tf.math.log1p(tf.abs(numbers))

    def bucketize(self, numbers: Any, boundaries: Sequence[float]) -> Any:
        return tf.searchsorted(tf.constant(boundaries, tf.float64), numbers)

    def one_hot(self, places: Any, width: int) -> Any:
        return tf.one_hot(places, width)

    def take_columns(self, matrix: Any, columns: Sequence[int]) -> Any:
        return tf.gather(matrix, columns, axis=1)

    def join_columns(self, matrices: Sequence[Any]) -> Any:
        return tf.concat(matrices, axis=1)

    def decode_raw(self, packed: Any, dtype: Any, shape: tuple[int, ...]) -> Any:
        size = math.prod(shape) * np.dtype(dtype).itemsize
        return tf.reshape(tf.io.decode_raw(packed, dtype, fixed_length=size), [-1, *shape])

    def by_value(self, function: Callable[[Any], Any], texts: Any) -> Any:
        return function(texts)

    def is_empty(self, texts: Any) -> Any:
        return tf.equal(texts, "")

    def in_style(self, texts: Any, style: str | None) -> Any:
        return _rewrite(texts, spellings.STYLES[style][1]) if style else texts

    def to_integer(self, texts: Any, pattern: str) -> tuple[Any, Any]:
        matches = tf.strings.regex_full_match(texts, pattern)
        return matches, tf.strings.to_number(tf.where(matches, texts, "0"), tf.int64)

    def hash_buckets(self, texts: Any, buckets: int) -> Any:
        return tf.strings.to_hash_bucket_fast(texts, buckets)

    def look_up(self, texts: Any, table: Lookup) -> Any:
        return self.tables[table].lookup(texts)

    def split_words(self, texts: Any, *, lowercase: bool) -> Any:
        return tf.strings.split(_rewrite(texts, words.rewrites(lowercase=lowercase), lowercase))

    def split_characters(self, texts: Any, *, lowercase: bool) -> Any:
        texts = _rewrite(texts, characters.rewrites(lowercase=lowercase), lowercase)
        return tf.strings.unicode_split(texts, "UTF-8")

    def word_pieces(
        self, texts: Any, table: Lookup, *, lowercase: bool, most_words: int | None
    ) -> Any:
        split = wordpiece.split(texts, lowercase=lowercase)[:, :most_words]
        distinct, places = tf.unique(split.values)
        most_bytes = max((len(piece.encode()) for piece in table.ids), default=0)
        ids = wordpiece.cut(distinct, self.tables[table], most_bytes)
        return split.with_values(tf.gather(ids, places)).merge_dims(1, 2)

    def longest(self, lists: Any) -> Any:
        return lists.bounding_shape(1)

    def skip(self, lists: Any, counts: Any) -> Any:
        kept = tf.ragged.range(lists.row_starts() + counts, lists.row_limits())
        return tf.gather(lists.values, kept)

    def pad(self, lists: Any, padding: int, width: Any) -> Any:
        shape = tf.stack([lists.nrows(), width]) if tf.is_tensor(width) else [None, width]
        return lists.to_tensor(padding, shape=shape)

    def parse(
        self, records: tf.Tensor, encoders: Mapping[str, Encoder], *, strict: bool = False
    ) -> dict[str, Any]:
        """Returns the values that each encoder takes.

        Args:
            strict: Whether to fail on a record that holds only the float32 of a float64 number.
        """
        features = {key: feature_of(each) for key, each in base.stored_columns(encoders).items()}
        values = tf.io.parse_example(records, features)
        for name, key in base.float64_twins(encoders).items():
            rounded, packed, checks = values[name], values.pop(key), []
            if strict:
                message = f"float32 is too coarse for '{name}'. Give its float64 bytes as '{key}'."
                gaps = self.is_missing(tf.boolean_mask(rounded, self.is_empty(packed)))
                checks = [tf.Assert(tf.reduce_all(gaps), [message])]
            with tf.control_dependencies(checks):
                values[name] = base.exact(rounded, packed, self)
        return values


def feature_of(stored: Stored) -> tf.io.FixedLenFeature | tf.io.RaggedFeature:
    """Describes a column to `tf.io.parse_example`."""
    dtype = tf.as_dtype(np.dtype(stored.dtype))
    if stored.shape is None:
        return tf.io.RaggedFeature(dtype)
    default = np.full(stored.shape, stored.fill, stored.dtype).tolist()
    return tf.io.FixedLenFeature(stored.shape, dtype, default)


def _hash_table(lookup: Lookup) -> tf.lookup.StaticHashTable:
    ids = lookup.ids or {"": lookup.default}  # A table cannot be empty.
    keys, values = tf.constant(list(ids), tf.string), tf.constant(list(ids.values()), tf.int32)
    pairs = tf.lookup.KeyValueTensorInitializer(keys, values)
    return tf.lookup.StaticHashTable(pairs, lookup.default)


def _rewrite(text: tf.Tensor, rules: Iterable[tuple[str, str]], lower: bool = False) -> tf.Tensor:
    for pattern, replacement in rules:
        text = tf.strings.regex_replace(text, pattern, replacement)
    # ASCII goes first, lest the machine's language decide what becomes of an I.
    return tf.strings.lower(tf.strings.lower(text), "utf-8") if lower else text
