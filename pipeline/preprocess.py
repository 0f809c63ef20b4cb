"""Parses records, and has `pipeline.encoders` make a model's numbers of their values."""

from collections.abc import Mapping
from typing import NamedTuple

import tensorflow as tf

from pipeline.encoders import ENCODERS
from pipeline.encoders.labels import LabelEncoder
from pipeline.manifest import Manifest


class Batch(NamedTuple):
    """Examples as a model takes them. `weight` is 1, or 0 for a row that only pads the batch."""

    features: dict[str, tf.Tensor]
    label: tf.Tensor
    weight: tf.Tensor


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
    def stored(self) -> dict[str, tf.io.FixedLenFeature | tf.io.RaggedFeature]:
        """How to parse the features and the label from a record."""
        return {name: encoder.stored for name, encoder in self._columns.items()}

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
