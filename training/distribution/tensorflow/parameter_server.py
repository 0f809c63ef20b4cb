"""Trains asynchronously: servers hold the state, and each worker takes whole steps on its own.

The chief reads the input and sends each piece of it along with the call that trains on it. So a
worker holds nothing that its loss could lose: `ClusterCoordinator` gives its call to another.
"""

import contextlib
import itertools
import logging
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import tensorflow as tf

from pipeline.in_graph import batches
from pipeline.preprocess import Batch
from pipeline.reader import Reader
from training import trees
from training.distribution import stored_tables
from training.distribution.cluster import read_cluster
from training.distribution.engine import TrialEngine
from training.distribution.feed import Piece, Reading
from training.distribution.tensorflow import loops, superbatches
from training.distribution.tensorflow.dynamic_tables import DynamicTables
from training.distribution.tensorflow.sharded_rows import ShardedRows
from training.optimization.step import Step
from training.tables import sparse_rows
from training.trees import Tree

log = logging.getLogger("fedbeam")

#: Calls a worker between two meetings of all. More would even out speeds, but hold more input.
_CALLS = 4


class ParameterServers:
    """This is the engine of `parameter_server`, in the chief's process."""

    trials: TrialEngine | None = None

    def __init__(
        self, step: Step, reader: Reader, strategy: tf.distribute.Strategy, steps_per_loop: int
    ) -> None:
        self._step, self._strategy, self._steps_per_loop = step, strategy, steps_per_loop
        self._datasets = superbatches.Datasets(reader)
        jobs = read_cluster("central", "parameter_server").jobs
        self.devices = len(jobs["worker"])
        servers = [f"/job:ps/task:{number}/device:CPU:0" for number in range(len(jobs["ps"]))]
        self._shard = lambda value: ShardedRows(value, servers, _reachable)
        self._tables = DynamicTables(step, {}, self._shard)
        self._coordinator = tf.distribute.coordinator.ClusterCoordinator(strategy)
        tf.get_logger().addFilter(_report_lost_workers)
        self._variables: Tree = {}
        self._xla = loops.xla_for(step)[0]
        self._sample = loops.sampler(step, xla=self._xla)
        self._gradients = loops.compiled(step.gradients, xla=self._xla)
        self._update = loops.compiled(lambda *x: stored_tables.update(step, *x), xla=self._xla)
        self._run = tf.function(self._loop, autograph=False)

    def superbatch_steps(self, most: int) -> int:
        return min(most, -(-self._steps_per_loop // (_CALLS * self.devices)))

    def superbatches(self, reading: Reading) -> Iterator[Any]:
        return batches.start(self._datasets.get(reading, tf.distribute.InputContext()))

    def load(self, state: Tree) -> None:
        rest, parts = self._step.split(state)
        with _reachable():
            if self._variables:
                trees.map_leaves(lambda variable, x: variable.assign(x), self._variables, rest)
                self._tables.assign(parts)
                return
            with self._strategy.scope():
                self._variables = trees.map_leaves(lambda x: tf.Variable(x, False), rest)
            self._tables = DynamicTables(self._step, parts, self._shard)

    def read(self) -> Tree:
        with _reachable():  # Copies, which no longer need a server.
            rest = trees.map_leaves(lambda variable: tf.constant(variable.numpy()), self._variables)
        return self._tables.within(rest)

    def run(self, pieces: Iterable[Piece]) -> list[float]:
        losses: list[float] = []
        pieces = iter(pieces)
        while wave := list(itertools.islice(pieces, (_CALLS + 1) * self.devices)):
            with _reachable():
                calls = [self._schedule(piece) for piece in wave]
                self._coordinator.join()
                for piece, call in zip(wave, calls, strict=True):
                    losses += call.fetch()[piece.first : piece.last].tolist()
                self._variables["step"].assign(wave[-1].origin + wave[-1].last)
        return losses

    def on_each(self, function: Callable[[Tree, Batch], Any], batch: Batch) -> dict[str, Any]:
        function, results = loops.compiled(function, xla=self._xla), {}

        @tf.function(autograph=False)
        def run(own: Batch) -> Any:
            rest = self._pull()
            return function(*self._tables.look_up(rest, self._sample(rest, own, 0))[:2])

        for worker in (f"/job:worker/task:{number}" for number in range(self.devices)):
            with _reachable(), tf.device(worker):
                results[worker] = run(batch).numpy()
        return results

    def _schedule(self, piece: Piece) -> tf.distribute.coordinator.RemoteValue:
        bounds = tf.constant([piece.origin, piece.first, piece.last], tf.int64)
        return self._coordinator.schedule(self._run, (piece.superbatch, bounds))

    def _loop(self, superbatch: Batch, bounds: tf.Tensor) -> tf.Tensor:
        def take_step(number: tf.Tensor) -> tf.Tensor:
            # A batch's own number decides its dropout, whenever its turn comes.
            old = self._pull() | {"step": bounds[0] + tf.cast(number, tf.int64)}
            return self._take_step(old, loops.batch_at(superbatch, number))

        return loops.loop(
            take_step, superbatch.weight.shape[0], *tf.unstack(tf.cast(bounds[1:], "int32"))
        )

    def _take_step(self, old: Tree, batch: Batch) -> tf.Tensor:
        batch = self._sample(old, batch, tf.constant(0))
        self._tables.admit(batch, old["step"] + 1, lambda own: own)
        state, batch, ids = self._tables.look_up(old, batch)
        grads, loss, assigned = self._gradients(state, batch, tf.constant(0))
        grads, sparse = stored_tables.as_sparse(grads, ids)
        touched = {name: sparse_rows.touched(x) for name, x in sparse.items()}
        rows = self._tables.gather(touched)
        new, new_rows = self._update(old, rows, grads, touched, assigned)
        self._push(old, new)
        self._tables.push(touched, rows, new_rows)
        return loss

    def _pull(self) -> Tree:
        return trees.map_leaves(lambda variable: variable.read_value(), self._variables)

    def _push(self, old: Tree, new: Tree) -> None:
        """Adds this step's change to trained weights and counts, so that no worker's is lost.

        Of the rest, such as an optimizer's moments, the last writer's value stands: a sum of
        changes that each began from a stale value could make a variance negative.
        """
        task = self._step.task
        # A sum of changes could leave a constraint, or repeat what a layer assigns.
        exact = {*task.constraints, *task.rewritten}
        trained = {f"weights/{name}" for name in task.trainable if name not in exact}
        before, after = trees.flatten(old), trees.flatten(new)
        for path, variable in trees.flatten(self._variables).items():
            if path in trained or variable.dtype.is_integer:
                variable.assign_add(after[path] - before[path], read_value=False)
            else:
                variable.assign(after[path], read_value=False)


@contextlib.contextmanager
def _reachable() -> Iterator[None]:
    try:
        yield
    except (tf.errors.UnavailableError, tf.errors.AbortedError) as error:
        lost = "A parameter server" if "/job:ps" in error.message else "A process of the cluster"
        raise ConnectionError(
            f"{lost} was lost ({type(error).__name__}). Start it and the chief again to go on from "
            "the last checkpoint."
        ) from error


def _report_lost_workers(record: logging.LogRecord) -> bool:
    """Puts one line in place of the pages that the coordinator logs, unless those are asked for."""
    if record.module != "cluster_coordinator" and "cluster_coordinator" not in record.pathname:
        return True
    if str(record.msg).startswith("Worker %s failed") and isinstance(record.args, tuple):
        log.warning(
            "central: %s was lost. Its steps go to the other workers; if none is left, the run "
            "waits for one to be started again.",
            record.args[0],
        )
    return logging.getLogger().isEnabledFor(logging.INFO)
