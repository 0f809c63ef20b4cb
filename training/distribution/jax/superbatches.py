"""Gives the train split's superbatches, laid out over a mesh."""

import functools
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

import jax
import numpy as np

from pipeline.preprocess import Batch, map_batches
from pipeline.reader import Reader
from training import trees
from training.distribution.feed import Reading

if TYPE_CHECKING:
    from training.distribution.jax.mesh import Mesh


class Superbatches:
    def __init__(self, reader: Reader, mesh: "Mesh") -> None:
        self._reader, self._mesh = reader, mesh

    def read(self, reading: Reading) -> Iterator[Callable[[], Batch]]:
        """Yields for each superbatch a function that returns it."""
        size, mesh = reading.batch_size, self._mesh
        batches = self._reader.numpy_batches(
            batch_size=size,
            shuffle_window=reading.shuffle_window,
            seed=reading.seed,
            epochs=None,
            start_batch=reading.start_batch,
        )
        rows = np.arange(size + -size % len(mesh.devices)) % size
        while True:
            some = [next(batches) for _ in range(reading.steps)]
            stacked = trees.as_tensors(map_batches(lambda *x: np.stack(x)[:, rows], *some))
            yield functools.partial(
                jax.device_put, stacked, mesh.sharding(1) if len(mesh.devices) > 1 else None
            )
