"""Streams serialized records, shuffled and from any position, by a table of their blocks.

Each epoch puts the blocks in a random order and groups them into windows, and each window
shuffles its records. Both orders are stateless functions of the seed, so any position in the
stream is found by arithmetic on the table and only its own window is read.
"""

import codecs
import collections
import contextlib
import dataclasses
import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from pipeline import shuffling, storage
from pipeline.errors import InputError, StoreError
from pipeline.prepared import dataset, indexes, tfrecord

#: How a tf.data input words an error of ours, so that `input_errors` finds it in TensorFlow's.
FAULT, OUTAGE = "unreadable input: {} (end of message)", "outage: "
_REQUESTS_AHEAD = 8
#: In records: how many are shuffled at a time, and what a permutation costs beside its own.
_RUN_COST, _LEAST_COST = 1 << 14, 64


class Window(NamedTuple):
    """Says that the next records are the `picks` among those of some `blocks`, end to end."""

    blocks: np.ndarray
    picks: np.ndarray


@dataclasses.dataclass(frozen=True)
class Blocks:
    """Lists runs of records: each one's file by number, its place in bytes, and its examples."""

    paths: Sequence[str]
    file: np.ndarray
    offset: np.ndarray
    size: np.ndarray
    examples: np.ndarray

    @classmethod
    def from_indexes(cls, paths: Sequence[str], tables: Sequence[pa.Table]) -> "Blocks":
        table = pa.concat_tables([indexes.BLOCKS.empty_table(), *tables])
        file = np.repeat(np.arange(len(paths)), [len(table) for table in tables])
        return cls(paths, file, *(table[name].to_numpy() for name in indexes.BLOCKS.names))

    @property
    def total(self) -> int:
        return int(self.examples.sum())

    def first(self, count: int | None) -> "Blocks":
        """Returns the blocks that hold the first `count` examples and no more, or all for None."""
        if count is None:
            return self
        left = count - (np.cumsum(self.examples) - self.examples)
        keep = left > 0
        examples = np.minimum(self.examples, left)
        return Blocks(self.paths, *(c[keep] for c in (self.file, self.offset, self.size, examples)))

    def check_files(self) -> None:
        """Reports a missing or short file now, and not hours on, when its turn comes."""
        sizes = np.array([dataset.size_of(path) for path in self.paths], np.int64)
        for block in np.flatnonzero(self.offset + self.size > sizes[self.file])[:1]:
            self.read(block)  # Fails at the record where the file ends.

    def read(self, block: int) -> list[bytes]:
        place = self.paths[self.file[block]], int(self.offset[block]), int(self.size[block])
        records = [record for some in dataset.read_records(*place) for record in some]
        return records[: self.examples[block]]

    def read_each(self, blocks: Iterable[int]) -> Iterator[list[bytes]]:
        """Reads the blocks in turn. An object store, which is slow to answer, is asked ahead."""
        if all(map(storage.is_local, self.paths)):
            yield from map(self.read, blocks)
            return
        requests: collections.deque[Future[list[bytes]]] = collections.deque()
        with ThreadPoolExecutor(_REQUESTS_AHEAD, "fedbeam-read") as pool:
            for block in blocks:
                requests.append(pool.submit(self.read, block))
                if len(requests) == _REQUESTS_AHEAD:
                    yield requests.popleft().result()
            yield from (request.result() for request in requests)

    def per_window(self, shuffle_window: int) -> int:
        """Returns how many blocks hold about `shuffle_window` examples, and at least one."""
        count = len(self.examples)
        return int(np.clip(-(-shuffle_window * count // self.total), 1, count))

    def seek(self, order: np.ndarray, per_window: int, position: int) -> tuple[int, int]:
        """Returns the window that holds a `position` of an epoch, and the place within it."""
        sizes = self.examples[order]
        starts = (np.cumsum(sizes) - sizes)[::per_window]
        window = int(starts.searchsorted(position, "right")) - 1
        return window, position - int(starts[window])


def scan(path: str, offset: int = 0, size: int | None = None) -> pa.Table:
    """Makes the block index of records that have none, by reading them once."""
    tables = [indexes.BLOCKS.empty_table()]
    for records in dataset.read_records(path, offset, size):
        sizes = np.fromiter(map(len, records), np.int64) + tfrecord.FRAME_BYTES
        table = indexes.block_index(sizes)
        tables.append(table.set_column(0, "offset", [table["offset"].to_numpy() + offset]))
        offset += int(sizes.sum())
    return pa.concat_tables(tables)


def seeds_of(seed: int) -> list[int]:
    """Returns the seeds for the order of an epoch's blocks, and of a window's records."""
    return np.random.SeedSequence(seed).generate_state(2).tolist()


def windows(
    blocks: Blocks, *, shuffle_window: int, seed: int, epochs: int | None, start: int
) -> Iterator[Window]:
    """Yields the order of the records from position `start` to the end of the last epoch."""
    if blocks.total == 0:
        return
    count, per_window = len(blocks.examples), blocks.per_window(shuffle_window)
    per_epoch = -(-count // per_window)
    block_seed, record_seed = seeds_of(seed)

    def orders(seed: int, sizes: Iterable[tuple[int, int]]) -> Iterator[np.ndarray]:
        if not shuffle_window:
            return (np.arange(size) for _, size in sizes)
        runs = (np.array(run).T for run in _runs(sizes))
        return (order for run in runs for order in shuffling.permutations(seed, *run))

    first_epoch, position = divmod(start, blocks.total)
    numbers = itertools.count(first_epoch) if epochs is None else range(first_epoch, epochs)
    of_blocks = orders(block_seed, ((epoch, count) for epoch in numbers))
    if (ordered := next(of_blocks, None)) is None:
        return
    first, skipped = blocks.seek(ordered, per_window, position)
    every = (
        order[place : place + per_window]
        for order in itertools.chain([ordered], of_blocks)
        for place in range(0, count, per_window)
    )
    members, ahead = itertools.tee(itertools.islice(every, first, None))
    sizes = enumerate((blocks.examples[x].sum() for x in ahead), first_epoch * per_epoch + first)
    for own, picks in zip(members, orders(record_seed, sizes), strict=True):
        yield Window(own, picks[skipped:])
        skipped = 0


def _runs(sizes: Iterable[tuple[int, int]]) -> Iterator[list[tuple[int, int]]]:
    """Groups numbered sizes, as a draw of many small permutations costs about as much as one."""
    run, total = [], 0
    for each in sizes:
        run.append(each)
        if (total := total + each[1] + _LEAST_COST) >= _RUN_COST:
            yield run
            run, total = [], 0
    if run:
        yield run


def stream(blocks: Blocks, order: Iterable[Window]) -> Iterator[bytes]:
    """Yields the records of these windows."""
    order, ahead = itertools.tee(order)
    loaded = blocks.read_each(block for window in ahead for block in window.blocks)
    for window in order:
        records = list(itertools.chain.from_iterable(itertools.islice(loaded, len(window.blocks))))
        yield from map(records.__getitem__, window.picks.tolist())


@contextlib.contextmanager
def input_errors() -> Iterator[None]:
    """Restates TensorFlow's error for a corrupt or missing file as the InputError behind it."""
    try:
        yield
    except Exception as error:  # To name TensorFlow's class would be to import it.
        before, after = map(re.escape, FAULT.split("{}"))
        if fault := re.search(f"{before}(.*?){after}", str(getattr(error, "message", ""))):
            # An assertion prints its text with C's escapes, as for a path that is not ASCII.
            text = codecs.decode(fault[1], "unicode_escape").encode("latin-1")
            raise _explained(text.decode(errors="replace")) from None
        raise


def _explained(fault: str) -> Exception:
    """Reads here a block that another host could not."""
    if fault.startswith(OUTAGE):
        return StoreError(fault.removeprefix(OUTAGE))
    if not (place := re.fullmatch(r"(.*): (\d+) bytes at offset (\d+)", fault)):
        return InputError(fault)
    try:
        list(dataset.read_records(place[1], int(place[3]), int(place[2])))
    except InputError as error:
        return error
    return InputError(
        f"{fault} can be read here, but not by another host. Keep the data where all can read it."
    )
