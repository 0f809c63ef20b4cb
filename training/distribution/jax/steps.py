"""Takes central steps as a pure function of a state and its batches, on one global batch.

Nothing here names a device. The compiler divides the work by how the batch is laid out, so the
number of devices changes nothing but rounding, in batch norm and dropout too.
"""

import dataclasses

import jax
import jax.numpy as jnp
from jax import lax

from pipeline.preprocess import Batch, map_batches
from training.distribution import stored_tables
from training.distribution.stored_tables import StoredTables
from training.gradients import Spread
from training.optimization.step import Step
from training.tables import sparse_rows
from training.trees import Tree


def take_steps(
    step: Step,
    state: Tree,
    superbatch: Batch,
    first: jax.Array,
    last: jax.Array,
    spread: Spread | None = None,
) -> tuple[Tree, jax.Array]:
    """Steps on batches `first` up to `last`. Returns the state, and a loss for each batch.

    The bounds are arrays and nothing is summed, so that where a row or a resume cuts a superbatch
    changes neither the program nor a bit of its result.

    Args:
        state: A whole state, with its `RATES`.
        superbatch: Its arrays have the axes batch and row. Rows beyond the batch size are ignored.
    """

    def body(number: jax.Array, carry: tuple[Tree, jax.Array]) -> tuple[Tree, jax.Array]:
        state, loss = take_step(step, carry[0], superbatch, number, spread)
        return state, carry[1].at[number].set(loss)

    return lax.fori_loop(first, last, body, (state, jnp.zeros(len(superbatch.weight))))


def look_up(
    step: Step, state: Tree, batch: Batch
) -> tuple[Tree, StoredTables, tuple[Tree, Batch, dict[str, jax.Array]]]:
    """Returns the state apart from its tables, those, and what they look up for the batch."""
    rest, parts = step.split(state)
    tables = StoredTables(step, parts, _Rows)
    if step.plan.tables:  # The samples decide which rows a step needs.
        batch = step.with_samples(rest, batch, jnp.int32(0))
    return rest, tables, tables.look_up(rest, batch)


def take_step(
    step: Step, state: Tree, superbatch: Batch, number: jax.Array, spread: Spread | None = None
) -> tuple[Tree, jax.Array]:
    """Steps on one batch of a superbatch. Returns the state, and the batch's summed loss."""
    batch = map_batches(lambda x: x[number][: step.settings.batch_size], superbatch)
    rest, tables, (small, batch, ids) = look_up(step, state, batch)
    grads, loss, assigned = step.gradients(small, batch, jnp.int32(0), spread)
    grads, sparse = stored_tables.as_sparse(grads, ids)
    touched = {name: sparse_rows.touched(x) for name, x in sparse.items()}
    rest, rows = stored_tables.update(step, rest, tables.gather(touched), grads, touched, assigned)
    tables.write(touched, rows)
    return jax.tree.map(lambda x: x.array if isinstance(x, _Rows) else x, tables.within(rest)), loss


@dataclasses.dataclass
class _Rows:
    """Stands for a `RowVariable` while a step is traced. XLA then writes in place."""

    array: jax.Array
    reads: list[jax.Array] = dataclasses.field(default_factory=list)

    def gather(self, ids: jax.Array) -> jax.Array:
        self.reads.append(self.array.at[ids].get(mode="clip"))
        return self.reads[-1]

    def write(self, ids: jax.Array, rows: jax.Array) -> None:
        # XLA copies an array unless the write depends on every read, and on a CPU it drops a
        # barrier too soon. So the ids gain a 0 that it cannot foresee.
        ids += sum(jnp.float32(each.ravel()[0]) > jnp.inf for each in self.reads)
        self.array = self.array.at[ids].set(rows)
