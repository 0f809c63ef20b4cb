"""Reads the train split's superbatches in background threads, and lays them out over a mesh.

They hold the very batches of `Reader.batches`, however many processes there are. Each process reads
and decodes only the blocks that are dealt to it, and the devices then exchange the rows.
"""

import functools
import itertools
import os
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from pipeline import background, blocks
from pipeline.blocks import Blocks, Window
from pipeline.preprocess import Batch, map_batches
from pipeline.reader import Reader
from training.distribution.feed import Reading

if TYPE_CHECKING:
    from training.distribution.jax.mesh import Mesh

#: Returns arrays with the axes batch and row. The rows are divided among the devices, and repeated
#: until each has as many. All processes must call it in the same order, as it may exchange rows.
Superbatch = Callable[[], Batch]

#: Much of decoding holds the GIL, so more threads would only keep it from the trainer.
_MOST_THREADS, _MOST_BYTES_AHEAD = 3, 1 << 30


class Superbatches:
    def __init__(self, reader: Reader, mesh: "Mesh") -> None:
        self._reader, self._mesh = reader, mesh
        self._pick = jax.jit(_rows, out_shardings=mesh.placement(1))
        by_device, by_row = mesh.sharding(0).spec, mesh.sharding(1).spec
        self._exchange = jax.jit(
            jax.shard_map(
                functools.partial(_exchanged, mesh.grid.axis_names),
                mesh=mesh.grid,
                in_specs=(by_device, by_device, by_row),
                out_specs=by_row,
            )
        )

    def read(self, reading: Reading) -> Iterator[Superbatch]:
        table, size = self._reader.blocks("train"), reading.batch_size
        order = blocks.windows(
            table,
            shuffle_window=reading.shuffle_window,
            seed=reading.seed,
            epochs=None,
            start=reading.start_batch * size,
        )
        count = reading.steps * size
        filled = np.arange(size + -size % len(self._mesh.devices)) % size
        places = np.arange(count, dtype=np.int32).reshape(reading.steps, size)[:, filled]
        if reading.keep:
            numbers = (rows for (rows,) in _recut(_row_numbers(table, order), count))
            return background.mapped(functools.partial(self._picked, self._whole, places), numbers)
        runs = _recut(
            _own_records(table, order, self._mesh.group.rank, self._mesh.group.size), count
        )
        lay_out = self._decoded if self._mesh.group.size == 1 else self._dealt
        room = _MOST_BYTES_AHEAD // (count * self._reader.preprocessor.example_bytes)
        threads = max(min(os.cpu_count() or 1, _MOST_THREADS, room), 1)
        return background.mapped(lambda run: lay_out(places, *run), runs, threads)

    @functools.cached_property
    def _whole(self) -> Batch:
        """Holds the split in the stored order, on every device. Each trial starts from it again."""
        parts = self._reader.numpy_batches(batch_size=4096)
        return self._mesh.replicated(map_batches(lambda *x: np.concatenate(x), *parts))

    def _picked(self, whole: Batch, places: np.ndarray, numbers: np.ndarray) -> Superbatch:
        rows = self._mesh.divided(numbers[places], 1)
        return functools.cache(lambda: self._pick(whole, rows))

    def _decoded(self, places: np.ndarray, records: np.ndarray, _: np.ndarray) -> Superbatch:
        batch = self._reader.decode(records[places.ravel()].tolist())
        stacked = map_batches(lambda x: x.reshape(*places.shape, *x.shape[1:]), batch)
        superbatch = self._mesh.divided(stacked, 1)
        return lambda: superbatch

    def _dealt(self, places: np.ndarray, records: np.ndarray, readers: np.ndarray) -> Superbatch:
        """Every process works out the same routes, from which of them has read each record."""
        mesh, wanted = self._mesh, places.ravel()
        devices, each = len(mesh.devices), len(mesh.local.devices)
        readers = readers[wanted]
        targets = np.indices(places.shape)[1].ravel() // (places.shape[1] // devices)
        sources = readers * each + _counting(readers) % each
        slots, turns = _counting(sources), _counting(sources * devices + targets)
        held, sent = _room_for(slots), _room_for(turns)
        sends = np.zeros((devices, devices, sent), np.int32)
        sends[sources, targets, turns] = slots
        arrivals = (sources * sent + turns).astype(np.int32).reshape(places.shape)

        own = readers == mesh.group.rank
        batch = self._reader.decode(records[wanted[own]].tolist())
        where = sources[own] % each * held + slots[own]

        def pooled(rows: np.ndarray) -> np.ndarray:
            pool = np.zeros((each * held, *rows.shape[1:]), rows.dtype)
            pool[where] = rows
            return pool

        pool = map_batches(pooled, batch)
        parts = mesh.joined(pool), mesh.divided(sends, 0), mesh.divided(arrivals, 1)
        return functools.cache(lambda: self._exchange(*parts))


