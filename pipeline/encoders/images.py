"""Encodes images."""

from typing import Any

import numpy as np

from pipeline.encoders.base import ArraySpec, Encoder
from pipeline.encoders.ops import NUMPY, Ops
from pipeline.encoders.parsing import BYTES, Stored
from pipeline.prepared.manifest import FeatureInfo


class ImageEncoder(Encoder):
    """Gives pixels, black if missing. They stay bytes until they reach the device."""

    def __init__(self, info: FeatureInfo) -> None:
        self.spec = ArraySpec(info.shape, np.uint8)
        self.stored = Stored(BYTES, size=self.spec.nbytes)

    def __call__(self, values: Any, ops: Ops = NUMPY) -> Any:
        return ops.decode_raw(values, np.uint8, self.spec.shape)

    def describe(self) -> dict[str, Any]:
        return {}
