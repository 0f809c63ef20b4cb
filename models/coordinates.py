"""Takes an example's pixels and numbers as one point, and finds a function's gradient there."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import keras
import numpy as np
from keras import ops

from models import backend
from models.layers.columns import KERAS
from pipeline.encoders.layout import BY_NAME, BlockLayout
from pipeline.prepared.manifest import FeatureInfo


def is_continuous(info: FeatureInfo) -> bool:
    """Says whether a model gets the feature as amounts, and not as ids or a calendar's flags."""
    return info.type in ("image", "vector", "numeric", "integer") and info.boundaries is None


class Coordinates:
    """Lays continuous features end to end, in the units in which a model gets them.

    Attributes:
        shapes: The shape of one example of each feature, with any missing flag.
        is_pixel, is_flag: What each of the `size` coordinates is.
    """

    def __init__(self, features: Mapping[str, FeatureInfo]) -> None:
        self.shapes = {name: _shape(features[name]) for name in sorted(features)}
        self._flagged = {
            name for name, info in features.items() if info.has_flag and not info.shape
        }
        pixels, flags = [], []
        for name, shape in self.shapes.items():
            size = math.prod(shape)
            pixels.append(np.full(size, len(shape) == 3))
            flags.append(np.arange(size) == (size - 1 if name in self._flagged else size))
        self.is_pixel, self.is_flag = np.concatenate(pixels), np.concatenate(flags)
        self.size = len(self.is_pixel)

    def join(self, features: Mapping[str, Any], layout: BlockLayout = BY_NAME) -> Any:
        """Returns a row for each example, with pixels from 0 to 1."""
        pixels = {
            name: ops.cast(x, "float32") * (1 / 255)
            for name, x in features.items()
            if name in self.shapes and x.dtype == "uint8"
        }
        return ops.convert_to_tensor(layout.matrix({**features, **pixels}, self.shapes, KERAS))

    def split(self, points: Any) -> dict[str, Any]:
        features, start = {}, 0
        for name, shape in self.shapes.items():
            stop = start + math.prod(shape)
            features[name], start = ops.reshape(points[:, start:stop], (-1, *shape)), stop
        return features

    def is_amount(self, points: Any) -> Any:
        """Marks all but missing flags, and the zeros that stand in for what they say is missing."""
        if not self._flagged:
            return np.ones((1, self.size), bool)
        present = {
            name: ops.ones_like(x) * (1 - x[:, -1:] if name in self._flagged else 1.0)
            for name, x in self.split(points).items()
        }
        return ops.logical_and(self.join(present) > 0, ~self.is_flag)


def _shape(info: FeatureInfo) -> tuple[int, ...]:
    return info.shape or (len(info.means or [0]) + info.overall_columns + info.has_flag,)


def with_gradients(function: Callable[[Any], Any], points: Any) -> tuple[Any, Any]:
    """Returns a function's values at the points, and its gradients, with 0 where not finite."""

    def with_first(points: Any) -> tuple[Any, Any]:
        values = function(points)
        return ops.sum(keras.tree.flatten(values)[0]), values

    values, gradients = backend.value_and_grad(with_first, points)
    return values, ops.where(ops.isfinite(gradients), gradients, 0.0)


def lengths(vectors: Any) -> Any:
    """Returns the L2 norm of each row, as a column."""
    return ops.sqrt(ops.sum(ops.square(vectors), axis=1, keepdims=True))
