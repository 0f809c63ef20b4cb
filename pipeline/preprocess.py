"""Turns stored raw values into a model's numbers, with the train split's statistics.

This is the only code that applies statistics and vocabularies. It uses core TensorFlow ops, so
that a saved graph can carry it.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, Protocol

import tensorflow as tf

from pipeline.manifest import FeatureInfo, LabelInfo, Manifest, Statistics

#: What stands for a missing value once a record is parsed, by the type it is stored as.
MISSING = {tf.float32: math.nan, tf.int64: tf.int64.min, tf.string: b""}

UNKNOWN_ID, MISSING_ID, FIRST_KNOWN_ID = 0, 1, 2


class Batch(NamedTuple):
    """Examples as a model takes them. `weight` is 1, or 0 for a row that only pads the batch."""

    features: dict[str, tf.Tensor]
    label: tf.Tensor
    weight: tf.Tensor


class Encoder(Protocol):
    """Maps a vector of values, as stored, to a batch of tensors like `spec`."""

    stored: tf.DType
    spec: tf.TensorSpec

    def __call__(self, values: tf.Tensor) -> tf.Tensor: ...


def scale_of(statistics: Statistics) -> float:
    return statistics.std or 1.0


def _standardize(values: tf.Tensor, statistics: Statistics) -> tf.Tensor:
    # In float64, because a timestamp's spread can vanish in float32 beside its size.
    centred = tf.cast(values, tf.float64) - tf.constant(statistics.mean, tf.float64)
    return tf.cast(centred / tf.constant(scale_of(statistics), tf.float64), tf.float32)


def _lookup(keys: Sequence[str], ids: Sequence[int], default: int) -> tf.lookup.StaticHashTable:
    pairs = tf.lookup.KeyValueTensorInitializer(
        tf.constant(keys, tf.string), tf.constant(ids, tf.int32)
    )
    return tf.lookup.StaticHashTable(pairs, default)


class NumberEncoder:
    """The standardized value, 0 if missing; beside it a missing flag, if train had any gaps."""

    def __init__(self, info: FeatureInfo) -> None:
        assert info.statistics is not None
        self._statistics = info.statistics
        self.stored = tf.int64 if info.type == "integer" else tf.float32
        self.spec = tf.TensorSpec([2 if info.missing else 1], tf.float32)

    def __call__(self, values: tf.Tensor) -> tf.Tensor:
        if self.stored == tf.int64:
            missing = tf.equal(values, MISSING[tf.int64])
        else:
            missing = tf.math.is_nan(values)
        standard = tf.where(missing, 0.0, _standardize(values, self._statistics))
        return tf.stack([standard, tf.cast(missing, tf.float32)][: self.spec.shape[0]], axis=-1)


class CategoryEncoder:
    """An id below `size`: 0 for an unknown value, 1 for a missing one, then the vocabulary."""

    stored = tf.string
    spec = tf.TensorSpec([], tf.int32)

    def __init__(self, info: FeatureInfo) -> None:
        vocabulary = info.vocabulary or []
        self.size = FIRST_KNOWN_ID + len(vocabulary)
        self._table = _lookup(["", *vocabulary], range(MISSING_ID, self.size), UNKNOWN_ID)

    def __call__(self, values: tf.Tensor) -> tf.Tensor:
        return self._table.lookup(values)


class ImageEncoder:
    """Pixels, black if missing. They stay bytes until they reach the device."""

    stored = tf.string

    def __init__(self, info: FeatureInfo) -> None:
        self.spec = tf.TensorSpec(info.shape, tf.uint8)

    def __call__(self, values: tf.Tensor) -> tf.Tensor:
        pixels = tf.io.decode_raw(values, tf.uint8, fixed_length=self.spec.shape.num_elements())
        return tf.reshape(pixels, [-1, *self.spec.shape])


class LabelEncoder:
    """A class's place in the vocabulary (-1 outside it), 0 or 1, or the standardized number."""

    def __init__(self, info: LabelInfo) -> None:
        self._info = info
        self.spec = tf.TensorSpec([], tf.int32 if info.type == "class" else tf.float32)
        self.stored = tf.float32 if info.type == "number" or info.above is not None else tf.string
        if info.type == "class":
            classes = info.vocabulary or []
            self._table = _lookup(classes, range(len(classes)), -1)
        elif self.stored == tf.string:
            positive = info.positive or []
            self._table = _lookup(["", *positive], [0] + [1] * len(positive), 0)

    def __call__(self, values: tf.Tensor) -> tf.Tensor:
        if self.stored == tf.string:
            return tf.cast(self._table.lookup(values), self.spec.dtype)
        if self._info.above is not None:
            return tf.cast(values > self._info.above, tf.float32)
        assert self._info.statistics is not None
        return _standardize(values, self._info.statistics)


ENCODERS: Mapping[str, Callable[[FeatureInfo], Encoder]] = {
    "numeric": NumberEncoder,
    "integer": NumberEncoder,
    "categorical": CategoryEncoder,
    "image": ImageEncoder,
}


class Preprocessor:
    """Parses serialized examples and encodes their features and label."""

    def __init__(self, manifest: Manifest) -> None:
        self.features = {
            name: ENCODERS[info.type](info) for name, info in manifest.features.items()
        }
        columns = dict(self.features)
        self._label = None
        if manifest.label:
            self._label = manifest.label.column
            columns[self._label] = LabelEncoder(manifest.label)
        self._columns = columns

    @property
    def stored(self) -> dict[str, tf.io.FixedLenFeature]:
        """How to parse the features and the label from a record."""
        return {
            name: tf.io.FixedLenFeature([], encoder.stored, MISSING[encoder.stored])
            for name, encoder in self._columns.items()
        }

    @property
    def example_spec(self) -> Batch:
        """The shapes and types of one example."""
        scalar = tf.TensorSpec([], tf.float32)
        label = self._columns[self._label].spec if self._label else scalar
        return Batch({name: e.spec for name, e in self.features.items()}, label, scalar)

    @property
    def example_bytes(self) -> int:
        specs = tf.nest.flatten(self.example_spec)
        return sum(spec.shape.num_elements() * spec.dtype.size for spec in specs)

    def encode_features(self, raw: Mapping[str, tf.Tensor]) -> dict[str, tf.Tensor]:
        return {name: encoder(raw[name]) for name, encoder in self.features.items()}

    def __call__(self, records: tf.Tensor, weight: tf.Tensor) -> Batch:
        raw = tf.io.parse_example(records, self.stored)
        label = self._columns[self._label](raw[self._label]) if self._label else weight * 0
        return Batch(self.encode_features(raw), label, weight)
