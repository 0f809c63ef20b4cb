"""Tells copies of a row, which stay on one side of a split, from rows that are equal by chance.

Rows are equal if their client, features and time are. Were a class to count too, a held-out row
could meet its features in train only beside another class, and a model would score below chance.

Whether equal rows are copies follows from their own client's rows alone. They are not where the
ids determine the rest of a row, as an item does its price. Otherwise they are if they are detailed,
and else unless they are frequent, or the client's equal rows often differ in their labels.
"""

import dataclasses
import functools
from collections.abc import Iterable

import numpy as np
import pyarrow as pa

from pipeline.job import draws, sums
from pipeline.job.by_client.runs import starts

#: A row is frequent if files repeat it within themselves this often. Each export holds it once.
_REPEATS = 10
#: Among few rows, fewer repeats will do: this share of the client's rows, but no less than three.
_SHARE, _FEWEST_REPEATS = 0.02, 3
#: No more exports than this hold one row.
_MOST_EXPORTS = 100
#: A client's table has few values if this many sets of equal rows, and this share, mix labels.
_MIXED_SETS, _MIXED_SHARE = 10, 0.2
#: Files overlap if they share this many times the rows that chance would have them share.
_BEYOND_CHANCE = 5
#: No chance explains detailed rows: files may share only this many, or this share of them.
_FEWEST_SHARED, _LEAST_SHARE = 10, 0.01
#: Ids determine the rest if, among this many sets of equal rows, this share have their own.
_SAMPLE, _OWN_IDS = 16, 0.75


@dataclasses.dataclass(frozen=True)
class SharedRows:
    """Counts the different rows that some files share, with the ranks of the first two files."""

    rows: int = 0
    files: tuple[int, int] | None = None

    def __add__(self, other: "SharedRows") -> "SharedRows":
        pairs = filter(None, [self.files, other.files])
        return SharedRows(self.rows + other.rows, min(pairs, default=None))


@dataclasses.dataclass(frozen=True)
class Overlap:
    """Describes the rows that some splits, or some files, have in common.

    Attributes:
        plain: The rows that no file has twice, and that have one label.
        by_chance: How many sets of equal rows, on any side, are not like that.
        ids: The least among those of the shared rows, as a sample.
    """

    plain: SharedRows = SharedRows()
    detailed: SharedRows = SharedRows()
    by_chance: int = 0
    ids: tuple[int, ...] = ()

    def __add__(self, other: "Overlap") -> "Overlap":
        ids = tuple(sorted(self.ids + other.ids)[:_SAMPLE])
        by_chance = self.by_chance + other.by_chance
        return Overlap(self.plain + other.plain, self.detailed + other.detailed, by_chance, ids)

    @property
    def is_of_ids(self) -> bool:
        """Returns whether the ids determine the shared rows, which may just name one thing."""
        return len(set(self.ids) - {0}) > _OWN_IDS * len(self.ids)

    def copied(self, sides: list[int], files: list[int]) -> SharedRows:
        """Returns the rows that chance does not explain, given each side's and file's size."""
        least = max(_FEWEST_SHARED, _LEAST_SHARE * (sum(sides) - max(sides)))
        if self.detailed.rows > least and not self.is_of_ids:
            return self.detailed
        pairs_across = sum(sides) ** 2 - sum(size**2 for size in sides)
        pairs_within = sum(size * (size - 1) for size in files)
        # Where none was seen, a few were still to be expected.
        expected = (self.by_chance + 2) * max(pairs_across / max(pairs_within, 1), 1)
        return self.plain if self.plain.rows > _BEYOND_CHANCE * expected else SharedRows()


def tally(rows: pa.Table) -> pa.Table:
    """Returns an entry for each `content` in each file, in that order.

    Args:
        rows: In the sources' order, each with its `content`, `label`, `key`, `rank` and `split`,
            a hash of its `ids` that is 0 without any, and whether it `is_detailed`.
    """
    rows = rows.take(draws.order(rows["content"].to_numpy()))
    firsts = np.flatnonzero(starts(rows["content"]) | starts(rows["rank"]))
    entries = rows.take(firsts).append_column("rows", [np.diff(firsts, append=len(rows))])
    labels = rows["label"].to_numpy()
    is_mixed = np.minimum.reduceat(labels, firsts) != np.maximum.reduceat(labels, firsts)
    return entries.append_column("is_mixed", [is_mixed])


