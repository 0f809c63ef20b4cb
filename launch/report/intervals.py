"""Computes the 95% interval of a difference between two models scored on the same rows."""

import math
import statistics
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from scipy import special

#: A model's score with each block of each stratum left out in turn. None stands for NaN.
Replicates = Sequence[Sequence[float | None]]

#: One block that makes up all the variance has itself widened the interval, and needs no more.
_LEAST_FREEDOM = 6


class Uncertainty(NamedTuple):
    """Holds an estimated `variance`, and the degrees of `freedom` of that estimate."""

    variance: float
    freedom: float

    @property
    def margin(self) -> float:
        """Returns half the width of the 95% interval, by Student's t."""
        return float(special.stdtrit(self.freedom, 0.975)) * math.sqrt(self.variance)

    def times(self, factor: float) -> "Uncertainty":
        return self._replace(variance=factor * self.variance)


class Gap(NamedTuple):
    """Holds the scores of two models on one set of rows, with an entry for each repeat.

    Attributes:
        sampling: How far the difference depends on which rows were held out, if that is known.
    """

    ours: Sequence[float]
    theirs: Sequence[float]
    sampling: Uncertainty | None

    @property
    def difference(self) -> float:
        return statistics.fmean(self.ours) - statistics.fmean(self.theirs)


def paired(ours: Replicates, theirs: Replicates) -> Uncertainty | None:
    """Returns the uncertainty of a difference, from replicates that leave out the same blocks."""
    pairs = zip(ours, theirs, strict=True)
    return jackknife([np.array(a, float) - np.array(b, float) for a, b in pairs])


def jackknife(replicates: Replicates | Sequence[np.ndarray]) -> Uncertainty | None:
    """Returns a score's uncertainty, or None if leaving out some block leaves no score."""
    strata = [np.array(each, float) for each in replicates]
    if not strata or not all(np.isfinite(each).all() for each in strata):
        return None
    return summed(map(_of_stratum, strata))


def telling_blocks(replicates: Sequence[float | None] | np.ndarray) -> float:
    """Returns how many blocks of normal errors would give as sure a variance as these do.

    It is far fewer than there are where large clients, outliers or a rare class make up most of
    it. See Pan and Wall 2002, "Small-sample adjustments in using the sandwich variance estimator in
    generalized estimating equations".
    """
    values = np.array(replicates, float)
    squares = (values - values.mean()) ** 2
    unevenness = len(values) * np.var(squares / squares.sum(), ddof=1) if squares.any() else 0
    return float(2 / unevenness) if unevenness else math.inf


def _of_stratum(replicates: np.ndarray) -> Uncertainty:
    count = len(replicates)
    freedom = min(max(telling_blocks(replicates), _LEAST_FREEDOM), count - 1)
    return Uncertainty(float(np.var(replicates)) * (count - 1), freedom)


def summed(parts: Iterable[Uncertainty]) -> Uncertainty:
    """Adds independent variances, with the degrees of freedom of Welch and Satterthwaite."""
    parts = list(parts)
    if not (total := sum(part.variance for part in parts)):
        return Uncertainty(0.0, 1.0)
    return Uncertainty(total, 1 / sum((x.variance / total) ** 2 / x.freedom for x in parts))


def averaged(parts: Iterable[Uncertainty | None]) -> Uncertainty | None:
    """Returns the mean of those that are known. They share rows, so they add no freedom."""
    known = [part for part in parts if part]
    return Uncertainty(*np.mean(known, axis=0).tolist()) if known else None


def on_fixed_rows(gaps: Sequence[Gap]) -> Uncertainty | None:
    """Returns the uncertainty of the mean difference, where all repeats have the same rows.

    Repeats then average out the seed, but not the luck of the rows.
    """
    if not (sampling := averaged(gap.sampling for gap in gaps)):
        return None
    sides = [x for gap in gaps for x in gap.ours], [x for gap in gaps for x in gap.theirs]
    seeds = (_between(side).times(1 / len(side)) for side in sides if len(side) > 1)
    return summed([sampling, *seeds])


def over_splits(gaps: Sequence[Gap], held_out_per_train: float) -> Uncertainty:
    """Returns the uncertainty of the mean difference over two or more random splits.

    Splits of one dataset overlap, which the corrected variance of Nadeau and Bengio 2003,
    "Inference for the Generalization Error", allows for. A few splits can agree by chance, so it
    is no less than what the rows of a single split show.
    """
    estimates = [_between([gap.difference for gap in gaps]), averaged(x.sampling for x in gaps)]
    widest = max(filter(None, estimates), key=lambda each: each.margin)
    return widest.times(1 / len(gaps) + held_out_per_train)


def _between(values: Sequence[float]) -> Uncertainty:
    return Uncertainty(statistics.variance(values), len(values) - 1)
