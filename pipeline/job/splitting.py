"""Assigns rows to splits. Each split is a range of split keys, which are random draws or times."""

import dataclasses
from collections.abc import Callable, Iterable

import numpy as np

from pipeline.errors import InputError
from pipeline.sections.split import SplitShares

_LARGEST = 2**64 - 1
_BINS = 1 << 16

#: Goes anew through all split keys, in parts: different keys in order, and how many rows have each.
SplitKeys = Callable[[], Iterable[tuple[np.ndarray, np.ndarray]]]


@dataclasses.dataclass(frozen=True)
class SplitBounds:
    """Holds the largest split keys that go to train and to validation. The rest go to test.

    Attributes:
        moved: The split keys that go elsewhere, in order, each with its split.
        swaps: How many exchanges that took.
    """

    train: int = _LARGEST
    validation: int = _LARGEST
    moved: tuple[tuple[int, int], ...] = ()
    swaps: int = 0

    def splits(self, draws: np.ndarray) -> np.ndarray:
        """Returns, for each draw, its split's place in `SPLITS`."""
        places = np.searchsorted(np.array([self.train, self.validation], np.uint64), draws)
        if self.moved:
            split_keys, splits = np.array(self.moved, np.uint64).T
            own = np.isin(draws, split_keys)
            places[own] = splits[split_keys.searchsorted(draws[own])]
        return places


def by_example(shares: SplitShares, draws: Iterable[np.ndarray]) -> SplitBounds:
    """Returns bounds that do not depend on the rows, unless that would leave train empty.

    Args:
        draws: The draws of all rows, consumed only until one lands in train.
    """
    validation = _LARGEST - int(shares.test * 2**64)
    train = max(validation - int(shares.validation * 2**64), 0)
    smallest = _LARGEST
    for some in draws:
        smallest = min(smallest, int(some.min()))
        if smallest <= train:
            break
    return SplitBounds(max(train, smallest), max(validation, smallest))


def by_client(shares: SplitShares, draws: np.ndarray, classes: int = 1) -> SplitBounds:
    """Returns bounds that give exact numbers of clients, since there may be only a handful.

    Args:
        draws: One a client, sorted.
        classes: How many the clients fall into. Test gets room for two, even at validation's cost.
    """
    clients = len(draws)
    held_out = [max(round(s * clients), 1) if s else 0 for s in (shares.validation, shares.test)]
    needed = 1 + np.count_nonzero(held_out)
    if clients < needed:
        raise InputError(
            f"data.split: {needed} splits by client need {needed} clients, and the data has "
            f"{clients}. Split by example, or set a share to 0."
        )
    if classes > 1 and held_out[1] == 1 and clients >= classes + 2:
        held_out = [min(held_out[0], clients - classes - 2), 2]
    while sum(held_out) >= clients:
        held_out[held_out.index(max(held_out))] -= 1
    return SplitBounds(int(draws[-1 - sum(held_out)]), int(draws[-1 - held_out[1]]))


def with_every_class(cuts: SplitBounds, draws: np.ndarray, classes: np.ndarray) -> SplitBounds:
    """Swaps clients until each split has every class that it can: train, then test, the rare first.

    Args:
        draws, classes: One of each a client.
    """
    order = np.argsort(draws)
    draws, codes = draws[order], np.unique(classes[order], return_inverse=True)[1]
    splits, swaps = cuts.splits(draws), 0
    counts = np.zeros((3, codes.max() + 1), int)
    np.add.at(counts, (splits, codes), 1)
    for split, yielding in ((0, [1, 2]), (2, [1]), (1, [])):
        lacking = np.flatnonzero(counts[split] == 0)
        for code in lacking[np.argsort(counts.sum(0)[lacking], kind="stable")]:
            is_spare = counts[splits, codes] > 1
            leaving = np.flatnonzero(is_spare & (splits == split))
            if not len(leaving):
                break
            own = np.flatnonzero(codes == code)
            coming = [*own[is_spare[own]], *own[np.isin(splits[own], yielding)]]
            if coming:
                pair = [leaving[-1], coming[0]]
                counts[splits[pair], codes[pair]] -= 1
                splits[pair] = splits[pair[::-1]]
                counts[splits[pair], codes[pair]] += 1
                swaps += 1
    is_moved = splits != cuts.splits(draws)
    moved = zip(draws[is_moved].tolist(), splits[is_moved].tolist(), strict=True)
    return dataclasses.replace(cuts, moved=tuple(moved), swaps=swaps)


def time_keys(times: np.ndarray) -> np.ndarray:
    """Returns unsigned numbers in the order of the times."""
    return times.view(np.uint64) ^ np.uint64(1 << 63)


def by_time(
    shares: SplitShares, rows: int, split_keys: SplitKeys
) -> tuple[SplitBounds, list[float]]:
    """Returns bounds between different times, and the exact size of each split.

    Test, and then validation, takes the latest times that are left: as many as come nearest to its
    share, and at least one. The earliest time stays in train.
    """
    ends = np.array([some[[0, -1]] for some, _ in split_keys()])
    earliest, latest = int(ends.min()), int(ends.max())
    cuts, sizes, left = [], [], rows
    for share in (shares.test, shares.validation):
        stay = left
        if share:
            wanted = min(max(left - round(share * rows), 0), left - 1)
            split_key, before, equal = _select(split_keys, wanted, earliest, latest)
            if before and (before + equal == left or 2 * (wanted - before) <= equal):
                stay, latest = before, split_key - 1
            else:
                stay, latest = before + equal, split_key
        cuts.append(latest)
        sizes.append(left - stay)
        left = stay
    return SplitBounds(cuts[1], cuts[0]), [left, *reversed(sizes)]


def _select(split_keys: SplitKeys, place: int, low: int, high: int) -> tuple[int, int, int]:
    """Returns the key at `place` in the sorted rows, and how many have a smaller and an equal one.

    Each pass narrows the range from `low` to `high` to one bin of a histogram, so that memory is
    flat. A century of seconds takes two passes, and no range more than four.
    """
    before = 0
    while True:
        width = (high - low) // _BINS + 1
        counts = np.zeros(_BINS, np.int64)
        for some, rows in split_keys():
            inside = (some >= low) & (some <= high)
            bins = (some[inside] - np.uint64(low)) // np.uint64(width)
            np.add.at(counts, bins.astype(np.int64), rows[inside])
        chosen = int(np.searchsorted(np.cumsum(counts), place - before, side="right"))
        before += int(counts[:chosen].sum())
        low, high = low + chosen * width, min(low + (chosen + 1) * width - 1, high)
        if width == 1:
            return low, before, int(counts[chosen])
