"""Carries out the operations of `pipeline.encoders.ops` in ops that a saved graph can carry."""

import itertools
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from pipeline import spellings
from pipeline.encoders import base
from pipeline.encoders.base import Encoder
from pipeline.encoders.groups import EncoderGroups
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

    def search(self, ordered: np.ndarray, numbers: Any) -> Any:
        return tf.reshape(tf.searchsorted(ordered, tf.reshape(numbers, [-1])), tf.shape(numbers))

    def bucketize(self, matrix: Any, boundaries: np.ndarray) -> Any:
        buckets = tf.transpose(tf.searchsorted(boundaries, tf.transpose(matrix)))
        return tf.ensure_shape(buckets, matrix.shape)

    def take(self, vector: np.ndarray, places: Any) -> Any:
        return tf.gather(vector, places)

    def reshape(self, numbers: Any, shape: tuple[int, ...]) -> Any:
        return tf.reshape(numbers, shape)

    def one_hot(self, places: Any, width: int) -> Any:
        return tf.one_hot(places, width)

    def take_columns(self, matrix: Any, columns: Sequence[int]) -> Any:
        return tf.gather(matrix, columns, axis=1)

    def join_columns(self, matrices: Sequence[Any]) -> Any:
        return tf.concat(matrices, axis=1)

    def split_columns(self, matrix: Any, shapes: Sequence[tuple[int, ...]]) -> Sequence[Any]:
        if not shapes[0]:
            return tf.unstack(matrix, len(shapes), axis=1)
        return tf.split(matrix, [width for (width,) in shapes], axis=1)

    def decode_raw(self, packed: Any, dtype: Any, shape: tuple[int, ...]) -> Any:
        size = math.prod(shape) * np.dtype(dtype).itemsize
        numbers = tf.io.decode_raw(packed, dtype, fixed_length=size)
        return tf.reshape(numbers, [-1, *packed.shape[1:], *shape])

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
        self, records: tf.Tensor, groups: EncoderGroups, *, strict: bool = False
    ) -> dict[str, Any]:
        """Returns the values that each encoder of `groups` takes.

        Args:
            strict: Whether to fail on a record that holds only the float32 of a float64 number.
        """
        values = _parse(records, groups.stored, groups.members)
        for key, twin in groups.twins.items():
            rounded, packed = values[key], values.pop(twin)
            names = groups.members.get(key, [key]), groups.members.get(twin, [twin])
            checks = [self._assert_exact(rounded, packed, *names)] if strict else []
            with tf.control_dependencies(checks):
                values[key] = base.exact(rounded, packed, self)
        return values

    def _assert_exact(
        self, rounded: tf.Tensor, packed: tf.Tensor, names: Sequence[str], twins: Sequence[str]
    ) -> tf.Operation:
        messages = [
            f"float32 is too coarse for '{name}'. Give its float64 bytes as '{twin}'."
            for name, twin in zip(names, twins, strict=True)
        ]
        components = math.prod(rounded.shape[1:]) // len(names)
        is_given = ~self.is_missing(tf.reshape(rounded, [-1, len(names), components]))
        is_lacking = tf.reshape(self.is_empty(packed), [-1, len(names), 1])
        is_coarse = tf.reduce_any(is_given & is_lacking, axis=[0, 2])
        return tf.Assert(~tf.reduce_any(is_coarse), [tf.gather(messages, tf.argmax(is_coarse))])


def _parse(
    records: tf.Tensor, columns: Mapping[str, Stored], members: Mapping[str, Sequence[str]]
) -> dict[str, Any]:
    """Does what a `RecordParser` does. `tf.io.parse_example` would add ops for each column."""
    features = {key: feature_of(stored) for key, stored in columns.items()}
    lists = [key for key, stored in columns.items() if stored.shape is None]
    dense = {key: members.get(key, [key]) for key in columns if key not in lists}
    defaults = {key: tf.constant(features[key].default_value, features[key].dtype) for key in dense}
    owners = [key for key, names in dense.items() for _ in names]
    parsed = tf.raw_ops.ParseExampleV2(
        serialized=records,
        names=tf.constant([], tf.string),
        sparse_keys=tf.constant([], tf.string),
        num_sparse=0,
        sparse_types=[],
        dense_keys=tf.constant([name for names in dense.values() for name in names], tf.string),
        dense_defaults=[defaults[key] for key in owners],
        dense_shapes=[features[key].shape for key in owners],
        ragged_keys=tf.constant(lists, tf.string),
        ragged_value_types=[features[key].dtype for key in lists],
        ragged_split_types=[tf.int32] * len(lists),
    )
    values, outputs = {}, iter(parsed.dense_values)
    for key, names in dense.items():
        own = list(itertools.islice(outputs, len(names)))
        values[key] = tf.stack(own, axis=1) if key in members else own[0]
    for key, *parts in zip(lists, parsed.ragged_values, parsed.ragged_row_splits, strict=True):
        values[key] = tf.RaggedTensor.from_row_splits(*parts, validate=False)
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
