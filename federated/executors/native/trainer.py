"""Hands clients to native code, many in a call."""

import ctypes
import functools
import itertools
import threading
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from federated.client_data import Rows
from federated.executors.native import ends, shuffling
from federated.executors.native.descent import SCORES, TABLES, Constants, Pass, descent
from federated.executors.native.layout import InputRun, Layer, MemoryLayout, records
from federated.executors.native.network import Network
from federated.executors.native.vectors import LANES
from federated.local_batches import LocalBatches
from federated.packing import Packing
from federated.sampling import Participant
from models.task import Task, Weights

#: A call is made once its windows hold so many bytes, or it has so many passes.
CALL_BYTES, CALL_PASSES = 16 << 20, 1024
_MATRICES = np.uint8, np.float32, np.int32


class Broadcast(NamedTuple):
    """Holds what all of a round's clients start from. The `weights` are padded.

    Attributes:
        kernel_slope: With `bias_slope`, that of the term, if there is one. See `terms`.
        keeps_gradients: Whether each client's offsets end as its mean gradient. See `Pass`.
    """

    round: int
    weights: np.ndarray
    rate: float
    kernel_slope: float = 0.0
    bias_slope: float = 0.0
    keeps_gradients: bool = False


#: One client's participant, its windows, and its `mirror`, `weight` and `offsets` as in a `Pass`.
NativeClient = tuple[Participant, Iterable[Rows], int, int, np.ndarray | None]


class TrainedClients(NamedTuple):
    """Holds each client's `scores`, `seeds` and `weights`, or in their place a padded `total`."""

    scores: np.ndarray
    seeds: np.ndarray
    weights: np.ndarray
    total: np.ndarray


class NativeTrainer:
    """Trains clients in native code. Each thread that calls it has a memory of its own.

    Args:
        has_term: Whether steps add a term to the gradient, for which every client needs offsets.
    """

    def __init__(
        self, network: Network, task: Task, packing: Packing, batches: LocalBatches, has_term: bool
    ) -> None:
        self._layout = layout = MemoryLayout(network, task, packing, batches.batch_size)
        self._descend, self._thread = descent(bool(network.blocks), has_term), threading.local()
        self._batches, self._row_bytes = batches, packing.row_bytes
        widths = {spec.dtype.type: spec.shape[0] for spec in packing.specs}
        self._matrices = [list(widths).index(x) if x in widths else None for x in _MATRICES]
        pixels, numbers, ids = (widths.get(dtype, 0) for dtype in _MATRICES)
        constants = Constants(
            spare=layout.spare,
            owing=layout.owing,
            blocks=len(network.blocks),
            head=ends.HEADS[task.head.label.type],
            label=packing.place(None)[1],
            batch_size=batches.batch_size,
            shuffle=batches.shuffle,
            pixels=pixels,
            numbers=numbers,
            ids=ids,
        )
        described = (Constants, [constants]), (Layer, layout.layers), (InputRun, layout.runs)
        self._fixed = [records(*each) for each in described]

    def zeros(self) -> np.ndarray:
        return _aligned(self._layout.weights)

    def padded(self, weights: Weights) -> np.ndarray:
        padded = self.zeros()
        for name, cells in self._layout.cells(padded).items():
            cells[...] = np.asarray(weights[name]).reshape(cells.shape)
        return padded

    def unpadded(self, padded: np.ndarray) -> dict[str, np.ndarray]:
        cells, shapes = self._layout.cells(padded), self._layout.shapes
        return {name: values.reshape(shapes[name]) for name, values in cells.items()}

    def unraveled(self, flat: np.ndarray) -> dict[str, np.ndarray]:
        """Returns a view of each weight of a vector that begins as from `trees.ravel`."""
        parts, shapes = self._layout.raveled, self._layout.shapes
        return {name: flat[part].reshape(shapes[name]) for name, part in parts.items()}

    def raveled(self, padded: np.ndarray) -> np.ndarray:
        flat = np.empty(self._layout.real_weights, np.float32)
        parts = self.unraveled(flat)
        for name, cells in self._layout.cells(padded).items():
            parts[name].reshape(cells.shape)[...] = cells
        return flat

    def train(
        self, broadcast: Broadcast, clients: Iterable[NativeClient], capacity: int, *, summed: bool
    ) -> TrainedClients:
        """Trains up to `capacity` clients, whose weights come back flat, as from `trees.ravel`."""
        places = np.empty(0, np.uint64) if summed else self._places
        trained = TrainedClients(
            scores=np.zeros((capacity, SCORES)),
            seeds=np.zeros(capacity, np.uint64),
            weights=np.empty((0 if summed else capacity, len(places)), np.float32),
            total=_aligned(self._layout.weights if summed else 0),
        )
        prefix = map(shuffling.words_of, (self._batches.seed, broadcast.round))
        words = np.array([*itertools.chain(*prefix), 0, 0, 0], np.uint64)
        factors = broadcast.rate, broadcast.kernel_slope, broadcast.bias_slope
        shared = *self._workspace(), *self._fixed, places, broadcast.weights, *factors, words
        for passes in self._calls(clients, broadcast.keeps_gradients):
            order = np.empty(passes["examples"].max(), np.intp)
            self._descend(*shared, passes, order, *trained)
        return trained

    @functools.cached_property
    def _places(self) -> np.ndarray:
        """This is lazy, as it has twice the weights' size and a run that only sums needs none."""
        return self._layout.places()

    def _calls(
        self, clients: Iterable[NativeClient], keeps_gradients: bool
    ) -> Iterator[np.ndarray]:
        """Yields each call's passes, whose windows stay in memory until the next is asked for."""
        passes: list[tuple[int, ...]] = []  # To make each a `Pass` would show in a round's time.
        held: list[tuple[Rows, np.ndarray | None]] = []
        size, most, examples = self._batches.batch_size, CALL_BYTES // self._row_bytes, 0
        for number, (participant, windows, mirror, weight, offsets) in enumerate(clients):
            left, (high, low) = participant.steps, divmod(participant.client.key, 2**32)
            address = 0 if offsets is None else _address(offsets)
            own = number, low, high, mirror, weight, address, left * keeps_gradients
            while left:
                for rows in windows:
                    count = len(rows[0])
                    steps = min(left, -(-count // size))
                    a, b, c = [0 if n is None else _address(rows[n]) for n in self._matrices]
                    first, last = left == participant.steps, left == steps
                    passes.append((a, b, c, count, steps, first, last, *own))
                    held.append((rows, offsets))
                    left, examples = left - steps, examples + count
                    if examples >= most or len(passes) == CALL_PASSES:
                        yield records(Pass, passes)
                        passes, held, examples = [], [], 0
                    if last:
                        break
        if passes:
            yield records(Pass, passes)

    def _workspace(self) -> Sequence[np.ndarray]:
        if not hasattr(self._thread, "workspace"):
            layout = self._layout
            self._thread.workspace = (
                _aligned(layout.size),
                np.zeros((TABLES, layout.longest), np.intp),
                np.zeros(layout.winners, np.int32),
                np.zeros(shuffling.GENERATOR_SIZE, np.uint64),
            )
        return self._thread.workspace


def _address(array: Any) -> int:
    """Returns an array's address, and refuses one that is not contiguous."""
    return ctypes.addressof(ctypes.c_char.from_buffer(array))


def _aligned(size: int) -> np.ndarray:
    """Returns zeros that begin at a cache line, so that no vector straddles two."""
    zeros = np.zeros(size + LANES, np.float32)
    return zeros[-_address(zeros) // zeros.itemsize % LANES :][:size]
