"""Encodes the label and the example weight."""

from typing import Any

import numpy as np

from pipeline.encoders.base import ArraySpec, Encoder, Scaler
from pipeline.encoders.ops import NUMPY, Lookup, Ops
from pipeline.encoders.parsing import Stored
from pipeline.prepared.manifest import LabelInfo


class LabelEncoder(Encoder):
    """Gives a class's place in the vocabulary (-1 outside it), 0 or 1, or the scaled number."""

    def __init__(self, info: LabelInfo) -> None:
        self._info = info
        self.spec = ArraySpec((), np.int32 if info.type == "class" else np.float32)
        self.takes_float64 = bool(info.dtype)
        if info.type == "class":
            self.table = Lookup({name: id for id, name in enumerate(info.vocabulary or [])}, -1)
        elif info.type == "binary" and info.above is None:
            self.table = Lookup(dict.fromkeys(info.positive or [], 1), 0)
        else:
            self.stored = Stored(np.float32)

    def __call__(self, values: Any, ops: Ops = NUMPY) -> Any:
        if (table := self.table) is not None:
            ids = ops.by_value(lambda texts: ops.look_up(texts, table), values)
            return ops.cast(ids, self.spec.dtype)
        if self._info.above is not None:
            return ops.cast(values > self._info.above, np.float32)
        assert self._info.statistics is not None
        return Scaler.of(self._info.statistics)(values, ops)


class ExampleWeightEncoder(Encoder):
    """Divides by the mean of train's weights, so that their scale is no learning rate."""

    spec = ArraySpec((), np.float32)

    def __init__(self, mean: float) -> None:
        self._mean, self.stored = mean, Stored(np.float32, default=mean)

    def __call__(self, values: Any, ops: Ops = NUMPY) -> Any:
        return values / self._mean
