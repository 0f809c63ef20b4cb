"""Implements `split.by: leave_last_out`, which holds out each client's latest rows."""

from collections.abc import Iterable

import numpy as np
import pyarrow as pa

from pipeline.job import draws
from pipeline.job.by_client import runs
from pipeline.sections.split import SplitShares


class LastRowsSplitter:
    """Goes twice through rows in the order of client and time: to find the last, and to split them.

    A client that has too few fills test first, and always keeps its first row in train. A row and
    its copies count as one.
    """

    def __init__(self, split: SplitShares, chunks: Iterable[pa.Table]) -> None:
        """Finds the last rows among `chunks`, which are all the rows that are to be split."""
        held_out = int(split.test + split.validation)
        done, last = [], np.zeros((2, 0), np.uint64)
        for rows in filter(len, chunks):
            keys, events = np.hstack([last, [rows["key"].to_numpy(), _events(rows)]])
            final = np.sort(len(events) - 1 - np.unique(events[::-1], return_index=True)[1])
            final = final[_later(keys[final]) <= held_out]
            latest, goes_on = np.stack([keys[final], events[final]]), keys[final] == keys[-1]
            done.append(latest[:, ~goes_on])
            last = latest[:, goes_on]
        keys, events = np.hstack([*done, last])
        later = _later(keys)
        splits = (later < held_out).astype(np.int8) + (later < split.test)
        splits[runs.starts(pa.array(keys))[: len(keys)]] = 0
        order = np.argsort(events)
        self._events, self._splits = events[order], splits[order]

    def splits(self, rows: pa.Table) -> np.ndarray:
        """Returns, for each row, its split's place in `SPLITS`."""
        events = _events(rows)
        places = np.minimum(np.searchsorted(self._events, events), len(self._events) - 1)
        return np.where(self._events[places] == events, self._splits[places], 0)


def _events(rows: pa.Table) -> np.ndarray:
    """Returns a hash of each row, which is the same only for copies that have one time."""
    return draws.mix(*(rows[name].to_numpy() for name in ("key", "split_key", "time")))


def _later(keys: np.ndarray) -> np.ndarray:
    """Counts, for each of these sorted keys, the equal ones that follow."""
    return np.searchsorted(keys, keys, side="right") - np.arange(len(keys)) - 1
