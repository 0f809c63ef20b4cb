"""Defines `numeric` and `integer` features: standardized, on a log scale, or in buckets."""

import itertools
from collections.abc import Iterable
from typing import Annotated, Any, Literal, Self

import numpy as np
import pyarrow as pa
import pydantic

from pipeline import schema
from pipeline.features import public, spread
from pipeline.features.base import Feature
from pipeline.features.quantiles import Sketch
from pipeline.prepared import float64

MAX_BUCKETS = 1000


class _Number(public.Scaling, Feature):
    """Scales a number, or puts it in a bucket.

    Attributes:
        scale: `log` takes sign(x) log(1 + abs(x)), and then standardizes.
        buckets: Makes a category of it, with this many buckets of equal shares of train.
        boundaries: In place of `buckets`: the greatest value of each bucket but the last.
        missing_flag: Whether a model is told of a missing value. If absent, where train has any.
    """

    scale: Literal["standard", "log", "none"] = "standard"
    buckets: Annotated[schema.Whole, pydantic.Field(ge=2, le=MAX_BUCKETS)] | None = None
    boundaries: list[schema.Number] | None = pydantic.Field(None, min_length=1)
    missing_flag: bool | None = None

    @pydantic.model_validator(mode="after")
    def _scale_or_buckets(self) -> Self:
        if self.buckets and self.scale != "standard":
            raise schema.key_error("scale", "buckets go by rank, which no scale moves. Remove one.")
        if self.boundaries and (self.buckets or self.scale != "standard"):
            key = "buckets" if self.buckets else "scale"
            raise schema.key_error(key, "boundaries already say what a model sees. Remove one.")
        if any(low >= high for low, high in itertools.pairwise(self.boundaries or ())):
            raise schema.key_error("boundaries", "each must be greater than the one before.")
        for key in ("mean", "missing_flag"):
            if (self.buckets or self.boundaries) and getattr(self, key) is not None:
                raise schema.key_error(key, "a model sees only the bucket's id. Remove it.")
        if self.std and self.scale == "none":
            raise schema.key_error("mean", "scale: none leaves the number as it is. Remove one.")
        return self

    def summarize(self, stored: pa.Array) -> pa.Table:
        row = spread.summary(stored, _with_logs if self.scale == "log" else np.asarray)
        if self.buckets:
            row["sketch"] = vars(Sketch.of(stored.drop_null().to_numpy().astype(np.float64)))
        return pa.Table.from_pylist([row])

    def describe(self, summaries: Iterable[pa.Table], source_type: pa.DataType) -> dict[str, Any]:
        rows, sketch = [], Sketch(np.empty(0), np.empty(0))
        for summary in summaries:
            rows += summary.to_pylist()
            if own := rows[-1].pop("sketch", None):
                sketch = sketch.merge(Sketch(np.array(own["points"]), np.array(own["weights"])))
        total, is_wide = spread.total(rows, self._needs_float64())
        boundaries = sketch.boundaries(self.buckets) if self.buckets else self.boundaries
        if boundaries and self.kind == "number" and not is_wide:
            # As the values are, so that a value of 0.1 is not above a boundary of 0.1.
            boundaries = np.nan_to_num(float64.narrowed(pa.array(boundaries))).tolist()
        is_scaled = boundaries is None and self.scale != "none"
        return {
            "statistics": total.whole.statistics(-1),
            "scale": None if self.scale == "standard" else self.scale,
            "log_statistics": total.whole.statistics(0) if self.scale == "log" else None,
            **(total.scaling(is_given=bool(self.std)) if is_scaled else {}),
            "boundaries": boundaries,
            "dtype": "float64" if is_wide else None,
            "mean": self.mean,
            "std": self.std,
            "missing_flag": self.missing_flag,
        }

    def left_to_train(self) -> list[str]:
        if self.buckets or self.boundaries:
            return public.absent(self, "boundaries")
        scaling = () if self.scale == "none" else ("mean", "std")
        return public.absent(self, *scaling, "missing_flag")

    def _needs_float64(self) -> bool | None:
        """Returns whether float32 is too coarse, or None if only the values can tell."""
        if self.kind == "integer" or self.scale == "none":
            return False
        if self.std:
            return spread.is_too_fine(1 if self.scale == "log" else self.mean, self.std)
        if not self.boundaries:
            return None
        if len(self.boundaries) == 1:  # From here on, float32 skips whole numbers.
            return abs(self.boundaries[0]) >= 2**24
        return spread.is_too_fine(self.boundaries[1:], np.diff(self.boundaries))


class Numeric(_Number):
    """Stores a number as a float."""

    kind = "number"

    def for_shard(self, stored: pa.Array) -> pa.Array:
        return spread.narrowed_if_harmless(stored, self._needs_float64())


class Integer(_Number):
    """Stores a whole number as an int64."""

    kind = "integer"


def _with_logs(values: np.ndarray) -> np.ndarray:
    """Returns `values` with their signed logarithms as a first column."""
    wide = values.astype(np.float64)
    return np.hstack([np.sign(wide) * np.log1p(np.abs(wide)), wide])
