"""Finds what scaling needs to know of some columns of numbers: their outliers, and their precision.

An outlier lies beyond an empty stretch that is many times the range of all the nearer values. The
heavier their tail, the longer that stretch must be, so rare and heavy-tailed values are kept. With
no such stretch, far values are outliers if they would flatten the rest. Only the label could tell
junk from real values, so a model also gets such a column scaled by all of them. No rule here knows
a column's unit or offset.
"""

import dataclasses
import functools
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, Self

import numpy as np
import pyarrow as pa

from pipeline.features.moments import Moments
from pipeline.prepared import float64
from pipeline.prepared.manifest import Outliers, Overall

#: The empty stretch before an outlier, in ranges of the inliers, for light tails and for heavy.
_LEAST_GAP, _MOST_GAP = 5, 200
#: Where train has no outlier, a value must be this many times further out, so models extrapolate.
_UNSEEN = 10
#: More than this share of the rows must lie further out to be outliers.
_FEW = 0.01
#: Far values flatten the rest if they make the standard deviation this many times greater.
_FLATTENED = 30
#: Scaled by all values, a few outliers stay within this of 0, lest one huge value upset SGD.
_REACH = 32
#: For a public mean and std, which may be rough, and must leave nothing to the data.
_GIVEN = {"below": -1000.0, "above": 1000.0, "low": -10.0, "high": 10.0}
#: The encoder may round a constant's logarithm otherwise than NumPy does.
_CONSTANT_FENCE = 2.0**-20
#: float32 will do while its root mean square error is below this many standard deviations.
_TOLERANCE = 1e-3
_SAMPLE_ROWS = 1024


