"""Defines the input of one task: a few parts, and what matching has found out about their rows."""

import dataclasses

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pipeline.job import copies, draws, parts
from pipeline.job.spills import Spill
from pipeline.sections.client import ClientByFile, OwnClients
from pipeline.sections.data_config import DataConfig


@dataclasses.dataclass(frozen=True)
class Matches:
    """Refers to what the match stage found out about one load's rows.

    Attributes:
        marks: Each row's `content`, and as its `owner` the place of its client in `clients`.
        clients: By `key`, in order: the client's rows `before` this load, and all `to_split` ones.
        equals: The entries that `copies.match` returned.
        few_values, telling_ids: The `key` of each client of which `copies` says so.
        files_overlap: Whether the files that are to be split copy each other's rows.
    """

    marks: Spill
    clients: list[Spill]
    equals: list[Spill]
    few_values: Spill
    telling_ids: Spill
    files_overlap: bool


@dataclasses.dataclass(frozen=True)
class Load:
    """Holds one task's parts. Without `matches`, their tables already have those columns."""

    parts: list[parts.Part]
    matches: Matches | None = None

    def rows(self, config: DataConfig) -> pa.Table:
        """Returns the parts' rows, with their client's `key`, their `split_key` and `is_copy`.

        Where the data has clients, a row's `rank` becomes that key, and its `number` its place
        among the client's rows. So no draw depends on another client. With `split.within`, that
        column stands for the client.
        """
        rows, matches = parts.read(self.parts), self.matches
        if matches is None:
            return rows
        marks, clients = matches.marks.table(), _join(matches.clients)
        owners, contents = marks["owner"].to_numpy(), marks["content"].to_numpy()
        known = clients["key"].to_numpy()
        keys = known[owners]
        ranks, numbers = rows["rank"].to_numpy(), rows["number"].to_numpy()
        if config.split.within is not None or isinstance(config.client, OwnClients):
            ranks, numbers = keys, clients["before"].to_numpy()[owners] + _earlier(owners)
        split_keys = draws.for_rows(config.seed, draws.DrawPurpose.SPLIT, ranks, numbers)

        equals = _join(matches.equals)
        own, shared = equals["equals"].to_numpy() > 1, equals["is_shared"].to_numpy()
        if config.split.copies is None:
            sizes = clients["to_split"].to_numpy()[known.searchsorted(equals["key"].to_numpy())]
            ordinary = (
                s.table()["key"].to_numpy() for s in (matches.few_values, matches.telling_ids)
            )
            own = copies.are_copies(equals, sizes, *ordinary)
            shared = shared & (equals["is_plain"].to_numpy() | equals["is_detailed"].to_numpy())
        own &= config.split.copies != "apart"
        named, sets = draws.mix(contents, keys), equals["content"].to_numpy()
        is_copy = _among(named, draws.mix(sets[own], equals["key"].to_numpy()[own]))
        if matches.files_overlap:
            is_shared = _among(contents, sets[shared])
            is_copy |= is_shared
            if isinstance(config.client, ClientByFile):
                named = np.where(is_shared, contents, named)
        is_copy &= rows["split"].to_numpy() == 0
        split_keys[is_copy] = draws.for_copies(config.seed, named[is_copy])
        new = {
            "key": keys,
            "rank": ranks,
            "number": numbers,
            "split_key": split_keys,
            "is_copy": is_copy,
        }
        return parts.with_columns(rows, new)


def _join(spills: list[Spill]) -> pa.Table:
    return pa.concat_tables(spill.table() for spill in spills)


def _among(values: np.ndarray, others: np.ndarray) -> np.ndarray:
    return np.asarray(pc.is_in(pa.array(values), pa.array(others)))


def _earlier(owners: np.ndarray) -> np.ndarray:
    """Counts, for each row, the rows before it that have the same owner."""
    sizes, counts = np.bincount(owners), np.empty(len(owners), np.int64)
    in_order = np.arange(len(owners)) - (np.cumsum(sizes) - sizes).repeat(sizes)
    counts[draws.order(owners.astype(np.uint64) << np.uint64(32))] = in_order
    return counts
