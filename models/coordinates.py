"""An example as a point: its pixels and numbers in one vector, and a function's slope there."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import tensorflow as tf
from keras import ops

from pipeline.prepared.manifest import FeatureInfo


def is_continuous(info: FeatureInfo) -> bool:
    """Whether a model gets the feature as amounts, and not as ids or a calendar's flags."""
    return info.type in ("image", "vector", "numeric", "integer") and info.boundaries is None


class Coordinates:
    """Lays continuous features end to end, in the units in which a model gets them.

    Attributes:
        shapes: Of one example of each feature, with any missing flag.
        is_pixel, is_flag: For each of the `size` coordinates.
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

    def join(self, features: Mapping[str, Any]) -> Any:
        """A row an example, with pixels from 0 to 1."""
        parts = []
        for name, shape in self.shapes.items():
            x = ops.reshape(features[name], (-1, math.prod(shape)))
            parts.append(ops.cast(x, "float32") * (1 / 255) if x.dtype == "uint8" else x)
        return ops.concatenate(parts, axis=1)

    def split(self, points: Any) -> dict[str, Any]:
        features, start = {}, 0
        for name, shape in self.shapes.items():
            stop = start + math.prod(shape)
            features[name], start = ops.reshape(points[:, start:stop], (-1, *shape)), stop
        return features

    def is_amount(self, points: Any) -> Any:
        """False for a missing flag, and for the zeros that stand in for what it says is missing."""
        if not self._flagged:
            return np.ones((1, self.size), bool)
        present = {
            name: ops.ones_like(x) * (1 - x[:, -1:] if name in self._flagged else 1.0)
            for name, x in self.split(points).items()
        }
        return ops.logical_and(self.join(present) > 0, ~self.is_flag)


def _shape(info: FeatureInfo) -> tuple[int, ...]:
    return info.shape or (len(info.means or [0]) + info.overall_columns + info.has_flag,)


def with_slopes(function: Callable[[Any], Any], points: Any) -> tuple[Any, Any]:
    """A function's value at each point, and its gradient there, with 0 for what is not finite.

    Keras has no gradient of its own before 3.16, so another back end must replace this function.
    """
    with tf.GradientTape(watch_accessed_variables=False) as tape:
        points = tf.identity(points)  # In a loop's body, a tape can miss a captured tensor.
        tape.watch(points)
        values = function(points)
    slopes = tape.gradient(tf.nest.flatten(values)[0], points, unconnected_gradients="zero")
    return values, ops.where(ops.isfinite(slopes), slopes, 0.0)


def lengths(vectors: Any) -> Any:
    """The L2 norm of each row, as a column."""
    return ops.sqrt(ops.sum(ops.square(vectors), axis=1, keepdims=True))
