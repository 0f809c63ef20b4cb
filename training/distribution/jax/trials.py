"""Takes central steps for several trials in one program. They share their batches."""

import functools
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np

from pipeline.preprocess import Batch, map_batches
from training import trees
from training.distribution.feed import Piece
from training.distribution.jax import capacity, convolutions, steps
from training.optimization.step import Step
from training.trees import Tree

if TYPE_CHECKING:
    from training.distribution.jax.mesh import Mesh


class Trials:
    """Maps the steps over states that each hold their own rates. `example` has one row's specs."""

    def __init__(self, step: Step, mesh: "Mesh", example: Batch) -> None:
        self._step, self._mesh, self._example = step, mesh, example
        self._take_steps = jax.jit(self._mapped, donate_argnums=0)

    @functools.cached_property
    def most(self) -> int:
        """Says how many are worth running side by side. A table by rows is too large to copy."""
        step = self._step
        if step.plan.tables or self._mesh.group.size > 1:
            return 1
        rows = step.settings.batch_size
        like = map_batches(
            lambda x: jax.ShapeDtypeStruct((1, rows, *x.shape), x.dtype), self._example
        )
        with convolutions.by_patches():
            one = functools.partial(steps.take_steps, step)
            footprint = capacity.footprint(one, step.initialize(), like, jnp.int32(0), jnp.int32(1))
        return (
            capacity.trials(footprint.bytes // len(self._mesh.devices)) if footprint.can_map else 1
        )

    def run(
        self, states: Sequence[Tree], pieces: Iterable[Piece]
    ) -> list[tuple[Tree, list[float]]]:
        """Returns each trial's state after a step on every batch, and the summed loss of each."""
        mesh, losses = self._mesh, []
        stacked = mesh.replicated(stack(trees.as_tensors(list(states))))
        for superbatch, _, first, last in pieces:
            stacked, each = self._take_steps(stacked, superbatch(), np.int32(first), np.int32(last))
            losses.append(np.asarray(each)[:, first:last])
        by_trial = np.concatenate(losses, axis=1).tolist()
        return list(zip(mesh.own_copy(unstack(stacked)), by_trial, strict=True))

    def _mapped(
        self, stacked: Tree, superbatch: Batch, first: jax.Array, last: jax.Array
    ) -> tuple[Tree, jax.Array]:
        def of_one(state: Tree) -> tuple[Tree, jax.Array]:
            return steps.take_steps(self._step, state, superbatch, first, last, self._mesh.spread)

        with convolutions.by_patches():
            return jax.vmap(of_one)(stacked)


@jax.jit
def stack(each: Sequence[Any]) -> Any:
    """Joins trees along a new first axis."""
    return jax.tree.map(lambda *leaves: jnp.stack(leaves), *each)


@jax.jit
def unstack(stacked: Tree) -> list[Tree]:
    count = len(jax.tree.leaves(stacked)[0])
    return [jax.tree.map(lambda leaf, n=n: leaf[n], stacked) for n in range(count)]
