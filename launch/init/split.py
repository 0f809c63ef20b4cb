"""Finds out whether neighbours in time give the label away, so that test must be the future.

The measure is von Neumann's ratio: how much the labels of successive rows in a series differ,
against how much they do once they are shuffled within it. The rows may come in any order.
"""

import dataclasses
import functools
from collections.abc import Collection, Iterator, Mapping

import numpy as np

from launch.init.document import Commented
from launch.init.features import FeatureGuess
from launch.init.files import words
from launch.init.profile import Profile
from launch.init.sampling import DataSample
from pipeline.sources import kinds
from pipeline.sources.base import Column

#: Neighbours give the label away if they explain this share of it, and chance is this far off.
_GIVES_AWAY, _DEVIATIONS = 1 / 3, 5
_SHUFFLES, _MOST_ROWS, _FEWEST_PAIRS, _MOST_COLUMNS = 20, 30_000, 20, 10
#: A split by time drops the rows that have none.
_LEAST_TIMED = 0.95
#: Fewer rows of one time may be copies of one row, whose labels agree for that reason.
_CROWD = 10
#: A class that changes less than this within series, against between them, belongs to the series.
_LEAST_CHANGE = 0.25
#: What a column is called that counts time.
_COUNTERS = {"t", "time", "timestamp", "seconds", "step", "timestep", "tick", "period"}
_COUNTERS |= {"day", "week", "year"}
#: Whole years make fair splits if there are this many, and whole seconds likewise.
_FEWEST_YEARS, _FEWEST_SECONDS = 5, 100


@dataclasses.dataclass(frozen=True)
class TimeColumn:
    """Names a time column, and the share of the label that a row's neighbour in it explains."""

    column: str
    explained: float


def by_time(
    sample: DataSample,
    choices: dict[str, FeatureGuess],
    label_type: str,
    shares: Commented,
    warnings: list[str],
) -> Commented:
    """Returns `shares`, as a split by time if `find_time_column` finds a column in the sample."""
    times, keys = {}, {}
    categories = [np.array(sample.ranks)] if len(sample.inputs) > 1 else []
    # Beside a month or a year, a day or a week comes round again.
    is_calendar = not {"month", "year"}.isdisjoint(map(str.lower, choices))
    counters = _COUNTERS - {"day", "week"} if is_calendar else _COUNTERS
    for name, choice in choices.items():
        if (profile := sample.profiles.get(name)) is None:
            continue
        if choice.type == "date":
            if not (choice.note.startswith("is unclear") or {"birth", "dob"} & {*words(name)}):
                times[name], keys[name] = _seconds(profile, choice.keys.get("format")), choice.keys
        elif name.lower() in counters and profile.is_number and np.abs(profile.finite).max() < 1e9:
            # Times are cut to whole seconds. Read as days, small fractions stay apart.
            is_fine = not profile.is_whole and np.abs(profile.finite).max() < _FEWEST_SECONDS
            times[name] = profile.row_numbers()
            keys[name] = {"format": "days" if is_fine else "seconds"}
        elif choice.type == "categorical" or (profile.is_whole and profile.counts.mean() >= _CROWD):
            categories.append(profile.codes.astype(np.int64))
    truth, is_number = sample.profiles[sample.label or ""], label_type == "number"
    find = functools.partial(
        find_time_column,
        label=truth.row_numbers() if is_number else np.where(truth.codes < 0, np.nan, truth.codes),
        is_number=is_number,
        client=sample.profiles[sample.client].codes.astype(np.int64) if sample.client else None,
    )
    plain = [name for name in times if choices[name].type != "date"]
    timing = find(times, categories=categories, counters=plain)
    if timing is None and (parts := _calendar(sample)):
        year = parts[0]
        days = sum(
            part.row_numbers() * size for part, size in zip(parts, (372, 31, 1), strict=False)
        )
        series = [
            codes for codes in categories if not any(np.array_equal(codes, p.codes) for p in parts)
        ]
        timing = find({year.name: np.asarray(days)}, categories=series, counters=[year.name])
        keys[year.name] = {"format": "seconds"}
        if timing and len(year.values) < _FEWEST_YEARS:
            warnings.append(
                "Neighbours in time give the label away, so a random split will score too well. "
                f"Join {', '.join(repr(part.name) for part in parts)} into one column of dates, "
                "and split by it with data.split: {by: time, column: NAME}."
            )
            return shares
    if timing is None:
        return shares
    note = f"neighbours in time explain {timing.explained:.0%} of the label"
    return Commented(
        {**shares.value, "by": "time", "column": timing.column, **keys[timing.column]}, note
    )


def _calendar(sample: DataSample) -> list[Profile]:
    """Returns the columns of year, month and perhaps day, if a date is spread over them."""
    whole = {name.lower(): each for name, each in sample.profiles.items() if name != sample.label}
    parts = [name for name in ("year", "month", "day") if name in whole and whole[name].is_whole]
    return [whole[name] for name in parts] if parts[:2] == ["year", "month"] else []


