"""Numbers and vectors."""

from typing import Any

import tensorflow as tf

from pipeline.encoders import base
from pipeline.encoders.base import FIRST_KNOWN_ID, MISSING_ID, Encoder, IdEncoder
from pipeline.prepared.manifest import FeatureInfo


def number_encoder(info: FeatureInfo) -> Encoder:
    return NumberEncoder(info) if info.boundaries is None else BucketEncoder(info)


def _stored(info: FeatureInfo) -> tf.io.FixedLenFeature:
    return base.single(tf.int64 if info.type == "integer" else tf.float32)


class NumberEncoder(Encoder):
    """The scaled value, 0 if missing; beside it a missing flag, if it has one."""

    def __init__(self, info: FeatureInfo) -> None:
        self._info = info
        self._scaler = base.Scaler.of(info.scaling, info.outliers, info.overall)
        self.stored, self.takes_float64 = _stored(info), bool(info.dtype)
        self.spec = tf.TensorSpec([1 + info.overall_columns + info.has_flag], tf.float32)

    def __call__(self, values: tf.Tensor) -> tf.Tensor:
        scaled = self._scale(values[:, None])
        return base.with_gaps(scaled, base.is_missing(values), flag=self._info.has_flag)

    def describe(self) -> dict[str, Any]:
        scale = self._info.scale or "standard"
        scaling = {} if scale == "none" else self._scaler.describe()
        return {"scale": scale, **scaling, "missing_flag": self._info.has_flag}

    def _scale(self, values: tf.Tensor) -> tf.Tensor:
        if self._info.scale == "none":
            return tf.cast(values, tf.float32)
        if self._info.log_statistics:
            wide = tf.cast(values, tf.float64)
            values = tf.sign(wide) * tf.math.log1p(tf.abs(wide))
        return self._scaler(values)


class BucketEncoder(IdEncoder):
    """The id of a number's bucket, lowest first."""

    spec = tf.TensorSpec([], tf.int32)

    def __init__(self, info: FeatureInfo) -> None:
        self._boundaries = info.boundaries or []
        self.stored, self.takes_float64 = _stored(info), bool(info.dtype)
        self.size = FIRST_KNOWN_ID + len(self._boundaries) + 1

    def __call__(self, values: tf.Tensor) -> tf.Tensor:
        boundaries = tf.constant(self._boundaries, tf.float64)
        buckets = tf.searchsorted(boundaries, tf.cast(values, tf.float64))
        return tf.where(base.is_missing(values), MISSING_ID, FIRST_KNOWN_ID + buckets)

    def describe(self) -> dict[str, Any]:
        return {"boundaries": self._boundaries}


class VectorEncoder(Encoder):
    """Each component scaled alone, all 0 if missing; then a missing flag, if it has one."""

    def __init__(self, info: FeatureInfo) -> None:
        self._info = info
        stds = [std or 1.0 for std in info.stds or []]
        self._scaler = base.Scaler(info.means or [], stds, info.outliers, info.overall)
        self.takes_float64 = bool(info.dtype)
        length = len(info.means or [])
        self.stored = tf.io.FixedLenFeature(
            [length], tf.float32, [base.MISSING[tf.float32]] * length
        )
        self.spec = tf.TensorSpec([length + info.overall_columns + info.has_flag], tf.float32)

    def __call__(self, values: tf.Tensor) -> tf.Tensor:
        missing = base.is_missing(values[:, 0])
        if self._info.scale != "none":
            values = self._scaler(values)
        return base.with_gaps(values, missing, flag=self._info.has_flag)

    def describe(self) -> dict[str, Any]:
        scale = self._info.scale or "standard"
        scaling = {} if scale == "none" else self._scaler.describe()
        return {"scale": scale, **scaling, "missing_flag": self._info.has_flag}