@dataclasses.dataclass(frozen=True)
class ColumnSpread:
    """Holds the moments of some columns, with and without their outliers.

    `rounding` sums the squares of what float32 changes in each column's inliers.
    """

    whole: Moments
    inliers: Moments
    rounding: np.ndarray

    @classmethod
    def of(cls, rows: np.ndarray, rounded: np.ndarray | None = None) -> Self:
        """Measures `rows`. `rounded` holds what float32 makes of them, if that differs."""
        columns = np.ascontiguousarray(rows.T)
        whole = Moments.of(columns.T)
        inliers = Moments(**{key: each.copy() for key, each in vars(whole).items()})
        errors = np.zeros((len(columns), 0)) if rounded is None else np.square(rows - rounded).T
        rounding = errors.sum(axis=1)
        for column, kept in _with_outliers(columns, whole.centre_and_spread()[1]):
            for key, (value,) in vars(Moments.of(columns[column, kept, None])).items():
                getattr(inliers, key)[column] = value
            rounding[column] = 0 if rounded is None else errors[column, kept].sum()
        return cls(whole, inliers, rounding)

    @classmethod
    def from_row(cls, row: Mapping[str, Any]) -> Self:
        whole, inliers = (Moments.from_row(row[key]) for key in ("whole", "inliers"))
        return cls(whole, inliers, np.array(row["rounding"]))

    def merge(self, other: "ColumnSpread") -> "ColumnSpread":
        return ColumnSpread(
            self.whole.merge(other.whole),
            self.inliers.merge(other.inliers),
            self.rounding + other.rounding,
        )

    def needs_float64(self, tolerance: float = _TOLERANCE) -> bool:
        varies = self.inliers.min < self.inliers.max
        return bool((varies & (self.rounding > tolerance**2 * self.inliers.squares)).any())

    def scaling(self, *, is_given: bool) -> dict[str, Any]:
        """Returns the fields of a `FeatureInfo` that deal with the first column's outliers."""
        has_outliers = self.inliers.count[0] < self.whole.count[0]
        return {
            "inliers": self.inliers.statistics(0) if has_outliers else None,
            "outliers": Outliers(**{key: z[:1] for key, z in self.outliers(is_given=is_given)}),
            "overall": None if is_given else self.overall(columns=1),
        }

    def overall(self, columns: int | None = None) -> Overall | None:
        """Returns the scaling by all values, for any of the first `columns` with outliers."""
        (far,) = np.nonzero((self.inliers.count < self.whole.count)[:columns])
        if not far.size:
            return None
        mean, std = (x[far] for x in self.whole.centre_and_spread())
        reach = np.maximum(self.whole.max[far] - mean, mean - self.whole.min[far]) / std
        # Many outliers are a heavy tail, which a model would be slow to fit if it were shrunk.
        are_few = self.inliers.count[far] > (1 - _FEW) * self.whole.count[far]
        shrink = np.where(are_few, 2 ** np.ceil(np.log2(np.maximum(reach / _REACH, 1))), 1)
        limit = 2 ** np.ceil(np.log2(2 * max(_REACH, *reach / shrink)))
        return Overall(components=far.tolist(), mean=mean, std=std * shrink, limit=limit)

    def outliers(self, *, is_given: bool) -> Outliers:
        """Returns the clipping bounds. They are coarse, lest they tell a client's extreme."""
        if is_given:
            return Outliers(**{key: [z] * len(self.rounding) for key, z in _GIVEN.items()})
        mean, std = self.inliers.centre_and_spread()
        low, high, least, most = (
            (x - mean) / np.where(std, std, 1)
            for x in (self.inliers.min, self.inliers.max, self.whole.min, self.whole.max)
        )
        gap = _UNSEEN * _gap(high - low)

        def side(edge: np.ndarray, extreme: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            # Near enough not to upset training, and still outside all that is ordinary. An
            # irrational margin keeps a column of two values from landing on a whole number.
            stand_in = np.ceil(edge + np.sqrt(2))
            fence = 2 ** np.floor(np.log2(np.maximum(edge + gap, 1)))
            fence = np.where(extreme > edge, stand_in, fence)
            return np.where(std, fence, _CONSTANT_FENCE), stand_in

        (below, low), (above, high) = np.negative(side(-low, -least)), side(high, most)
        return Outliers(below=below, above=above, low=low, high=high)


def summary(
    stored: pa.Array, columns: Callable[[np.ndarray], np.ndarray] = np.asarray
) -> dict[str, Any]:
    """Returns one shard's row for `total`. `columns` maps its numbers to what is measured."""
    rows = rows_of(stored)
    if rows.dtype != np.float64:
        return {"rounded": dataclasses.asdict(ColumnSpread.of(columns(rows)))}
    rounded = columns(rows.astype(np.float32))
    both = {"rounded": ColumnSpread.of(rounded), "exact": ColumnSpread.of(columns(rows), rounded)}
    return {key: dataclasses.asdict(each) for key, each in both.items()}


def total(
    rows: Iterable[Mapping[str, Any]], needs_float64: bool | None
) -> tuple[ColumnSpread, bool]:
    """Returns train's spread as an encoder will meet it, and whether that is in float64.

    With None for `needs_float64`, the values decide.
    """
    pairs = (
        [ColumnSpread.from_row(x.get(k, x["rounded"])) for k in ("rounded", "exact")] for x in rows
    )
    rounded, exact = functools.reduce(lambda a, b: list(map(ColumnSpread.merge, a, b)), pairs)
    is_wide = exact.needs_float64() if needs_float64 is None else needs_float64
    return (exact if is_wide else rounded), is_wide


def is_too_fine(numbers: Any, differences: Any) -> bool:
    """Returns whether float32 blurs such `differences` beside such `numbers`."""
    errors = np.abs(numbers) * 2.0**-25
    return bool(np.any(errors > _TOLERANCE * np.asarray(differences)))


def narrowed_if_harmless(stored: pa.Array, needs_float64: bool | None) -> pa.Array:
    """Returns a shard's column in float32, unless it needs float64.

    With None for `needs_float64`, the values decide.
    """
    if needs_float64 is None:
        needs_float64 = not _float32_will_do(rows_of(stored))
    return stored if needs_float64 else float64.narrowed(stored)


def _float32_will_do(rows: np.ndarray) -> bool:
    """Errs towards float64, as a shard is written before train's spread is known."""
    # Its rows are shuffled, so the first ones settle most columns.
    head = rows[:_SAMPLE_ROWS]
    # Large whole numbers may be exact by chance, unlike the rest of their column.
    if all(np.array_equal(x, np.float32(x)) and np.all(np.abs(x) < 2**24) for x in (head, rows)):
        return True
    tolerance = _TOLERANCE / 3 * min(len(rows) / 10, 1)
    first = ColumnSpread.of(head, head.astype(np.float32))
    is_settled = first.rounding < tolerance**2 * first.inliers.squares
    is_settled &= first.inliers.min < first.inliers.max
    if is_settled.all():
        return True
    rest = ColumnSpread.of(rows[:, ~is_settled], rows[:, ~is_settled].astype(np.float32))
    varies = is_settled.any() or (rest.inliers.min < rest.inliers.max).any()
    return bool(varies) and not rest.needs_float64(tolerance)


def rows_of(stored: pa.Array) -> np.ndarray:
    """Returns the numbers or vectors that are present, one a row."""
    if pa.types.is_fixed_size_list(stored.type):
        return stored.flatten().to_numpy().reshape(-1, stored.type.list_size)
    return stored.drop_null().to_numpy()[:, None]


def _gap(span: Any) -> Any:
    """Returns the gap before an outlier for inliers of this range, in standard deviations."""
    return span * np.clip(span**2 / 8, _LEAST_GAP, _MOST_GAP)


def _with_outliers(columns: np.ndarray, stds: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    """Yields each column that has outliers, and which of its values are inliers."""
    count = columns.shape[1]
    if count < 3:
        return
    ordered = np.sort(columns, axis=1)
    ordered = ordered if ordered.dtype.kind == "f" else ordered.astype(np.float64)
    middle = count // 2
    with np.errstate(over="ignore"):
        # The inliers reach from the median to the gap, and over one of the middle quarters. That
        # clears most columns at once.
        quarter = np.diff(ordered[:, [count // 4, middle, -1 - count // 4]]).min(axis=1)[:, None]
        sides = (ordered[:, middle:], -ordered[:, middle::-1])
        gaps = [np.diff(x) > _LEAST_GAP * np.maximum(x[:, :-1] - x[:, :1], quarter) for x in sides]
        # The inliers take in the middle half, so their std is over a third of its range.
        may_be_flat = stds > _FLATTENED / 3 * (ordered[:, -1 - count // 4] - ordered[:, count // 4])
    has_gap = gaps[0].any(axis=1) | gaps[1].any(axis=1)
    for column in np.flatnonzero(has_gap | may_be_flat).tolist():
        rising = ordered[column].astype(np.float64)
        inliers = _before_gap(rising) if has_gap[column] else rising
        inliers = _unflattened(inliers)
        if len(inliers) < count:
            yield column, (columns[column] >= inliers[0]) & (columns[column] <= inliers[-1])


def _before_gap(rising: np.ndarray) -> np.ndarray:
    """Returns the values before the nearest gap that is long enough, or else all."""
    middle = len(rising) // 2
    distances = np.abs(rising - rising[middle])
    ranked = np.sort(distances)
    near, far = ranked[middle:-1], ranked[middle + 1 :]
    for reach in near[(far > _LEAST_GAP * near) & (near > 0)]:
        if _stand_apart(rising, kept := distances <= reach, ranked):
            return rising[kept]
    return rising


def _unflattened(rising: np.ndarray) -> np.ndarray:
    """Returns the values within Tukey's far fences, from deciles, if the rest flatten them."""
    median = rising[len(rising) // 2]
    others = rising[rising != median]  # Or a rare feature's deciles would both be its usual value.
    if not (tenth := len(others) // 10):
        return rising
    low, high = min(others[tenth], median), max(others[-1 - tenth], median)
    width = 3 * (high - low)
    bulk = rising[rising.searchsorted(low - width) : rising.searchsorted(high + width, "right")]
    return bulk if len(bulk) < len(rising) and rising.std() > _FLATTENED * bulk.std() else rising


def _stand_apart(values: np.ndarray, kept: np.ndarray, distances: np.ndarray) -> bool:
    """Returns whether the values not `kept` are outliers, given the sorted `distances`.

    Those are the distances from the median.
    """
    near, far = values[kept], values[~kept]
    share, span, std = len(far) / len(values), np.ptp(near), near.std()
    if not std:
        return False
    # In a small sample, a heavy tail shows sooner against the median than against the std.
    others = distances[np.searchsorted(distances, 0, "right") : len(near)]
    gap = max(std * _gap(span / std), span * min(span / others[len(others) // 2], _MOST_GAP))
    if len(others) <= 10:  # A rare feature's first few values say little of the next one's size.
        gap = span * _MOST_GAP**2
    # The more rows lie out there, the likelier it is that they belong.
    gap *= max(share / _FEW, 1)
    return bool(np.all((far < near.min() - gap) | (far > near.max() + gap)))
