"""Finds the columns that give the label away."""

import dataclasses
import itertools
from collections.abc import Iterator, Sequence

import numpy as np

from launch.init.profile import Profile

_MOST_ROWS, _FEWEST_ROWS = 20_000, 20
#: The shares of the label's spread that one column explains.
_GIVES_AWAY, _SUSPECT_NUMBER, _SUSPECT_CLASS = 0.98, 0.75, 0.9
#: Pairs are sought among this many columns, in this many rows.
_PAIR_COLUMNS, _PAIR_ROWS = 50, 500
_MINUTES_A_DAY = 24 * 60
#: A formula may miss the label by rounding: by no more than these shares of its size and spread.
_OF_SIZE, _OF_SPREAD = 1e-4, 1e-2


@dataclasses.dataclass(frozen=True)
class Leak:
    """Names a column that leaks the label. It `is_certain` unless it may be a good feature."""

    column: str
    reason: str
    is_certain: bool


def find_leaks(
    label: Profile, is_number: bool, columns: Sequence[Profile], owners: np.ndarray | None
) -> list[Leak]:
    """Returns the columns that leak the label, with at most one leak for each.

    Args:
        owners: Each row's client, if each client has about one label. Any column that tells
            clients apart would then seem to tell the label, so each client counts once.
    """
    rng = np.random.default_rng(0)
    # Shuffled, so that rows are not neighbours just because the file is sorted.
    has_label = np.isfinite(label.row_numbers()) if is_number else label.codes >= 0
    rows = rng.permutation(np.flatnonzero(has_label))
    is_unsure = False
    if owners is not None:
        firsts = np.sort(np.unique(owners[rows], return_index=True)[1])
        is_unsure = len(firsts) < _FEWEST_ROWS
        rows = rows if is_unsure else rows[firsts]
    rows = rows[:_MOST_ROWS]
    truth = (label.row_numbers() if is_number else label.codes)[rows]
    if len(rows) < _FEWEST_ROWS or np.ptp(truth) == 0:
        return []
    judge = _against_number if is_number else _against_classes
    leaks = {c.name: leak for c in columns if (leak := judge(c.name, _keys(c, rng)[rows], truth))}
    if is_number:
        rest = [c for c in columns if not (c.name in leaks and leaks[c.name].is_certain)]
        numbers = [column for column in rest if column.is_number][:_PAIR_COLUMNS]
        terms = {column.name: column.row_numbers()[rows[:_PAIR_ROWS]] for column in numbers}
        leaks |= {leak.column: leak for leak in _pairs(terms, truth[:_PAIR_ROWS])}
    # So few clients prove only a column that spells the label another way.
    for name in (c.name for c in columns if is_unsure and len(c.values) > len(label.values)):
        if name in leaks:
            leaks[name] = Leak(name, "may give the label away, or just tell clients apart", False)
    return list(leaks.values())


def _keys(column: Profile, rng: np.random.Generator) -> np.ndarray:
    """Returns the keys to sort the rows by. A missing value counts too, as it can tell as much."""
    if column.is_number:
        return np.nan_to_num(column.row_numbers(), nan=np.inf)
    return rng.permutation(len(column.values) + 1)[column.codes]


def _against_number(name: str, keys: np.ndarray, truth: np.ndarray) -> Leak | None:
    order = np.argsort(keys, kind="stable")
    ranks = np.searchsorted(np.sort(truth), truth)
    # Between neighbours the variance is what the column leaves unexplained, whatever the curve.
    explained = max(1 - np.square(np.diff(y[order])).mean() / (2 * y.var()) for y in (truth, ranks))
    if explained >= _GIVES_AWAY:
        return Leak(name, "gives the label away, which follows from it", True)
    bands, by_label = len(np.unique(keys)), keys[np.argsort(truth, kind="stable")]
    if 1 < bands <= len(keys) / 10 and _changes(by_label) < bands and _minority(keys) >= 5:
        return Leak(name, "gives the label away, being the label cut into ranges", True)
    if explained >= _SUSPECT_NUMBER:
        return Leak(
            name, f"may give the label away: alone it explains {explained:.0%} of it", False
        )
    return None


def _against_classes(name: str, keys: np.ndarray, truth: np.ndarray) -> Leak | None:
    explained = _explained(keys, truth)
    if explained >= _GIVES_AWAY:
        return Leak(name, "gives the label away, which follows from it", True)
    if explained >= _SUSPECT_CLASS:
        return Leak(
            name, f"may give the label away: alone it explains {explained:.0%} of it", False
        )
    if _explained(truth, keys) >= _GIVES_AWAY:
        return Leak(name, "may give the label away: it follows from the label", False)
    return None


def _explained(keys: np.ndarray, classes: np.ndarray) -> float:
    """Measures how far above chance rows with the same or the next key agree in class."""
    order = np.argsort(keys, kind="stable")
    keys, classes = keys[order], classes[order]
    distinct, scores = len(np.unique(classes)), [0.0]
    if _minority(classes) >= 5 and len(classes) >= 5 * distinct:
        needless = _changes(classes) - (distinct - 1)
        scores.append(1 - needless / len(classes) / _disagreement(classes))
    same = keys[1:] == keys[:-1]
    if same.mean() > 0.5 and _minority(paired := classes[1:][same]) >= 5:
        scores.append(1 - (paired != classes[:-1][same]).mean() / _disagreement(paired))
    return max(scores)


def _changes(values: np.ndarray) -> int:
    return int(np.count_nonzero(values[1:] != values[:-1]))


def _minority(values: np.ndarray) -> int:
    """Counts the values that are not the commonest one."""
    return len(values) - int(np.unique(values, return_counts=True)[1].max())


def _disagreement(classes: np.ndarray) -> float:
    """Returns the chance that two rows differ."""
    return 1 - float(np.square(np.unique(classes, return_counts=True)[1] / len(classes)).sum())


def _pairs(terms: dict[str, np.ndarray], truth: np.ndarray) -> Iterator[Leak]:
    """Yields the columns of which the label is plain arithmetic, as a delay is of two times."""
    for (one, a), (other, b) in itertools.permutations(terms.items(), 2):
        # Zeros agree with anything.
        telling = np.isfinite(a + b) & (a != 0) & (b != 0) & (truth != 0)
        if telling.sum() < _FEWEST_ROWS:
            continue
        a, b, y = a[telling], b[telling], truth[telling]
        spread = np.subtract(*np.percentile(np.unique(y), [75, 25]))
        allowed = np.minimum(_OF_SIZE * np.abs(y), _OF_SPREAD * spread)
        # Clock times fix a label only up to whole days, which says little of one that spans many.
        late = (_minutes(a) - _minutes(b) - y) % _MINUTES_A_DAY
        late[np.abs(y) > 2 * _MINUTES_A_DAY] = np.nan
        errors = {"{} minus {}": a - b - y, "{} plus {}": a + b - y, "{} times {}": a * b - y}
        errors["{} minus {}, as clock times"] = late
        for formula, error in errors.items():
            if (np.abs(error) <= allowed).mean() >= 0.9 and _minority(y) >= 5:
                reason = f"gives the label away, which is {formula.format(repr(one), repr(other))}"
                yield Leak(one, reason, True)
                break


def _minutes(clock: np.ndarray) -> np.ndarray:
    """Returns the minutes since midnight of a time written as 1345."""
    return clock // 100 * 60 + clock % 100
