"""Schedules the learning rate over the steps of central training, or over federated rounds."""

import itertools
import math
from typing import Literal, Self

import pydantic
from keras import ops

from models.backend import Tensor
from pipeline import schema

_KEYS = {
    "constant": (),
    "linear": ("over", "to"),
    "cosine": ("over", "to"),
    "exponential": ("over", "to"),
    "inverse_sqrt": ("over",),
    "piecewise": ("after", "factors"),
}


class RateSchedule(schema.Section):
    """Scales the learning rate. Its length is its own, so that a run can be made longer.

    Attributes:
        name: The shape of the decay.
        warmup: For this long the factor rises in equal steps to 1. The decay starts after it.
        over: How long the decay takes to reach the factor `to`.
        to: The factor after `over`. 0 if absent, but `exponential` needs it.
        after: For `piecewise`, the last step or round before each of `factors` applies.
        factors: For `piecewise`: one for each of `after`.
    """

    short_key = "name"

    name: Literal["constant", "linear", "cosine", "exponential", "inverse_sqrt", "piecewise"] = (
        "constant"
    )
    warmup: schema.Whole = 0
    over: schema.Count | None = None
    to: schema.Share | None = None
    after: schema.OneOrMore[schema.Count] | None = None
    factors: schema.OneOrMore[schema.NonNegative] | None = None

    @pydantic.model_validator(mode="after")
    def _check_keys(self) -> Self:
        for key in ("over", "to", "after", "factors"):
            given, used = getattr(self, key) is not None, key in _KEYS[self.name]
            if given and not used:
                raise schema.key_error(key, f"the {self.name} schedule has no such key. Remove it")
            if used and not given and (key != "to" or self.name == "exponential"):
                raise schema.key_error(key, f"the {self.name} schedule needs this key")
        after, factors = self.after or [], self.factors or []
        if len(after) != len(factors) or any(a >= b for a, b in itertools.pairwise(after)):
            raise schema.key_error("after", "give rising numbers, one for each of factors")
        return self

    def factor(self, now: Tensor) -> Tensor | float:
        """Returns the factor in step or round `now`, which counts from 1."""
        if self.name == "constant" and not self.warmup:
            return 1.0
        now = ops.cast(now, "float32")
        return ops.minimum(now / max(self.warmup, 1), 1.0) * self._decay(now)

    def _decay(self, now: Tensor) -> Tensor | float:
        progress, to = ops.maximum(now - 1 - self.warmup, 0.0) / (self.over or 1), self.to or 0.0
        match self.name:
            case "linear":
                return 1 - (1 - to) * ops.minimum(progress, 1.0)
            case "cosine":
                return to + (1 - to) * (1 + ops.cos(math.pi * ops.minimum(progress, 1.0))) / 2
            case "exponential":
                return ops.power(to, progress)
            case "inverse_sqrt":
                return ops.rsqrt(1 + progress)
        factor = 1.0
        for last, following in zip(self.after or [], self.factors or [], strict=True):
            factor = ops.where(now > last, following, factor)
        return factor
