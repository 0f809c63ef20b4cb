"""Resizes, crops and flips images at random in training."""

import math
from typing import Annotated, Any, Literal

import keras
import pydantic
from keras import ops

from pipeline import schema
from pipeline.errors import InputError

_Factor = Annotated[schema.Number, pydantic.Field(ge=0.25, le=4)]
_Flip = Literal["none", "horizontal", "vertical", "both"]


class Augment(schema.Section):
    """Defines the key `augment` of a model.

    Attributes:
        resize: The least and the greatest factor by which an image is scaled.
        crop: How many pixels the window may reach past the image's edge, where it sees black.
        flip: Which way an image is mirrored, half of the time. `true` is `horizontal`.
    """

    resize: list[_Factor] = pydantic.Field([1.0, 1.0], min_length=2, max_length=2)
    crop: schema.Whole = 0
    flip: _Flip = "none"

    @pydantic.field_validator("flip", mode="before", json_schema_input_type=_Flip | bool)
    @classmethod
    def _expand_switch(cls, value: object) -> object:
        return ("horizontal" if value else "none") if isinstance(value, bool) else value

    @pydantic.field_validator("resize")
    @classmethod
    def _check_order(cls, factors: list[float]) -> list[float]:
        if factors != sorted(factors):
            raise ValueError("give the least factor and then the greatest, as in [0.8, 1.25]")
        return factors


def augmented(images: Any, keys: Augment | None) -> Any:
    if keys is None:
        return images
    if keys.crop >= (side := min(images.shape[1:3])):
        raise InputError(
            f"model.augment.crop: a shift of {keys.crop} pixels could lose all of an image with a "
            f"side of {side}. It is the greatest shift, not the crop's size: try {side // 8 or 1}."
        )
    return Augmentation(keys)(images)


class Augmentation(keras.layers.Layer):
    """Scales each image, takes a window of its first size from it, and may mirror that.

    Along one axis all three are a linear map of the pixels, so the whole is two products with a
    matrix for each example. No shape depends on a draw, and nothing is gathered.
    """

    def __init__(self, keys: Augment) -> None:
        super().__init__(dtype="float32")  # 16 bits cannot tell a large image's places apart.
        self._keys, self._seeds = keys, keras.random.SeedGenerator()

    def compute_output_shape(self, shape: Any) -> Any:
        return shape

    def call(self, images: Any, training: bool = False) -> Any:
        if not training:
            return images
        draws = keras.random.uniform((ops.shape(images)[0], 5), dtype="float32", seed=self._seeds)
        scale, top, left, upturn, mirror = ops.split(draws, 5, axis=1)
        least, greatest = map(math.log, self._keys.resize)
        factor = ops.exp(least + scale * (greatest - least))
        rows = self._axis(images.shape[1], factor, top, upturn, "vertical")
        columns = self._axis(images.shape[2], factor, left, mirror, "horizontal")
        return ops.einsum("bxw,bywc->byxc", columns, ops.einsum("byh,bhwc->bywc", rows, images))

    def _axis(self, size: int, factor: Any, shift: Any, coin: Any, flip: str) -> Any:
        """Returns the weight of each old pixel in each new one, as [batch, size, size]."""
        length, margin = ops.maximum(ops.round(factor * size), 1.0), self._keys.crop
        first = ops.minimum(length - size, 0.0) - margin
        start = first + ops.floor(shift * (ops.abs(length - size) + 2 * margin + 1))
        pixels = ops.arange(size, dtype="float32")
        is_flipped = coin < 0.5 * (self._keys.flip in (flip, "both"))
        places = start + ops.where(is_flipped, size - 1 - pixels, pixels)
        sources = ops.clip((places + 0.5) * (size / length) - 0.5, 0, size - 1)
        bilinear = ops.relu(1 - ops.abs(ops.expand_dims(sources, -1) - pixels))
        is_inside = ops.logical_and(places >= 0, places < length)
        return ops.where(ops.expand_dims(is_inside, -1), bilinear, 0.0)
