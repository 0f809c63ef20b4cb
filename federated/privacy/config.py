"""Defines the `federated.privacy` section."""

from typing import Annotated, Literal, Self

import pydantic

from federated.aggregators.bound import Bound
from pipeline import schema

# Beyond these, float32 would lose the noise or the norm that is to be clipped.
_LEAST, _MOST = 1e-12, 1e9


class Privacy(schema.Section):
    """
    Attributes:
        mechanism: Independent noise with Poisson sampling, or DP-FTRL's tree.
        noise_multiplier: The noise on the sum, in units of `clip`.
        epsilon: In its place: what the whole run may spend, its statistics included.
        delta: If absent, the lesser of 1e-5 and the number of clients to the power -1.1.
        clip: The bound on an update's Euclidean norm. With `epsilon`, chosen if absent.
        clip_start: Where an adaptive bound begins.
        clip_quantile: The quantile of norms that it follows.
        noise_cohort: Simulates the noise of a cohort this large.
        noise_population: The clients that such a cohort would be drawn from.
        audit: Adds canary clients, and reports the epsilon that they measure.
        seed: Makes a run repeatable, and voids the guarantee against anyone who knows it.
    """

    mechanism: Literal["gaussian", "ftrl"] = "gaussian"
    noise_multiplier: schema.Positive | None = None
    epsilon: schema.Positive | None = None
    delta: Annotated[schema.Positive, pydantic.Field(lt=1)] | None = None
    clip: Bound = 1.0
    clip_start: schema.Positive = 0.1
    clip_quantile: schema.Share = 0.5
    noise_cohort: schema.Count | None = None
    noise_population: schema.Count | None = None
    audit: Literal[True] | None = None
    seed: schema.Whole | None = None

    @pydantic.field_validator("audit", mode="before", json_schema_input_type=bool | None)
    @classmethod
    def _one_spelling(cls, audit: object) -> object:
        return None if audit is False else audit

    @property
    def chooses_clip(self) -> bool:
        """Says whether the clip is left to the run."""
        return "clip" not in self.model_fields_set and self.epsilon is not None

    def delta_for(self, clients: int) -> float:
        return self.delta or min((self.noise_population or clients) ** -1.1, 1e-5)

    @pydantic.model_validator(mode="after")
    def _check_together(self) -> Self:
        if (self.noise_multiplier is None) == (self.epsilon is None):
            raise ValueError("give either noise_multiplier, or the epsilon to find one for")
        for key in ("noise_multiplier", "clip", "clip_start"):
            value = getattr(self, key)
            if isinstance(value, float) and not _LEAST <= value <= _MOST:
                raise schema.key_error(key, f"give a number from {_LEAST:g} to {_MOST:g}")
        for key in ("clip_start", "clip_quantile"):
            is_given = getattr(self, key) != Privacy.model_fields[key].default
            adapts = self.clip == "adaptive" or (self.chooses_clip and self.mechanism == "gaussian")
            if is_given and not adapts:
                raise schema.key_error(key, "this key needs clip: adaptive")
        if self.mechanism == "ftrl" and self.clip == "adaptive":
            raise schema.key_error("clip", "one tree's noise needs one clip. Give ftrl a number")
        if self.noise_population and not self.noise_cohort:
            raise schema.key_error("noise_population", "this needs noise_cohort beside it")
        return self
