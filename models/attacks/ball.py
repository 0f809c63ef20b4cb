"""Bounds where an attack may take each example of a batch."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from keras import ops

from models import backend
from models.attacks.config import Adversarial, Attack
from models.coordinates import Coordinates, is_continuous, lengths
from pipeline.errors import InputError, suggest
from pipeline.prepared.manifest import Manifest

_NEWTON_STEPS = 3


def movable(attack: Attack | Adversarial, manifest: Manifest, key: str) -> Coordinates:
    """Returns the features that the attack under `key` perturbs."""
    fit = {name: info for name, info in manifest.features.items() if is_continuous(info)}
    kinds = "images, vectors and numbers that are not in buckets"
    if attack.name == "semantic":
        fit, kinds = {name: info for name, info in fit.items() if info.type == "image"}, "images"
    for name in attack.features or ():
        if name not in manifest.features:
            raise InputError(
                f"{key}.features: there is no feature '{name}'. {suggest(name, manifest.features)}"
            )
        if name not in fit:
            raise InputError(f"{key}.features: {attack.name} moves only {kinds}. Remove '{name}'.")
    if not fit:
        raise InputError(
            f"{key}: {attack.name} moves only {kinds}, and the data has none. Remove it."
        )
    chosen = Coordinates({name: fit[name] for name in attack.features or fit})
    if attack.norm == "linf" and chosen.is_pixel.all() and (epsilon := attack.epsilon or 0) > 1:
        raise InputError(
            f"{key}.epsilon: pixels go from 0 to 1, so {epsilon:g} is more than any can move. "
            f"For {epsilon:g} levels of 255, write {epsilon / 255:.4g}."
        )
    return chosen


class Ball:
    """Holds the points within the attack's epsilon of `centre` whose pixels lie from 0 to 1.

    A missing number and its flag stay as they are.
    """

    def __init__(
        self, attack: Attack | Adversarial, coordinates: Coordinates, features: Mapping[str, Any]
    ) -> None:
        assert attack.epsilon is not None
        self.centre, self.radius = coordinates.join(features), attack.epsilon
        self._is_cube = attack.norm == "linf"
        self._free = ops.cast(coordinates.is_amount(self.centre), "float32")
        self._low = np.where(coordinates.is_pixel, 0, -np.inf).astype(np.float32)
        self._high = np.where(coordinates.is_pixel, 1, np.inf).astype(np.float32)

    def place(self, offsets: Any) -> Any:
        """Returns the point inside that is nearest to the centre plus `offsets`."""
        offsets *= self._free
        if self._is_cube:
            offsets = ops.clip(offsets, -self.radius, self.radius)
        else:
            offsets *= self._shrinkage(offsets / self.radius)
        return _clip(self.centre + offsets, self._low, self._high)

    def draw(self, seed: Any) -> Any:
        """Draws a point uniformly in the ball, and brings it within the range of pixels."""
        shape = ops.shape(self.centre)
        if self._is_cube:
            return self.place(backend.uniform(seed, shape, -self.radius, self.radius))
        # A point on the sphere of two more dimensions, without those two, is uniform in the ball.
        normal = backend.normal(seed, (shape[0], shape[1] + 2))
        offsets, spare = normal[:, 2:] * self._free, normal[:, :2]
        return self.place(self.radius * offsets / lengths(ops.hstack([offsets, spare])))

    def steepest(self, points: Any, gradients: Any) -> Any:
        """Returns the steepest step. Its part that the range of pixels allows has norm 1."""
        gradients *= self._free
        if self._is_cube:
            return ops.sign(gradients)
        gradients = _over_largest(gradients)
        is_blocked = ops.where(gradients > 0, points >= self._high, points <= self._low)
        return gradients / ops.maximum(lengths(ops.where(is_blocked, 0.0, gradients)), 1e-3)

    def _shrinkage(self, offsets: Any) -> Any:
        """Returns the largest factor up to 1 that keeps clipped `offsets` within L2 norm 1.

        Scaling to norm 1 and then clipping would waste part of the radius. The squared norm is
        concave in the squared factor, so Newton's steps from below never leave the ball.
        """
        low, high = ((edge - self.centre) / self.radius for edge in (self._low, self._high))
        squared = 1 / ops.maximum(_squares(offsets), 1.0)
        for _ in range(_NEWTON_STEPS):
            scaled = ops.sqrt(squared) * offsets
            clipped = _clip(scaled, low, high)
            gradient = _squares(ops.where(clipped == scaled, offsets, 0.0))
            slack = ops.relu(1 - _squares(clipped))
            squared = ops.minimum(squared + ops.divide_no_nan(slack, gradient), 1.0)
        return ops.sqrt(squared)


def normalized(vectors: Any) -> Any:
    """Divides each row by its L1 norm. A row of zeros stays so."""
    vectors = _over_largest(vectors)
    return ops.divide_no_nan(vectors, ops.sum(ops.abs(vectors), axis=1, keepdims=True))


def _over_largest(vectors: Any) -> Any:
    """Keeps the norm of a tiny or a huge gradient within float32."""
    return ops.divide_no_nan(vectors, ops.max(ops.abs(vectors), axis=1, keepdims=True))


def _clip(x: Any, low: Any, high: Any) -> Any:
    return ops.minimum(ops.maximum(x, low), high)


def _squares(vectors: Any) -> Any:
    return ops.sum(ops.square(vectors), axis=1, keepdims=True)
