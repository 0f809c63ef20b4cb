"""Parses records, and has `pipeline.encoders` make a model's numbers of their values."""

from typing import NamedTuple

import tensorflow as tf

from pipeline.encoders import ENCODERS
from pipeline.encoders.base import Encoder, parse
from pipeline.encoders.labels import LabelEncoder
from pipeline.encoders.windows import AnswerEncoder, WindowEncoder
from pipeline.prepared.manifest import Manifest
from pipeline.questions.windows import ANSWER


class Batch(NamedTuple):
    """Examples as a model takes them. `weight` is 1, or 0 for a row that only pads the batch.

    A dataset's example weights travel among the `features`, under their column's name, so that
    nothing but the training loss has to know of them.
    """

    features: dict[str, tf.Tensor]
    label: tf.Tensor
    weight: tf.Tensor


class _ExampleWeight(Encoder):
    """Over the mean of train's, so that their scale does not act as a learning rate."""

    spec = tf.TensorSpec([], tf.float32)

    def __init__(self, mean: float) -> None:
        self._mean = mean
        self.stored = tf.io.FixedLenFeature([], tf.float32, default_value=mean)

    def __call__(self, values: tf.Tensor) -> tf.Tensor:
        return values / self._mean


class Preprocessor:
    """Parses serialized examples and encodes their features and label.

    Attributes:
        features: The encoder of each of a model's inputs.
    """

    def __init__(self, manifest: Manifest) -> None:
        self.features = {
            name: ENCODERS[info.type](info) for name, info in manifest.features.items()
        }
        self._batched = dict(self.features)
        if manifest.example_weight is not None:
            mean = manifest.example_weight_mean or 1.0
            self._batched[manifest.example_weight] = _ExampleWeight(mean)
        columns = dict(self._batched)
        self._label = None
        if manifest.label:
            self._label = manifest.label.column
            columns[self._label] = LabelEncoder(manifest.label)
        for name, encoder in self.features.items():
            if isinstance(encoder, WindowEncoder):
                self._label = name + ANSWER
                columns[self._label] = AnswerEncoder()
        self._columns = columns

    @property
    def stored(self) -> dict[str, tf.io.FixedLenFeature | tf.io.RaggedFeature]:
        """How to parse the features, the example weight and the label from a record."""
        return {name: encoder.stored for name, encoder in self._columns.items()}

    @property
    def example_spec(self) -> Batch:
        """The shapes and types of one example."""
        scalar = tf.TensorSpec([], tf.float32)
        label = self._columns[self._label].spec if self._label else scalar
        return Batch({name: e.spec for name, e in self._batched.items()}, label, scalar)

    @property
    def example_bytes(self) -> int:
        specs = tf.nest.flatten(self.example_spec)
        return sum(spec.shape.num_elements() * spec.dtype.size for spec in specs)

    def __call__(self, records: tf.Tensor, weight: tf.Tensor) -> Batch:
        raw = parse(records, self._columns)
        label = self._columns[self._label](raw[self._label]) if self._label else weight * 0
        return Batch({name: e(raw[name]) for name, e in self._batched.items()}, label, weight)
