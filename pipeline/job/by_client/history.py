"""Builds `data.history`: each row's list of its client's earlier values."""

import numpy as np
import pyarrow as pa

from pipeline.job.by_client import runs


class HistoryBuilder:
    """Builds histories from rows in the order of client and time, keeping what later ones need."""

    def __init__(self, length: int) -> None:
        self._length = length
        self._kept: list[pa.Table] = []

    def lists(self, events: pa.Table) -> pa.ListArray:
        """Returns the histories of the next rows, which have an `id`, a `time` and a `value`.

        A row with no earlier value gets null.
        """
        count = len(events)
        events = pa.concat_tables([*self._kept, events]).combine_chunks()
        new_client = runs.starts(events["id"])
        new_time = new_client | runs.starts(events["time"])
        has_value = np.asarray(events["value"].is_valid())
        before = np.cumsum(has_value) - has_value
        # Places among the values. A history ends where the rows of its own time begin.
        ends = before[runs.last_marked(new_time)][-count:]
        firsts = np.maximum(before[runs.last_marked(new_client)][-count:], ends - self._length)

        valued = events.filter(has_value)
        # A next row of the same time needs the last history; a later one, also the values since.
        since = np.arange(max(ends[-1], len(valued) - self._length), len(valued))
        self._kept = [valued.take(np.concatenate([np.arange(firsts[-1], ends[-1]), since]))]

        lengths = ends - firsts
        offsets = np.concatenate([[0], np.cumsum(lengths)])
        places = np.arange(offsets[-1]) + (firsts - offsets[:-1]).repeat(lengths)
        values = valued["value"].combine_chunks().take(places)
        return pa.ListArray.from_arrays(offsets, values, mask=pa.array(lengths == 0))
