"""Sorts rows by client and time with an external merge sort, in memory of a fixed size."""

import dataclasses
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pipeline.job.spills import Spill, SpillWriter

#: A row's number among its client's makes the order total, and the same however files were cut.
_ORDER = ["key", "id", "time", "number"]


@dataclasses.dataclass(frozen=True)
class SortedRun:
    """Holds sorted rows in blocks.

    `index` has each block's first row, its `offset` and its `size`.
    """

    index: Spill

    def block(self, offset: int, size: int) -> pa.Table:
        return Spill(self.index.path, offset, size).table()


def order(rows: pa.Table) -> np.ndarray:
    return pc.sort_indices(rows, [(name, "ascending") for name in _ORDER]).to_numpy()


def starts(values: pa.Array | pa.ChunkedArray) -> np.ndarray:
    """Marks the values that differ from the one before."""
    return np.concatenate([[True], np.asarray(pc.not_equal(values[1:], values[:-1]), bool)])


def last_marked(marks: np.ndarray) -> np.ndarray:
    """Returns, for each place, the nearest marked one at or before it."""
    return np.maximum.accumulate(np.where(marks, np.arange(len(marks)), 0))


def write(spill: SpillWriter, rows: pa.Table, block_bytes: int) -> SortedRun:
    """Spills rows that are in `order`."""
    block_bytes = max(block_bytes, rows.schema.serialize().size)  # Each block repeats the schema.
    step = max(block_bytes * len(rows) // rows.nbytes, 1)
    firsts = np.arange(0, len(rows), step)
    blocks = [spill.add_table(rows.slice(first, step)) for first in firsts]
    index = rows.select(_ORDER).take(firsts)
    index = index.append_column("offset", pa.array(block.offset for block in blocks))
    index = index.append_column("size", pa.array(block.size for block in blocks))
    return SortedRun(spill.add_table(index))


def merge(runs: Sequence[SortedRun], window_bytes: int) -> Iterator[pa.Table]:
    """Yields all rows in `order`, about a window at a time.

    Blocks are read in the order of their first rows. What lies before the next block's first row
    is then final, and what must wait is at most one block a run.
    """
    tables = [run.index.table() for run in runs]
    index = pa.concat_tables(tables)
    queue = order(index)
    owners = np.repeat(np.arange(len(runs)), list(map(len, tables)))
    offsets, sizes = index["offset"].to_numpy(), index["size"].to_numpy()
    held: list[pa.Table] = []
    fresh, waiting = 0, 0
    for place, block in enumerate(queue, 1):
        held.append(runs[owners[block]].block(int(offsets[block]), int(sizes[block])))
        fresh += sizes[block]
        # Reading as much as is waiting keeps the time linear, however many runs there are.
        if place < len(queue) and fresh < max(window_bytes, waiting):
            continue
        rows = pa.concat_tables(held).combine_chunks()
        following = index.select(_ORDER).take(queue[place : place + 1])
        ranked = order(pa.concat_tables([rows.select(_ORDER), following]))
        final = int(ranked.argmax()) if len(following) else len(rows)
        held = [rows.take(ranked[final + 1 :])]
        fresh, waiting = 0, held[0].nbytes
        rows = rows.take(ranked[:final])
        yield rows