def _rows(batch: Batch, numbers: jax.Array) -> Batch:
    return map_batches(lambda x: x.at[numbers].get(mode="promise_in_bounds"), batch)


def _exchanged(axis: Any, pool: Batch, sends: jax.Array, arrivals: jax.Array) -> Batch:
    """Has a device send each other one the `sends` of its `pool`, and put what arrives in order."""
    received = jax.lax.all_to_all(_rows(pool, sends[0]), axis, 0, 0)
    return _rows(map_batches(lambda x: x.reshape(-1, *x.shape[2:]), received), arrivals)


def _row_numbers(table: Blocks, order: Iterable[Window]) -> Iterator[tuple[np.ndarray]]:
    """Yields each window's records, by their places in the stored order."""
    ends = np.cumsum(table.examples).tolist()
    for window in order:
        each = [np.arange(ends[n] - table.examples[n], ends[n]) for n in window.blocks]
        yield (np.concatenate(each, dtype=np.int32)[window.picks],)


def _own_records(
    table: Blocks, order: Iterable[Window], rank: int, size: int
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yields each window's records, with None for another process's, and the rank that reads each.

    The next window is read while this one is used.
    """
    turns = itertools.cycle(range(size))
    dealt, ahead = itertools.tee((x, np.fromiter(turns, int, len(x.blocks))) for x in order)
    loaded = table.read_each(block for x, ranks in ahead for block in x.blocks[ranks == rank])

    def read(window: Window, ranks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        readers = np.repeat(ranks, table.examples[window.blocks])
        own = itertools.chain.from_iterable(itertools.islice(loaded, int(sum(ranks == rank))))
        records = np.empty(len(readers), object)
        records[readers == rank] = np.fromiter(own, object)
        return records[window.picks], readers[window.picks]

    return background.mapped(lambda window: window, itertools.starmap(read, dealt))


def _recut(pieces: Iterable[tuple[np.ndarray, ...]], count: int) -> Iterator[list[np.ndarray]]:
    """Joins the pieces of some columns end to end, and cuts them into runs of `count` rows."""
    held: list[Any] = []
    rows = 0
    for piece in pieces:
        held.append(piece)
        if (rows := rows + len(piece[0])) >= count:
            columns = [np.concatenate(each) for each in zip(*held, strict=True)]
            for start in range(0, rows - count + 1, count):
                yield [column[start : start + count] for column in columns]
            held, rows = [[x[rows - rows % count :].copy() for x in columns]], rows % count


def _counting(groups: np.ndarray) -> np.ndarray:
    """Returns for each entry how many before it are of the same group."""
    order = np.argsort(groups, kind="stable")
    counts = np.empty_like(order)
    counts[order] = np.arange(len(order)) - np.searchsorted(groups[order], groups[order])
    return counts


def _room_for(places: np.ndarray) -> int:
    """Rounds up to one of a few sizes, as the exchange is compiled for each."""
    needed = int(places.max()) + 1
    unit = max(1 << needed.bit_length() >> 2, 1)
    return needed + -needed % unit
