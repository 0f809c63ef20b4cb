"""Encodes dates: how late a time is, and where in the calendar it falls, in UTC."""

from typing import Any

import numpy as np

from pipeline.encoders import base
from pipeline.encoders.ops import NUMPY, Ops
from pipeline.encoders.parsing import Stored
from pipeline.prepared.manifest import FeatureInfo

_WIDTHS = {"trend": 1, "month": 12, "day": 31, "weekday": 7, "hour": 24}


class DateEncoder(base.Encoder):
    """Gives the trend standardized, each other part one-hot, and any missing flag."""

    stored = Stored(np.int64)

    def __init__(self, info: FeatureInfo) -> None:
        assert info.parts
        self._parts, self._flag = info.parts, info.has_flag
        self._scaler = base.Scaler.of(info.scaling, info.outliers, info.overall)
        width = sum(_WIDTHS[p] for p in info.parts) + info.overall_columns + self._flag
        self.spec = base.ArraySpec([width], np.float32)

    def __call__(self, values: Any, ops: Ops = NUMPY) -> Any:
        places = _calendar(values)
        columns = [
            self._scaler(values[:, None], ops)
            if part == "trend"
            else ops.one_hot(places[part], _WIDTHS[part])
            for part in self._parts
        ]
        missing = ops.is_missing(values)
        return base.with_gaps(ops.join_columns(columns), missing, ops, flag=self._flag)

    def describe(self) -> dict[str, Any]:
        scaling = self._scaler.describe() if "trend" in self._parts else {}
        return {"parts": self._parts, **scaling, "missing_flag": self._flag}


def _calendar(seconds: Any) -> dict[str, Any]:
    """Counts each part from 0, which is January or Monday.

    It follows Howard Hinnant's `civil_from_days`. Years start in March, so that a leap day comes
    last, and the calendar repeats in an era of 400 years.
    """
    days = seconds // 86_400
    of_era = (days + 719_468) % 146_097
    year = (of_era - of_era // 1460 + of_era // 36_524 - of_era // 146_096) // 365
    of_year = of_era - (365 * year + year // 4 - year // 100)
    from_march = (5 * of_year + 2) // 153
    return {
        "month": (from_march + 2) % 12,
        "day": of_year - (153 * from_march + 2) // 5,
        "weekday": (days + 3) % 7,
        "hour": seconds % 86_400 // 3600,
    }
