"""Defines `vector` features: the same count of numbers in every example."""

import dataclasses
from collections.abc import Iterable
from typing import Annotated, Any, Literal, Self

import pyarrow as pa
import pydantic

from pipeline import schema
from pipeline.features import public, spread
from pipeline.features.base import Feature, Separator
from pipeline.sources.base import Column
from pipeline.sources.kinds.lists import MAX_NUMBERS


class Vector(Feature):
    """Standardizes a fixed number of numbers.

    Attributes:
        length: How many numbers it has. The commonest if absent.
        separator: What parts the items in a cell. Detected if absent.
        scale: `standard` goes by each component's own mean and deviation.
        mean: Public means to standardize by: one for all components, or one each.
        std: The same for the standard deviation.
        missing_flag: Whether a model is told of a missing value. If absent, where train has any.
    """

    kind = "numbers"

    length: Annotated[schema.Count, pydantic.Field(le=MAX_NUMBERS)] | None = None
    separator: Separator | None = None
    scale: Literal["standard", "none"] = "standard"
    mean: schema.OneOrMore[schema.Number] | None = None
    std: schema.OneOrMore[schema.Positive] | None = None
    missing_flag: bool | None = None

    @pydantic.model_validator(mode="after")
    def _check_scaling(self) -> Self:
        public.check_pair(self.mean, self.std)
        if self.mean is None or self.std is None:
            return self
        if self.scale == "none":
            raise schema.key_error(
                "mean", "scale: none leaves the numbers as they are. Remove one."
            )
        if not self.length:
            raise schema.key_error("length", "a given mean and std need this key beside them.")
        for key, given in (("mean", self.mean), ("std", self.std)):
            if len(given) not in (1, self.length):
                raise schema.key_error(key, f"give one number, or {self.length}.")
        return self

    def column(self, name: str) -> Column:
        shape = (self.length,) if self.length else None
        return dataclasses.replace(super().column(name), separator=self.separator, shape=shape)

    def for_shard(self, stored: pa.Array) -> pa.Array:
        return spread.narrowed_if_harmless(stored, self._needs_float64())

    def summarize(self, stored: pa.Array) -> pa.Table:
        return pa.Table.from_pylist([spread.summary(stored)])

    def describe(self, summaries: Iterable[pa.Table], source_type: pa.DataType) -> dict[str, Any]:
        rows = (row for summary in summaries for row in summary.to_pylist())
        total, is_wide = spread.total(rows, self._needs_float64())
        means, stds = (each.tolist() for each in total.inliers.centre_and_spread())
        if self.mean and self.std:
            means, stds = (given * (len(means) // len(given)) for given in (self.mean, self.std))
        return {
            "scale": None if self.scale == "standard" else self.scale,
            "means": means,
            "stds": stds,
            "outliers": None if self.scale == "none" else total.outliers(is_given=bool(self.std)),
            "overall": None if self.scale == "none" or self.std else total.overall(),
            "dtype": "float64" if is_wide else None,
            "missing_flag": self.missing_flag,
        }

    def left_to_train(self) -> list[str]:
        scaling = () if self.scale == "none" else ("mean", "std")
        return public.absent(self, "length", *scaling, "missing_flag")

    def _needs_float64(self) -> bool | None:
        """Returns whether float32 is too coarse, or None if only the values can tell."""
        if self.scale == "none":
            return False
        return spread.is_too_fine(self.mean, self.std) if self.std else None
