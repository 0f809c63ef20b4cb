"""Trains data-parallel on a mesh: each device has the whole state, and a slice of every batch."""

import functools
import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import PartitionSpec

from models.backend import RowVariable
from pipeline.preprocess import Batch, map_batches
from pipeline.reader import Reader
from training import gradients, trees
from training.distribution.engine import TrialEngine
from training.distribution.feed import Piece, Reading
from training.distribution.jax import steps
from training.distribution.jax.superbatches import Superbatch, Superbatches
from training.distribution.jax.trials import Trials
from training.optimization.step import Step
from training.tables import layout
from training.trees import Tree

if TYPE_CHECKING:
    from training.distribution.jax.mesh import Mesh

_LAST = None, slice(0)


class DataParallel:
    """This is JAX's engine for every strategy. Each call is given the state's buffers to reuse."""

    def __init__(self, step: Step, reader: Reader, mesh: "Mesh") -> None:
        self._step, self._mesh, self.devices = step, mesh, len(mesh.devices)
        self._input = Superbatches(reader, mesh)
        self.trials: TrialEngine | None = Trials(step, mesh, reader.preprocessor.example_spec)
        self._state: Tree = {}
        self._tables: Tree = {}
        self._loops = not gradients.convolves_on_cpu(step.task)
        take = steps.take_steps if self._loops else steps.take_step
        self._take = jax.jit(
            functools.partial(take, step, spread=mesh.spread),
            donate_argnums=0,
            out_shardings=mesh.placement(),
        )

    def superbatch_steps(self, most: int) -> int:
        return most

    def superbatches(self, reading: Reading) -> Iterator[Superbatch]:
        return self._input.read(reading)

    def load(self, state: Tree) -> None:
        def loaded(path: str, leaf: Any) -> jax.Array:
            if leaf is self._tables.get(path):
                return own[path]
            # A copy that may be donated, and never of a weak type, which a resume would not have.
            return self._mesh.replicated(np.array(leaf))

        own = trees.flatten(self._state)
        leaves = {path: loaded(path, leaf) for path, leaf in trees.flatten(state).items()}
        self._state = trees.unflatten(state, leaves)
        by_rows = trees.flatten(layout.joined({}, *self._step.split(state)[1].values()))
        self._tables = {path: _LiveTable(self._reader_of(path)) for path in by_rows}

    def read(self) -> Tree:
        rest = self._step.split(self._state)[0]
        copies = trees.flatten(_copy(self._mesh.own_copy(rest)))
        return trees.unflatten(self._state, copies | self._tables)

    def run(self, pieces: Iterable[Piece]) -> list[float]:
        losses: list[float] = []
        # One call ahead, so that the devices work while the host waits for input.
        for (each, taken), _ in itertools.pairwise(itertools.chain(self._calls(pieces), [_LAST])):
            with self._mesh.group.connected():
                losses += np.atleast_1d(self._mesh.own_copy(each))[taken].tolist()
        return losses

    def on_each(self, function: Callable[[Tree, Batch], Any], batch: Batch) -> dict[str, Any]:
        mesh, parts = self._mesh, self._step.task.recipe.micro_batches
        # A device may have room for no more than its own slice.
        rows = -(-len(batch.weight) // (self.devices * parts)) * parts

        def on_device(state: Tree, batch: Batch) -> jax.Array:
            return function(*steps.look_up(self._step, state, batch)[2][:2])[None]

        on_all = jax.shard_map(
            on_device,
            mesh=mesh.grid,
            in_specs=PartitionSpec(),
            out_specs=mesh.sharding(0).spec,
            check_vma=False,
        )
        some = mesh.replicated(map_batches(lambda x: x[:rows], batch))
        names = dict(zip(mesh.devices, mesh.names, strict=True))
        shards = jax.jit(on_all)(self._state, some).addressable_shards
        return {names[each.device]: np.asarray(each.data)[0] for each in shards}

    def _calls(self, pieces: Iterable[Piece]) -> Iterator[tuple[Any, slice]]:
        """Starts each call in turn. Yields its losses, and which of them are of steps taken."""
        for superbatch, _, first, last in pieces:
            for bounds in [(first, last)] if self._loops else zip(range(first, last)):
                with self._mesh.group.connected():
                    self._state, each = self._take(
                        self._state, superbatch(), *map(np.int32, bounds)
                    )
                yield each, slice(first, last) if self._loops else slice(None)

    def _reader_of(self, path: str) -> Callable[[], jax.Array]:
        return lambda: self._mesh.own_copy(trees.flatten(self._state)[path])


class _LiveTable(RowVariable):
    """Shows a table as it is now, in a state that has left the engine. It can only be read."""

    def __init__(self, now: Callable[[], jax.Array]) -> None:
        self._now = now
        self.shape, self.dtype = now().shape, now().dtype

    def gather(self, ids: Any) -> np.ndarray:
        return np.asarray(self._now()[ids])

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self._now(), dtype)


@jax.jit
def _copy(tree: Tree) -> Tree:
    return jax.tree.map(jnp.copy, tree)
