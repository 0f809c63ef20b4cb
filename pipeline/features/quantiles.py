"""Estimates quantiles deterministically in bounded memory, from evenly spaced order statistics."""

import dataclasses
from typing import Self

import numpy as np

#: Keeping n points moves no rank by more than 1/n of the values.
_SHARD_POINTS, _MERGED_POINTS = 1 << 13, 1 << 18


@dataclasses.dataclass(frozen=True)
class Sketch:
    """Holds a sample of the values.

    Each weighs as many as it stands for: itself and those just below.
    """

    points: np.ndarray
    weights: np.ndarray

    @classmethod
    def of(cls, values: np.ndarray) -> Self:
        return cls(values, np.ones(len(values)))._thinned(_SHARD_POINTS)

    def merge(self, other: "Sketch") -> "Sketch":
        both = Sketch(np.append(self.points, other.points), np.append(self.weights, other.weights))
        # Each thinning adds its error, so it is done seldom.
        return both._thinned(_MERGED_POINTS) if len(both.points) > 4 * _MERGED_POINTS else both

    def boundaries(self, buckets: int) -> list[float]:
        """Returns the greatest value of each bucket but the last. Ties make fewer buckets."""
        points, ranks = self._ranked()
        if len(points) < 2:
            return []
        places = np.searchsorted(ranks * buckets, ranks[-1] * np.arange(1, buckets))
        # Where most values are the greatest, the others still get a bucket.
        return points[np.unique(np.minimum(places, len(points) - 2))].tolist()

    def _ranked(self) -> tuple[np.ndarray, np.ndarray]:
        points, places = np.unique(self.points, return_inverse=True)
        return points, np.cumsum(np.bincount(places, self.weights), dtype=np.float64)

    def _thinned(self, size: int) -> Self:
        points, ranks = self._ranked()
        if len(points) > size:
            places = np.searchsorted(ranks, np.linspace(0, ranks[-1], size + 1))
            # Without the point before it, a very common value would swallow those below.
            common = np.flatnonzero(np.diff(ranks) > ranks[-1] / size)
            kept = np.union1d(places, common)
            points, ranks = points[kept], ranks[kept]
        return type(self)(points, np.diff(ranks, prepend=0))
