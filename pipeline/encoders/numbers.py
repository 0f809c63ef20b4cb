"""Encodes numbers and vectors."""

from typing import Any

import numpy as np

from pipeline.encoders import base
from pipeline.encoders.base import FIRST_KNOWN_ID, MISSING_ID, ArraySpec, Encoder, IdEncoder
from pipeline.encoders.ops import NUMPY, Ops
from pipeline.encoders.parsing import Stored
from pipeline.prepared.manifest import FeatureInfo


def number_encoder(info: FeatureInfo) -> Encoder:
    return NumberEncoder(info) if info.boundaries is None else BucketEncoder(info)


def _stored(info: FeatureInfo) -> Stored:
    return Stored(np.int64 if info.type == "integer" else np.float32)


class NumberEncoder(Encoder):
    """Gives the scaled value, 0 if missing, and beside it a missing flag, if it has one."""

    def __init__(self, info: FeatureInfo) -> None:
        self._info = info
        self._scaler = base.Scaler.of(info.scaling, info.outliers, info.overall)
        self.stored, self.takes_float64 = _stored(info), bool(info.dtype)
        self.spec = ArraySpec([1 + info.overall_columns + info.has_flag], np.float32)

    def __call__(self, values: Any, ops: Ops = NUMPY) -> Any:
        scaled = self._scale(values[:, None], ops)
        return base.with_gaps(scaled, ops.is_missing(values), ops, flag=self._info.has_flag)

    def describe(self) -> dict[str, Any]:
        scale = self._info.scale or "standard"
        scaling = {} if scale == "none" else self._scaler.describe()
        return {"scale": scale, **scaling, "missing_flag": self._info.has_flag}

    def _scale(self, values: Any, ops: Ops) -> Any:
        if self._info.scale == "none":
            return ops.cast(values, np.float32)
        if self._info.log_statistics:
            values = ops.signed_log(ops.cast(values, np.float64))
        return self._scaler(values, ops)


class BucketEncoder(IdEncoder):
    """Gives the id of a number's bucket, lowest first."""

    spec = ArraySpec((), np.int32)

    def __init__(self, info: FeatureInfo) -> None:
        self._boundaries = info.boundaries or []
        self.stored, self.takes_float64 = _stored(info), bool(info.dtype)
        self.size = FIRST_KNOWN_ID + len(self._boundaries) + 1

    def __call__(self, values: Any, ops: Ops = NUMPY) -> Any:
        buckets = ops.bucketize(ops.cast(values, np.float64), self._boundaries)
        return ops.where(ops.is_missing(values), MISSING_ID, FIRST_KNOWN_ID + buckets)

    def describe(self) -> dict[str, Any]:
        return {"boundaries": self._boundaries}


class VectorEncoder(Encoder):
    """Gives each component scaled alone, all 0 if missing, and then any missing flag."""

    def __init__(self, info: FeatureInfo) -> None:
        self._info = info
        stds = [std or 1.0 for std in info.stds or []]
        self._scaler = base.Scaler(info.means or [], stds, info.outliers, info.overall)
        self.takes_float64 = bool(info.dtype)
        length = len(info.means or [])
        self.stored = Stored(np.float32, (length,))
        self.spec = ArraySpec([length + info.overall_columns + info.has_flag], np.float32)

    def __call__(self, values: Any, ops: Ops = NUMPY) -> Any:
        missing = ops.is_missing(values[:, 0])
        if self._info.scale != "none":
            values = self._scaler(values, ops)
        return base.with_gaps(values, missing, ops, flag=self._info.has_flag)

    def describe(self) -> dict[str, Any]:
        scale = self._info.scale or "standard"
        scaling = {} if scale == "none" else self._scaler.describe()
        return {"scale": scale, **scaling, "missing_flag": self._info.has_flag}