def _seconds(profile: Profile, format: str | None) -> np.ndarray:
    if profile.is_number and not format:  # Unix time, whose unit does not change the order.
        return profile.row_numbers()
    column = Column(profile.name, "time", format=format)
    distinct = kinds.convert(profile.values, column, kinds.Spelling()).values
    return np.append(distinct.to_numpy(zero_copy_only=False), np.nan)[profile.codes]


def find_time_column(
    times: Mapping[str, np.ndarray],
    label: np.ndarray,
    *,
    is_number: bool,
    client: np.ndarray | None = None,
    categories: Collection[np.ndarray] = (),
    counters: Collection[str] = (),
) -> TimeColumn | None:
    """Returns the time column to split by, if any.

    Args:
        times: The candidates by name, as numbers. NaN stands for no value.
        label: Numbers, or a number for each class. Likewise with NaN.
        client: A whole number for each client.
        categories: The same for each column that may say which series a row is in.
        counters: The `times` that are plain numbers, and so may be no times at all. They
            count only where no series has one of their values twice.
    """
    rng, candidates = np.random.default_rng(0), []
    for name, time in list(times.items())[:_MOST_COLUMNS]:
        rows = np.flatnonzero(np.isfinite(label) & np.isfinite(time))
        if len(rows) < max(_LEAST_TIMED * np.isfinite(label).sum(), _FEWEST_PAIRS) or not np.ptp(
            time[rows]
        ):
            continue
        rows = rng.permutation(rows)  # Lest the file's order settle ties.
        rows = rows[np.argsort(time[rows], kind="stable")]
        truth = label[rows]
        if is_number:  # Ranks, which no outlier sways.
            truth = np.searchsorted(np.sort(truth), truth).astype(float)
        own = None if client is None else client[rows]
        columns = [each[rows] for each in list(categories)[:_MOST_COLUMNS]]
        for series, apart in _series(len(rows), own, columns):
            order = np.argsort(series, kind="stable")[:_MOST_ROWS]
            pairs = _pairs(series[order], time[rows[order]], is_counter=name in counters)
            if apart is not None:
                pairs = pairs[apart[order[pairs]] != apart[order[pairs + 1]]]
            candidates.append(
                TimeColumn(name, _explained(series[order], truth[order], pairs, is_number, rng))
            )
    best = max(candidates, key=lambda candidate: candidate.explained, default=None)
    return best if best and best.explained >= _GIVES_AWAY else None


def _series(
    rows: int, client: np.ndarray | None, categories: list[np.ndarray]
) -> Iterator[tuple[np.ndarray, np.ndarray | None]]:
    """Yields each way to part the rows into series, and what neighbours must not share.

    In a series of several clients, a client's next row would agree if the label is just its own.
    """
    ways = [np.zeros(rows, np.int64), *categories]
    ways += [_combined(categories)] if len(categories) > 1 else []
    for series in ways:
        yield series, client
        if client is not None:
            yield _combined([client, series]), None


def _combined(columns: list[np.ndarray]) -> np.ndarray:
    combined = np.zeros(len(columns[0]), np.int64)
    for codes in columns:
        combined = np.unique(combined * (np.ptp(codes) + 1) + codes, return_inverse=True)[1]
    return combined


def _pairs(series: np.ndarray, time: np.ndarray, *, is_counter: bool) -> np.ndarray:
    """Returns the rows that are neighbours of the next."""
    goes_on = series[1:] == series[:-1]
    is_tie = goes_on & (time[1:] == time[:-1])
    if is_counter and is_tie.mean() > 1 - _LEAST_TIMED:
        return np.zeros(0, np.int64)
    moments = np.append(0, np.cumsum(~is_tie))
    return np.flatnonzero(goes_on & (~is_tie | (np.bincount(moments)[moments[1:]] >= _CROWD)))


def _explained(
    series: np.ndarray,
    truth: np.ndarray,
    pairs: np.ndarray,
    is_number: bool,
    rng: np.random.Generator,
) -> float:
    """Returns the share of the label that neighbours explain, by a permutation test.

    It is 0 for what chance could give.
    """
    if len(pairs) < _FEWEST_PAIRS:
        return 0.0

    def difference(labels: np.ndarray) -> float:
        steps = labels[pairs + 1] - labels[pairs]
        return float(np.mean(np.square(steps) if is_number else steps != 0))

    def shuffled() -> float:
        return difference(truth[np.argsort(series + rng.random(len(series)))])

    observed, by_chance = difference(truth), np.array([shuffled() for _ in range(_SHUFFLES)])
    usual = float(by_chance.mean())
    is_settled = not is_number and usual < _LEAST_CHANGE * difference(rng.permutation(truth))
    if is_settled or usual - observed <= _DEVIATIONS * by_chance.std() or not usual:
        return 0.0
    return 1 - observed / usual
