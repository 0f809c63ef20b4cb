"""Images."""

from typing import Any

import tensorflow as tf

from pipeline.encoders import base
from pipeline.prepared.manifest import FeatureInfo


class ImageEncoder(base.Encoder):
    """Pixels, black if missing. They stay bytes until they reach the device."""

    stored = base.single(tf.string)

    def __init__(self, info: FeatureInfo) -> None:
        self.spec = tf.TensorSpec(info.shape, tf.uint8)

    def __call__(self, values: tf.Tensor) -> tf.Tensor:
        pixels = tf.io.decode_raw(values, tf.uint8, fixed_length=self.spec.shape.num_elements())
        return tf.reshape(pixels, [-1, *self.spec.shape])

    def describe(self) -> dict[str, Any]:
        return {}
