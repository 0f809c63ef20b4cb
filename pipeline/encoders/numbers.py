"""Encodes numbers and vectors."""

from collections.abc import Sequence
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
        self.info = info
        self.scaler = base.Scaler.of(info.scaling, info.outliers, info.overall)
        self.stored, self.takes_float64 = _stored(info), bool(info.dtype)
        self.spec = ArraySpec([1 + info.overall_columns + info.has_flag], np.float32)
        limit = info.overall and info.overall.limit
        steps = info.scale, bool(info.log_statistics), bool(info.outliers), limit, info.has_flag
        self.kind = self.stored, *steps

    def __call__(self, values: Any, ops: Ops = NUMPY) -> Any:
        return _NumberGroup([self])(values[:, None], ops)

    def describe(self) -> dict[str, Any]:
        scale = self.info.scale or "standard"
        scaling = {} if scale == "none" else self.scaler.describe()
        return {"scale": scale, **scaling, "missing_flag": self.info.has_flag}

    @classmethod
    def for_group(cls, members: Sequence["NumberEncoder"]) -> Encoder:
        return _NumberGroup(members)


class _NumberGroup(Encoder):
    def __init__(self, members: Sequence[NumberEncoder]) -> None:
        first = members[0]
        self._info, self.stored, self.takes_float64 = first.info, first.stored, first.takes_float64
        self._scaler = base.Scaler.side_by_side([each.scaler for each in members])
        self.spec = ArraySpec([len(members) * first.spec.size], np.float32)
        # The columns are made in bands, such as all the flags, but each member's belong together.
        self._order = np.arange(self.spec.size).reshape(-1, len(members)).T.ravel().tolist()

    def __call__(self, values: Any, ops: Ops = NUMPY) -> Any:
        missing, scaled = ops.is_missing(values), self._scale(values, ops)
        gaps = ops.join_columns([missing, missing]) if self._info.overall else missing
        bands = ops.where(gaps, 0.0, scaled)
        if self._info.has_flag:
            bands = ops.join_columns([bands, ops.cast(missing, np.float32)])
        is_one_band = not (self._info.overall or self._info.has_flag)
        return bands if is_one_band else ops.take_columns(bands, self._order)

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
        self.boundaries = info.boundaries or []
        self.kind = self.stored = _stored(info)
        self.takes_float64 = bool(info.dtype)
        self.size = FIRST_KNOWN_ID + len(self.boundaries) + 1

    def __call__(self, values: Any, ops: Ops = NUMPY) -> Any:
        return _BucketGroup([self])(values[:, None], ops)[:, 0]

    def describe(self) -> dict[str, Any]:
        return {"boundaries": self.boundaries}

    @classmethod
    def for_group(cls, members: Sequence["BucketEncoder"]) -> Encoder:
        return _BucketGroup(members)


class _BucketGroup(Encoder):
    def __init__(self, members: Sequence[BucketEncoder]) -> None:
        self.stored, self.takes_float64 = members[0].stored, members[0].takes_float64
        self.spec = ArraySpec([len(members)], np.int32)
        most = max(len(each.boundaries) for each in members)
        self._boundaries = np.full((len(members), most + 1), np.inf)
        for row, each in zip(self._boundaries, members, strict=True):
            row[: len(each.boundaries)] = each.boundaries

    def __call__(self, values: Any, ops: Ops = NUMPY) -> Any:
        buckets = ops.bucketize(ops.cast(values, np.float64), self._boundaries)
        return ops.where(ops.is_missing(values), MISSING_ID, FIRST_KNOWN_ID + buckets)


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
