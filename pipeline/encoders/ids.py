"""Categories, lists of them, and the words of a text."""

import tensorflow as tf

from pipeline.encoders import base
from pipeline.encoders.base import FIRST_KNOWN_ID, MISSING_ID, UNKNOWN_ID, IdEncoder
from pipeline.features import words
from pipeline.manifest import FeatureInfo


class CategoryEncoder(IdEncoder):
    """0 for an unknown value, 1 for a missing one, then the vocabulary or the hash's buckets."""

    stored = base.single(tf.string)
    spec = tf.TensorSpec([], tf.int32)

    def __init__(self, info: FeatureInfo) -> None:
        self._buckets = info.hash_buckets
        vocabulary = info.vocabulary or []
        self.size = FIRST_KNOWN_ID + (self._buckets or len(vocabulary))
        if not self._buckets:
            self._table = base.lookup(["", *vocabulary], range(MISSING_ID, self.size), UNKNOWN_ID)

    def __call__(self, values: tf.Tensor) -> tf.Tensor:
        if not self._buckets:
            return self._table.lookup(values)
        # This is FarmHash's fingerprint, which TensorFlow promises never to change.
        buckets = tf.cast(tf.strings.to_hash_bucket_fast(values, self._buckets), tf.int32)
        return tf.where(tf.equal(values, ""), MISSING_ID, FIRST_KNOWN_ID + buckets)


class MultiEncoder(IdEncoder):
    """The ids of the first `max_length` items, then padding."""

    # Not dense, as one long list would then make every row of its batch as long.
    stored = tf.io.RaggedFeature(tf.string)

    def __init__(self, info: FeatureInfo) -> None:
        self._item = CategoryEncoder(info)
        self.size = self._item.size
        self.spec = tf.TensorSpec([info.max_length], tf.int32)

    def __call__(self, values: tf.RaggedTensor) -> tf.Tensor:
        ids = values.with_values(self._item(values.values))
        return ids.to_tensor(MISSING_ID, shape=[None, *self.spec.shape])


class TextEncoder(MultiEncoder):
    """The ids of the first `max_length` words, then padding."""

    stored = base.single(tf.string)

    def __init__(self, info: FeatureInfo) -> None:
        super().__init__(info)
        self._lowercase = bool(info.lowercase)

    def __call__(self, values: tf.Tensor) -> tf.Tensor:
        return super().__call__(split_words(values, lowercase=self._lowercase))


def split_words(text: tf.Tensor, *, lowercase: bool) -> tf.RaggedTensor:
    """What `pipeline.features.words.split` gives."""
    for pattern, replacement in words.rewrites(lowercase=lowercase):
        text = tf.strings.regex_replace(text, pattern, replacement)
    if lowercase:
        # ASCII goes first, lest the machine's language decide what becomes of an I.
        text = tf.strings.lower(tf.strings.lower(text), "utf-8")
    return tf.strings.split(text)
