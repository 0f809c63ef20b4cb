"""Trains synchronously: every replica takes its slice of a batch, and all apply the same sum."""

import functools
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import tensorflow as tf

from models.backend import RowVariable
from pipeline.errors import InputError
from pipeline.preprocess import Batch
from pipeline.reader import Reader
from training.distribution import stored_tables
from training.distribution.engine import TrialEngine
from training.distribution.feed import Piece, Reading
from training.distribution.process_group import ProcessGroup
from training.distribution.tensorflow import collectives, loops, replicated, superbatches, tpu
from training.distribution.tensorflow.dynamic_tables import DynamicTables
from training.optimization.step import Step
from training.tables import sparse_rows
from training.tables.sparse_rows import SparseRows, Touched
from training.trees import Tree

_MIRRORED = (tf.distribute.MirroredStrategy, tf.distribute.MultiWorkerMirroredStrategy)


class Lockstep:
    """This is the engine of `one_device`, `mirrored`, `multi_worker` and `tpu`."""

    trials: TrialEngine | None = None

    def __init__(
        self,
        step: Step,
        reader: Reader,
        strategy: tf.distribute.Strategy,
        group: ProcessGroup,
        *,
        on_tpu: bool,
    ) -> None:
        self._step, self._strategy, self._group = step, strategy, group
        self._datasets = superbatches.Datasets(reader)
        self.devices: int = strategy.num_replicas_in_sync
        self._state: replicated.Replicated | None = None
        self._tables = DynamicTables(step, {}, RowVariable)
        # A TPU's strategy compiles whatever it runs.
        self._xla, xla_update = (False, False) if on_tpu else loops.xla_for(step)
        # Elsewhere XLA cannot compile the exchange between replicas, so takes the halves around it.
        whole = self._xla and self.devices == 1 and not step.plan.tables
        self._sample = loops.sampler(step, xla=self._xla)
        self._gradients = loops.compiled(step.gradients, xla=self._xla and not whole)
        fused, alone = xla_update and not whole, self.devices == 1
        # With the variables inside, XLA updates in place. But one trace holds one replica's.
        self._update = loops.compiled(
            lambda *x: stored_tables.update(step, *x), xla=fused and not alone
        )
        self._apply = loops.compiled(self._update_variables, xla=fused and alone)
        self._own_loop = loops.compiled(self._loop_on_replica, xla=whole)
        # Mirrored replicas can meet only at the top level of what they run, not inside a loop.
        inside = self.devices == 1 or not isinstance(strategy, _MIRRORED)
        self._run = tf.function(self._loop_inside if inside else self._loop_around, autograph=False)
        self._read = tf.function(lambda: self._variables.read(), autograph=False)

    @property
    def _variables(self) -> replicated.Replicated:
        assert self._state is not None, "`load` comes first"
        return self._state

    def superbatch_steps(self, most: int) -> int:
        return most

    def superbatches(self, reading: Reading) -> Iterator[Any]:
        build = functools.partial(self._datasets.get, reading)
        return replicated.iterate(self._strategy, build, self._group)

    def load(self, state: Tree) -> None:
        rest, parts = self._step.split(state)
        if self._state is not None:
            self._state.assign(rest)
            self._tables.assign(parts)
            return
        # No sooner, as workers must meet to make variables, and so must be known to agree.
        with self._group.connected():
            self._state = replicated.Replicated(self._strategy, rest)
            self._tables = DynamicTables(
                self._step,
                parts,
                lambda x: RowVariable(replicated.on_each_replica(self._strategy, x)),
            )

    def read(self) -> Tree:
        return self._tables.within(self._read())

    def run(self, pieces: Iterable[Piece]) -> list[float]:
        losses: list[float] = []
        for superbatch, _, first, last in pieces:
            with self._group.connected():
                each = self._run(superbatch, tf.constant(first), tf.constant(last)).numpy()
            losses += each[first:last].tolist()
        return losses

    def on_each(self, function: Callable[[Tree, Batch], Any], batch: Batch) -> dict[str, Any]:
        strategy, function = self._strategy, loops.compiled(function, xla=self._xla)

        def on_replica(batch: Batch) -> Any:
            rest = self._variables.read()
            return function(*self._tables.look_up(rest, self._sample(rest, batch, 0))[:2])

        @tf.function(autograph=False)
        def run(batch: Batch) -> Any:
            return strategy.experimental_local_results(strategy.run(on_replica, (batch,)))

        return dict(zip(strategy.extended.worker_devices, run(batch), strict=True))

    def _loop_inside(self, superbatch: Any, first: tf.Tensor, last: tf.Tensor) -> tf.Tensor:
        losses = self._strategy.run(self._own_loop, (superbatch, first, last))
        return self._strategy.reduce("SUM", losses, axis=None)

    def _loop_on_replica(self, superbatch: Batch, first: tf.Tensor, last: tf.Tensor) -> tf.Tensor:
        take_step = functools.partial(self._take_step, superbatch)
        return loops.loop(take_step, superbatch.weight.shape[0], first, last)

    def _loop_around(self, superbatch: Any, first: tf.Tensor, last: tf.Tensor) -> tf.Tensor:
        def take_step(number: tf.Tensor) -> tf.Tensor:
            losses = self._strategy.run(self._take_step, (superbatch, number))
            return self._strategy.reduce("SUM", losses, axis=None)

        own = self._strategy.experimental_local_results(superbatch)[0]
        return loops.loop(take_step, own.weight.shape[0], first, last)

    def _take_step(self, superbatch: Batch, number: tf.Tensor) -> tf.Tensor:
        rest, replica = self._variables.read(), tf.distribute.get_replica_context()
        rank = replica.replica_id_in_sync_group
        batch = self._sample(rest, loops.batch_at(superbatch, number), rank)
        self._tables.admit(batch, rest["step"] + 1, collectives.all_gather)
        state, batch, ids = self._tables.look_up(rest, batch)
        grads, loss, assigned = self._gradients(state, batch, rank)
        grads, sparse = stored_tables.as_sparse(grads, ids)
        if self.devices > 1:
            grads = grads and replica.all_reduce("SUM", grads)
            sparse = collectives.of_all_replicas(sparse, self._step.settings.gather_precision)
            floats = {name: x for name, x in assigned.items() if x.dtype.is_floating}
            assigned = assigned | (replica.all_reduce("MEAN", floats) if floats else {})
        touched = {name: sparse_rows.touched(x) for name, x in sparse.items()}
        rows = self._apply(self._tables.gather(touched), grads, touched, assigned)
        self._tables.write(touched, rows)
        return loss

    def _update_variables(
        self, rows: Tree, grads: Tree, touched: dict[str, Touched], assigned: Tree
    ) -> Tree:
        rest, rows = self._update(self._variables.read(), rows, grads, touched, assigned)
        self._variables.assign(rest)
        return rows


def check_fit_for_tpu(step: Step, example: Batch) -> None:
    """Refuses a step that uses a type which a TPU lacks. `example` holds one example's specs."""

    def both_halves(state: Tree, batch: Batch) -> Tree:
        grads, _, assigned = step.gradients(state, batch, tf.constant(0))
        for name in grads.keys() & step.plan.tables.keys():
            grads[name] = SparseRows(grads[name], tf.range(grads[name].shape[0]))
        return step.update(state, grads, assigned)

    rows = step.settings.batch_size // step.replicas
    batch = tf.nest.map_structure(lambda x: tf.TensorSpec([rows, *x.shape], x.dtype), example)
    traced = tf.function(both_halves, autograph=False).get_concrete_function(
        step.initialize(), batch
    )
    if unfit := tpu.unfit_type(traced.graph):
        raise InputError(
            f"central.strategy: the model's step uses {unfit}, which a TPU lacks. Change the "
            "model, or use another strategy."
        )