def match(entries: pa.Table) -> tuple[pa.Table, pa.Table, Overlap, Overlap]:
    """Finds the equal rows among all tallies of some contents, which come in the sources' order.

    Returns:
        The entries that are to be split and have an equal, with what `are_copies` needs to know.
        For each set of equal rows: its client's `key`, its `ids`, and if it has `mixed` labels.
        What the splits share, and what the files that are to be split do.
    """
    order = draws.order(entries["content"].to_numpy())
    contents = entries["content"].take(order)
    entries = entries.take(order[_EqualRuns(contents).sum(entries["rows"].to_numpy()[order]) > 1])
    rows, ranks, splits = (entries[name].to_numpy() for name in ("rows", "rank", "split"))
    equal, own = (
        _EqualRuns(entries["content"]),
        _EqualRuns(*entries.select(["content", "key", "split"])),
    )
    is_new_file = _EqualRuns(entries["content"], entries["rank"]).is_first

    def is_mixed(runs: _EqualRuns) -> np.ndarray:
        return runs.differ(entries["label"].to_numpy()) | (runs.sum(entries["is_mixed"]) > 0)

    def shared(which: np.ndarray) -> SharedRows:
        lows, highs = (equal.each(end, ranks)[which].tolist() for end in (np.minimum, np.maximum))
        return SharedRows(
            int((which & equal.is_first).sum()), min(zip(lows, highs, strict=True), default=None)
        )

    is_plain = ~is_mixed(equal) & (equal.sum(rows) == equal.sum(is_new_file))
    is_to_split, own_rows, mixed = splits == 0, own.sum(rows), is_mixed(own)
    ids, is_detailed = entries["ids"].to_numpy(), entries["is_detailed"].to_numpy()

    def overlap(which: np.ndarray) -> Overlap:
        by_chance = int((equal.is_first & ~is_plain).sum())
        sample = tuple(np.sort(ids[which & equal.is_first])[:_SAMPLE].tolist())
        return Overlap(shared(which & is_plain), shared(which & is_detailed), by_chance, sample)

    is_shared = equal.sum(is_new_file & is_to_split) > 1
    repeats = own_rows - np.where(mixed, 1, own.sum(is_new_file))
    new = {"equals": own_rows, "repeats": repeats, "is_shared": is_shared, "is_plain": is_plain}
    for name, values in new.items():
        entries = entries.append_column(name, [values])
    sets = pa.table({"key": entries["key"], "ids": ids, "mixed": mixed.astype(int)})
    return (
        entries.filter(is_to_split & ((own_rows > 1) | is_shared)),
        sets.filter(own.is_first & is_to_split & (own_rows > 1)),
        overlap(equal.differ(splits)),
        overlap(is_shared),
    )


def count_sets(sets: pa.Table) -> pa.Table:
    """Counts each client's `sets` of equal rows by its `key`, and those with `mixed` labels."""
    counts = sets.select(["key", "mixed"]).append_column("sets", [np.ones(len(sets), int)])
    return sums.add_up([counts], "key")


def sample_ids(tables: Iterable[pa.Table]) -> pa.Table:
    """Returns the `key` and `ids` of each client's sets with the least ids, in order.

    It needs at least one table.
    """

    def least(*some: pa.Table) -> pa.Table:
        sets = pa.concat_tables(each.select(["key", "ids"]) for each in some)
        keys, ids = sets["key"].to_numpy(), sets["ids"].to_numpy()
        order = np.flatnonzero(ids)[draws.order(ids[ids > 0])]
        order = order[draws.order(keys[order])]
        places = np.arange(len(order)) - keys[order].searchsorted(keys[order])
        return sets.take(order[places < _SAMPLE])

    rest = iter(tables)
    return functools.reduce(least, rest, least(next(rest)))


def with_few_values(clients: pa.Table) -> np.ndarray:
    """Returns the keys of clients whose equal rows often mix labels, from summed `count_sets`."""
    keys, sets, mixed = (clients[name].to_numpy() for name in ("key", "sets", "mixed"))
    return keys[mixed >= np.maximum(_MIXED_SETS, _MIXED_SHARE * sets)]


def with_telling_ids(sample: pa.Table) -> np.ndarray:
    """Returns the keys of clients whose ids determine their equal rows, from `sample_ids`."""
    clients, ids = _EqualRuns(sample["key"]), _EqualRuns(sample["key"], sample["ids"])
    are_own = clients.sum(ids.is_first) > _OWN_IDS * clients.sum(np.ones(len(sample)))
    return sample["key"].to_numpy()[clients.is_first & are_own]


def are_copies(
    matched: pa.Table, client_rows: np.ndarray, few_values: np.ndarray, telling_ids: np.ndarray
) -> np.ndarray:
    """Returns which of `match`'s entries are copies, if their clients have `client_rows` rows."""
    keys, equals, repeats = (matched[name].to_numpy() for name in ("key", "equals", "repeats"))
    is_rare = repeats < np.clip(_SHARE * client_rows, _FEWEST_REPEATS, _REPEATS)
    is_rare &= (equals <= _MOST_EXPORTS) & ~np.isin(keys, few_values)
    # Details that are in all of a client's rows are its own, as a price is its item's.
    is_detailed = matched["is_detailed"].to_numpy() & (equals < client_rows)
    return (equals > 1) & (is_rare | is_detailed) & ~np.isin(keys, telling_ids)


class _EqualRuns:
    """Reduces over runs of entries that are equal in some columns, with a result for each entry."""

    def __init__(self, *columns: pa.ChunkedArray) -> None:
        self.is_first = np.logical_or.reduce(list(map(starts, columns)))[: len(columns[0])]
        self._firsts, self._runs = np.flatnonzero(self.is_first), np.cumsum(self.is_first) - 1

    def each(self, reduction: np.ufunc, values: np.ndarray) -> np.ndarray:
        return reduction.reduceat(values, self._firsts)[self._runs]

    def sum(self, values: np.ndarray | pa.ChunkedArray) -> np.ndarray:
        return self.each(np.add, np.asarray(values).astype(np.int64))

    def differ(self, values: np.ndarray) -> np.ndarray:
        return self.each(np.minimum, values) != self.each(np.maximum, values)
