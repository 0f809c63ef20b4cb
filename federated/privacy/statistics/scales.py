"""Estimates scales, bucket boundaries, means and lengths from noised histograms.

Bins that double in width cover every number, so none of these is told a range. That follows Karwa
and Vadhan 2017, "Finite Sample Differentially Private Confidence Intervals", arXiv:1711.03908.
"""

from typing import NamedTuple

import numpy as np
from scipy import ndimage, optimize

from federated.privacy.statistics import mechanisms
from federated.privacy.statistics.mechanisms import Column, Noise
from pipeline.features.sequence import CHEAP_LENGTH, MAX_LENGTH

#: The size that each bin stands for. The first is for zero, and the others span float32.
_SIZES = np.append(0, 2.0 ** np.arange(-126, 130))
#: A bin counts if it is so many deviations above 0, which one in 10,000 histograms is by chance.
_SURE = 5
#: This much will do beside a bin that counts, and for a bin that is looked at alone.
_BESIDE, _ALONE = 2, 3
#: Clients times `mu`: with less, the search for a centre often goes astray.
LEAST_SIGNAL = 40
#: A model gets a standardized number clipped to this. Only junk lies further out.
REACH = 64.0
#: A few values that are so many doublings beyond the rest are outliers, as 99999 for "none" is.
_GAP, _FEW = 7, 0.2


class Scale(NamedTuple):
    """Standardizes a number, and clips it to `reach`. A `spread` of 0 is one that did not show."""

    centre: float
    spread: float
    reach: float = REACH


def scale(numbers: Column, clients: int, noise: Noise) -> tuple[Scale | None, bool]:
    """Returns the median, the others' root mean square distance from it, and if many are NaN.

    Values at the median are left out, so that a column of mostly zeros shows the size of the rest.
    There is no scale if too few of the `clients` have a value.
    """
    if clients * noise.mu < 0.75 * LEAST_SIGNAL:
        return None, False
    is_missing = np.isnan(numbers.values)
    present = Column(numbers.values[~is_missing], numbers.owners[~is_missing])
    centre, balance = mechanisms.median(present, noise.part(0.4))
    bins = np.where(is_missing, len(_SIZES), _bins(numbers.values - centre))
    noise = noise.part(0.6)
    others = Column(bins[bins > 0], numbers.owners[bins > 0])
    counts = mechanisms.histogram(others, len(_SIZES) + 1, noise)
    has_gaps, counts = bool(counts[-1] > _ALONE * noise.deviation), _denoised(counts[:-1], noise)
    if abs(balance) > 0.8 * clients:
        return None, has_gaps
    if not len(filled := np.flatnonzero(counts[1:]) + 1):
        return Scale(centre, 0.0), has_gaps
    edge = np.inf
    for last in filled[:-1][np.diff(filled) > _GAP]:
        if last > filled[0] and counts[last + 1 :].sum() < _FEW * counts[1:].sum():
            counts[last + 1 :], edge = 0, 4 * _SIZES[last]
            break
    spread = float(np.sqrt(counts @ _SIZES**2 / counts.sum()))
    return Scale(centre, spread, float(min(edge / spread, REACH))), has_gaps


def is_common(flags: Column, noise: Noise) -> bool:
    """Returns whether clearly more than none of the clients have a row of which `flags` is true."""
    owners = flags.owners[flags.values]
    (count,) = mechanisms.histogram(Column(np.zeros_like(owners), owners), 1, noise)
    return bool(count > _ALONE * noise.deviation)


def boundaries(numbers: Column, by: Scale, buckets: int, noise: Noise) -> list[float]:
    """Returns boundaries between equal shares, from a grid that is finest near the centre."""
    end = np.arcsinh(8 * by.reach)
    grid = by.centre + by.spread / 8 * np.sinh(np.linspace(-end, end, 4 * buckets + 65))
    is_present = ~np.isnan(numbers.values)
    cells = Column(np.searchsorted(grid, numbers.values[is_present]), numbers.owners[is_present])
    counts = mechanisms.histogram(cells, len(grid) + 1, noise)
    ranks = optimize.isotonic_regression(np.cumsum(counts)).x
    return np.unique(
        np.interp(ranks[-1] * np.arange(1, buckets) / buckets, ranks[:-1], grid)
    ).tolist()


def mean(sizes: Column, noise: Noise) -> float | None:
    """Returns about the mean of numbers that are not negative, if it shows and is above 0."""
    is_present = ~np.isnan(sizes.values)
    bins = Column(_bins(sizes.values[is_present]), sizes.owners[is_present])
    counts = _denoised(mechanisms.histogram(bins, len(_SIZES), noise), noise)
    return float(counts @ _SIZES / counts.sum()) if counts[1:].any() else None


def length(lengths: Column, noise: Noise) -> int | None:
    """Returns a power of two that holds all the lengths which many clients have, if any shows."""
    is_filled = lengths.values > 0
    bins = np.ceil(np.log2(np.minimum(lengths.values[is_filled], MAX_LENGTH))).astype(np.int64)
    # A client counts once for each bin, so that its few long rows weigh as much as its many short.
    owners, bins = np.unique([lengths.owners[is_filled], bins], axis=1)
    counts = mechanisms.histogram(Column(bins, owners), MAX_LENGTH.bit_length(), noise)
    if not len(filled := np.flatnonzero(_denoised(counts, noise))):
        return None
    longest = 2 ** int(filled[-1])
    return 2 * longest if longest < CHEAP_LENGTH else longest  # The tail hides in the noise.


def _bins(numbers: np.ndarray) -> np.ndarray:
    """Returns the place of the size that is nearest to each number's, on a logarithmic scale."""
    return np.searchsorted(_SIZES[1:] / np.sqrt(2), np.abs(numbers))


def _denoised(counts: np.ndarray, noise: Noise) -> np.ndarray:
    """Keeps the bins that surely hold something, and the runs of likely ones next to them."""
    sure, likely = (counts > times * noise.deviation for times in (_SURE, _BESIDE))
    return np.where(ndimage.binary_propagation(sure, mask=likely), counts, 0.0)
