"""Categories, and lists of them."""

from typing import Any

import tensorflow as tf

from pipeline import spellings
from pipeline.encoders import base
from pipeline.encoders.base import FIRST_KNOWN_ID, MISSING_ID, NO_KEY, UNKNOWN_ID, IdEncoder
from pipeline.prepared.manifest import FeatureInfo


class CategoryEncoder(IdEncoder):
    """0 for an unknown value, 1 for a missing one, then the vocabulary or the hash's buckets."""

    stored = base.single(tf.string)
    spec = tf.TensorSpec([], tf.int32)

    def __init__(self, info: FeatureInfo) -> None:
        self._buckets, self._style = info.hash_buckets, info.style
        self._vocabulary = vocabulary = info.vocabulary or []
        self.size = FIRST_KNOWN_ID + (self._buckets or len(vocabulary))
        if not self._buckets:
            self.table = base.lookup(["", *vocabulary], range(MISSING_ID, self.size), UNKNOWN_ID)

    def __call__(self, values: tf.Tensor) -> tf.Tensor:
        values = _in_style(values, self._style)
        if self.table is not None:
            return self.table.lookup(values)
        # This is FarmHash's fingerprint, which TensorFlow promises never to change.
        buckets = tf.cast(tf.strings.to_hash_bucket_fast(values, self._buckets), tf.int32)
        return tf.where(tf.equal(values, ""), MISSING_ID, FIRST_KNOWN_ID + buckets)

    def describe(self) -> dict[str, Any]:
        ids = {"hash_buckets": self._buckets} if self._buckets else {"vocabulary": self._vocabulary}
        return {**ids, **_describe_style(self._style)}


class KeyEncoder(IdEncoder):
    """A plain whole number is its own key, and any other value's is a hash below zero."""

    stored = base.single(tf.string)
    spec = tf.TensorSpec([], tf.int64)

    def __init__(self, capacity: int, style: str | None) -> None:
        self.size, self._style = FIRST_KNOWN_ID + capacity, style

    def __call__(self, values: tf.Tensor) -> tf.Tensor:
        return keys_of(_in_style(values, self._style))

    def describe(self) -> dict[str, Any]:
        return {"dynamic": self.size - FIRST_KNOWN_ID, **_describe_style(self._style)}


def _in_style(values: tf.Tensor, style: str | None) -> tf.Tensor:
    """One program writes 7 and True, and another 7.0 and TRUE."""
    for pattern, replacement in spellings.STYLES[style][1] if style else ():
        values = tf.strings.regex_replace(values, pattern, replacement)
    return values


def _describe_style(style: str | None) -> dict[str, str]:
    return {} if style is None else {"style": style}


def keys_of(values: tf.Tensor) -> tf.Tensor:
    is_number = tf.strings.regex_full_match(values, "0|[1-9][0-9]{0,17}")  # 007 is not 7.
    numbers = tf.strings.to_number(tf.where(is_number, values, "0"), tf.int64)
    hashes = -1 - tf.strings.to_hash_bucket_fast(values, tf.int64.max)
    others = tf.where(tf.equal(values, ""), tf.constant(NO_KEY, tf.int64), hashes)
    return tf.where(is_number, numbers, others)


def category_encoder(info: FeatureInfo) -> IdEncoder:
    return KeyEncoder(info.capacity, info.style) if info.capacity else CategoryEncoder(info)


class MultiEncoder(base.ListEncoder):
    """Each item of a list has the id of a category."""

    # Not dense, as one long list would then make every row of its batch as long.
    stored = tf.io.RaggedFeature(tf.string)

    def __init__(self, info: FeatureInfo) -> None:
        self._item = category_encoder(info)
        self.padding = NO_KEY if info.dynamic else MISSING_ID
        self.size, self.table = self._item.size, self._item.table
        self.spec = tf.TensorSpec([info.max_length], self._item.spec.dtype)

    def __call__(self, values: tf.RaggedTensor) -> tf.Tensor:
        return self.ids(values).to_tensor(self.padding, shape=[None, *self.spec.shape])

    def ids(self, values: tf.RaggedTensor) -> tf.RaggedTensor:
        return values.with_values(self._item(values.values))

    def describe(self) -> dict[str, Any]:
        return self._item.describe()
