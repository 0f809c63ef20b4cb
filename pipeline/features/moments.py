"""Computes the count, mean, variance and range of columns of numbers, merged shard by shard."""

import dataclasses
from typing import Any, Self

import numpy as np

from pipeline.prepared.manifest import Statistics


@dataclasses.dataclass(frozen=True)
class Moments:
    """Holds an entry a column. `squares` sums the squared distances from the mean."""

    count: np.ndarray
    mean: np.ndarray
    squares: np.ndarray
    min: np.ndarray
    max: np.ndarray

    @classmethod
    def of(cls, rows: np.ndarray) -> Self:
        if not len(rows):
            return cls(np.zeros(rows.shape[1], int), *np.zeros((4, rows.shape[1])))
        columns = np.ascontiguousarray(rows.T, np.float64)  # NumPy sums pairwise only along these.
        mean = columns.mean(axis=1)
        squares = np.square(columns - mean[:, None]).sum(axis=1)
        count = np.full(len(columns), len(rows))
        return cls(count, mean, squares, columns.min(axis=1), columns.max(axis=1))

    @classmethod
    def from_row(cls, row: dict[str, Any]) -> Self:
        return cls(**{key: np.array(values) for key, values in row.items()})

    def merge(self, other: "Moments") -> "Moments":
        """Merges by Chan et al. 1979, which stays accurate where the mean dwarfs the spread."""
        if not self.count.any() or not other.count.any():
            return self if self.count.any() else other
        count, shift = self.count + other.count, other.mean - self.mean
        return Moments(
            count,
            self.mean + shift * (other.count / count),
            self.squares + other.squares + shift**2 * (self.count * other.count / count),
            np.minimum(self.min, other.min),
            np.maximum(self.max, other.max),
        )

    def centre_and_spread(self) -> tuple[np.ndarray, np.ndarray]:
        """Returns the means and the standard deviations."""
        constant = self.min == self.max  # Rounding must not give it a spread to divide by.
        means = np.where(constant, self.min, self.mean)
        return means, np.where(constant, 0, np.sqrt(self.squares / np.maximum(self.count, 1)))

    def statistics(self, column: int) -> Statistics:
        columns = (self.count, *self.centre_and_spread(), self.min, self.max)
        count, mean, std, low, high = (each[column] for each in columns)
        return Statistics(count=count, mean=mean, std=std, min=low, max=high)
