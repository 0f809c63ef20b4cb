"""The label."""

import tensorflow as tf

from pipeline.encoders import base
from pipeline.prepared.manifest import LabelInfo


class LabelEncoder(base.Encoder):
    """A class's place in the vocabulary (-1 outside it), 0 or 1, or the standardized number."""

    def __init__(self, info: LabelInfo) -> None:
        self._info = info
        self._is_text = info.type != "number" and info.above is None
        self.spec = tf.TensorSpec([], tf.int32 if info.type == "class" else tf.float32)
        self.stored = base.single(tf.string if self._is_text else tf.float32)
        self.takes_float64 = bool(info.dtype)
        if info.type == "class":
            classes = info.vocabulary or []
            self._table = base.lookup(classes, range(len(classes)), -1)
        elif self._is_text:
            positive = info.positive or []
            self._table = base.lookup(["", *positive], [0] + [1] * len(positive), 0)

    def __call__(self, values: tf.Tensor) -> tf.Tensor:
        if self._is_text:
            return tf.cast(self._table.lookup(values), self.spec.dtype)
        if self._info.above is not None:
            return tf.cast(values > self._info.above, tf.float32)
        assert self._info.statistics is not None
        return base.Scaler.of(self._info.statistics)(values)
