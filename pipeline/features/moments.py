"""Count, mean, spread and range of some columns of numbers, merged shard by shard."""

import dataclasses
import functools
from collections.abc import Iterable
from typing import Any, Self

import numpy as np
import pyarrow as pa

from pipeline.manifest import Statistics


@dataclasses.dataclass(frozen=True)
class Moments:
    """Each array has an entry a column. `squares` sums the squared distances from the mean."""

    count: int
    mean: np.ndarray
    squares: np.ndarray
    min: np.ndarray
    max: np.ndarray

    @classmethod
    def of(cls, rows: np.ndarray) -> Self:
        if not len(rows):
            return cls(0, *np.zeros((4, rows.shape[1])))
        columns = np.ascontiguousarray(rows.T, np.float64)  # NumPy sums pairwise only along these.
        mean = columns.mean(axis=1)
        squares = np.square(columns - mean[:, None]).sum(axis=1)
        return cls(len(rows), mean, squares, columns.min(axis=1), columns.max(axis=1))

    @classmethod
    def from_row(cls, row: dict[str, Any]) -> Self:
        return cls(row["count"], *(np.array(row[key]) for key in ("mean", "squares", "min", "max")))

    def to_row(self) -> dict[str, Any]:
        """As a row of a summary table."""
        return dataclasses.asdict(self)

    def merge(self, other: "Moments") -> "Moments":
        """After Chan et al. 1979, which stays accurate where the mean dwarfs the spread."""
        if not self.count or not other.count:
            return self if self.count else other
        count, shift = self.count + other.count, other.mean - self.mean
        return Moments(
            count,
            self.mean + shift * (other.count / count),
            self.squares + other.squares + shift**2 * (self.count * other.count / count),
            np.minimum(self.min, other.min),
            np.maximum(self.max, other.max),
        )

    def statistics(self) -> list[Statistics]:
        constant = self.min == self.max  # Rounding must not give it a spread to divide by.
        means = np.where(constant, self.min, self.mean)
        stds = np.where(constant, 0, np.sqrt(self.squares / max(self.count, 1)))
        return [
            Statistics(count=self.count, mean=mean, std=std, min=low, max=high)
            for mean, std, low, high in zip(means, stds, self.min, self.max, strict=True)
        ]


def total(summaries: Iterable[pa.Table]) -> Moments:
    """Of tables whose only row is a shard's `to_row`."""
    shards = (Moments.from_row(*summary.to_pylist()) for summary in summaries)
    return functools.reduce(Moments.merge, shards)
