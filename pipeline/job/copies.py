"""Tells copies of a row, which stay on one side of a split, from rows that are equal by chance.

Rows are equal if their client, features and time are. Were a class to count too, a held-out row
could meet its features in train only beside another class, and a model would score below chance.

Whether equal rows are copies follows from their own client's rows alone. They are, unless they are
too frequent for that, or the client's equal rows often differ in their labels, as copies do not.
"""

import dataclasses

import numpy as np
import pyarrow as pa

from pipeline.job import draws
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


@dataclasses.dataclass(frozen=True)
class Shared:
    """How many different rows some files share, and the ranks of the first two files that do."""

    rows: int = 0
    files: tuple[int, int] | None = None

    def __add__(self, other: "Shared") -> "Shared":
        pairs = filter(None, [self.files, other.files])
        return Shared(self.rows + other.rows, min(pairs, default=None))

    def is_overlap(self, by_chance: int, sides: list[int], files: list[int]) -> bool:
        """Whether chance does not explain it, as it does what a file shares with itself.

        Args:
            by_chance: How many sets of equal rows mix labels, or are repeated within a file.
            sides: The number of rows on each side between which these rows are shared.
            files: That in each file.
        """
        pairs_across = sum(sides) ** 2 - sum(size**2 for size in sides)
        pairs_within = sum(size * (size - 1) for size in files)
        # Where none was seen, a few were still to be expected.
        expected = (by_chance + 2) * max(pairs_across / max(pairs_within, 1), 1)
        return self.rows > _BEYOND_CHANCE * expected


@dataclasses.dataclass(frozen=True)
class Overlap:
    """Rows that are in several files, once in each and with one label, and what else is equal."""

    between_splits: Shared = Shared()
    between_clients: Shared = Shared()
    by_chance: int = 0

    def __add__(self, other: "Overlap") -> "Overlap":
        return Overlap(
            self.between_splits + other.between_splits,
            self.between_clients + other.between_clients,
            self.by_chance + other.by_chance,
        )


def tally(rows: pa.Table) -> pa.Table:
    """An entry for each `content` in each file, in that order.

    Args:
        rows: In the sources' order, each with its `content`, `label`, `key`, `rank` and `split`.
    """
    rows = rows.take(draws.order(rows["content"].to_numpy()))
    firsts = np.flatnonzero(starts(rows["content"]) | starts(rows["rank"]))
    entries = rows.take(firsts).append_column("rows", [np.diff(firsts, append=len(rows))])
    labels = rows["label"].to_numpy()
    is_mixed = np.minimum.reduceat(labels, firsts) != np.maximum.reduceat(labels, firsts)
    return entries.append_column("is_mixed", [is_mixed])


def match(entries: pa.Table) -> tuple[pa.Table, pa.Table, Overlap]:
    """Finds the equal rows among all tallies of some contents, which come in the sources' order.

    Returns:
        The entries that are to be split and have an equal, with what `are_copies` needs to know.
        For each client `key`, its `sets` of equal rows, and how many have `mixed` labels.
        What the files share.
    """
    order = draws.order(entries["content"].to_numpy())
    contents = entries["content"].take(order)
    entries = entries.take(order[_Runs(contents).sum(entries["rows"].to_numpy()[order]) > 1])
    rows, ranks, splits = (entries[name].to_numpy() for name in ("rows", "rank", "split"))
    equal, own = _Runs(entries["content"]), _Runs(*entries.select(["content", "key", "split"]))
    is_new_file = _Runs(entries["content"], entries["rank"]).is_first

    def is_mixed(runs: _Runs) -> np.ndarray:
        return runs.differ(entries["label"].to_numpy()) | (runs.sum(entries["is_mixed"]) > 0)

    def shared(which: np.ndarray) -> Shared:
        lows, highs = (equal.each(end, ranks)[which].tolist() for end in (np.minimum, np.maximum))
        return Shared(
            int((which & equal.is_first).sum()), min(zip(lows, highs, strict=True), default=None)
        )

    is_plain = ~is_mixed(equal) & (equal.sum(rows) == equal.sum(is_new_file))
    is_carved, own_rows, mixed = splits == 0, own.sum(rows), is_mixed(own)
    is_shared = is_plain & (equal.sum(own.is_first & is_carved) > 1)
    by_chance = int((equal.is_first & ~is_plain).sum())
    overlap = Overlap(shared(is_plain & equal.differ(splits)), shared(is_shared), by_chance)

    repeats = own_rows - np.where(mixed, 1, own.sum(is_new_file))
    for name, values in (("equals", own_rows), ("repeats", repeats), ("is_shared", is_shared)):
        entries = entries.append_column(name, [values])
    sets = pa.table({"key": entries["key"], "sets": np.ones_like(rows), "mixed": mixed.astype(int)})
    sets = sets.filter(own.is_first & is_carved & (own_rows > 1))
    return entries.filter(is_carved & ((own_rows > 1) | is_shared)), sets, overlap


def with_few_values(clients: pa.Table) -> np.ndarray:
    """The keys of those whose equal rows are no copies, given the sums of `match`'s counts."""
    keys, sets, mixed = (clients[name].to_numpy() for name in ("key", "sets", "mixed"))
    return keys[mixed >= np.maximum(_MIXED_SETS, _MIXED_SHARE * sets)]


def are_copies(matched: pa.Table, client_rows: np.ndarray, few_values: np.ndarray) -> np.ndarray:
    """For each of `match`'s entries, whose clients have that many rows to split."""
    equals, repeats = matched["equals"].to_numpy(), matched["repeats"].to_numpy()
    is_rare = repeats < np.clip(_SHARE * client_rows, _FEWEST_REPEATS, _REPEATS)
    is_varied = ~np.isin(matched["key"].to_numpy(), few_values)
    return (equals > 1) & (equals <= _MOST_EXPORTS) & is_rare & is_varied


class _Runs:
    """Runs of entries that are equal in some columns. A result comes for each entry of its run."""

    def __init__(self, *columns: pa.ChunkedArray) -> None:
        self.is_first = np.logical_or.reduce(list(map(starts, columns)))[: len(columns[0])]
        self._firsts, self._runs = np.flatnonzero(self.is_first), np.cumsum(self.is_first) - 1

    def each(self, reduction: np.ufunc, values: np.ndarray) -> np.ndarray:
        return reduction.reduceat(values, self._firsts)[self._runs]

    def sum(self, values: np.ndarray | pa.ChunkedArray) -> np.ndarray:
        return self.each(np.add, np.asarray(values).astype(np.int64))

    def differ(self, values: np.ndarray) -> np.ndarray:
        return self.each(np.minimum, values) != self.each(np.maximum, values)
