"""Runs a cohort's chunks on the replicas of a `tf.distribute` strategy.

Every process deals the cohort in the same way and keeps its own replicas' shares. Those replicas
take a chunk each in lockstep and carry running sums. Processes meet only once all that is done, to
add the sums up and to swap what cannot be summed.
"""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

from federated.engines.chunks import Chunk
from federated.engines.lanes import Own, Program, deal, own_results
from federated.engines.tracing import compile_once, specs_of
from federated.sampling import Visit
from pipeline.errors import InputError
from training.distribution import tpu
from training.distribution.process_group import ProcessGroup, pack, unpack
from training.trees import Tree


class Replicas:
    """`count` replicas in all, of which this process runs `local`."""

    def __init__(
        self, strategy: tf.distribute.Strategy, group: ProcessGroup, *, on_tpu: bool
    ) -> None:
        self.strategy, self.group, self.on_tpu = strategy, group, on_tpu
        self.count: int = strategy.num_replicas_in_sync
        self.local = self.count // group.size
        #: Numbers the exchanges, so that processes in different ones of a round notice.
        self.exchanges = itertools.count(1)

    def shares(self, visits: Sequence[Visit]) -> list[list[Visit]]:
        """The visits of each of this process's replicas."""
        return deal(visits, self.count)[self.group.rank :: self.group.size]


class Lockstep:
    """Compiles a lane's `work` for the replicas, and runs it as `Lanes` would.

    Args:
        idle: A chunk with nothing `used`, for a replica that has finished its share.
    """

    def __init__(
        self, replicas: Replicas, work: Callable[..., Any], state: Tree, blank: Tree, idle: Chunk
    ) -> None:
        self._replicas, self._work, self._idle = replicas, work, idle
        self._number = next(replicas.exchanges)
        if replicas.on_tpu:
            _check_fit_for_tpu(work, state, blank, idle)
        carries = [blank] * replicas.local
        self._step = compile_once(self._each, state, carries, [idle] * replicas.local, xla=False)
        self._add_up = compile_once(self._reduce, [blank["sums"]] * replicas.local, xla=False)

    def run(self, program: Program, state: Tree, visits: Sequence[Visit]) -> tuple[list[Tree], Own]:
        """The whole cohort's sums and own results, in every process."""
        replicas, group = self._replicas, self._replicas.group
        carries, own = [program.blank] * replicas.local, Own()
        with group.together(f"exchange {self._number} of round {int(state['round'])}"):
            streams = map(program.chunks, replicas.shares(visits))
            for turn in itertools.zip_longest(*streams, fillvalue=(self._idle, {})):
                carries, rows = self._step(state, carries, [chunk for chunk, _ in turn])
                for found, (_, ends) in zip(rows, turn, strict=True):
                    own |= own_results(found, ends)
        with group.connected():
            sums = self._add_up([carry["sums"] for carry in carries])
        return [sums], self._swap(own) if group.size > 1 else own

    def _each(self, state: Tree, carries: list[Tree], chunks: list[Chunk]) -> tuple[Any, Any]:
        strategy = self._replicas.strategy
        found = strategy.run(self._work, (state, self._spread(carries), self._spread(chunks)))
        following, rows = zip(*strategy.experimental_local_results(found), strict=True)
        return list(following), list(rows)

    def _reduce(self, sums: list[Tree]) -> Tree:
        strategy = self._replicas.strategy
        return tf.nest.map_structure(lambda x: strategy.reduce("SUM", x, None), self._spread(sums))

    def _spread(self, values: list[Any]) -> Any:
        """One value for each local replica, as the strategy wants them."""
        devices = self._replicas.strategy.extended.worker_devices

        def place(context: tf.distribute.experimental.ValueContext) -> Any:
            number = context.replica_id_in_sync_group % len(values)
            if self._replicas.on_tpu:  # Its strategy moves the inputs itself.
                return values[number]
            with tf.device(devices[number]):
                return tf.nest.map_structure(tf.identity, values[number])

        return self._replicas.strategy.experimental_distribute_values_from_function(place)

    def _swap(self, own: Own) -> Own:
        flat = {f"{key}/{id}": array for id, row in own.items() for key, array in row.items()}
        everyone: Own = {}
        for content in self._replicas.group.gather("the clients' own results", pack(flat)):
            for name, array in unpack(content).items():
                key, _, id = name.partition("/")
                everyone.setdefault(id, {})[key] = array
        return everyone


def _check_fit_for_tpu(work: Callable[..., Any], *like: Any) -> None:
    traced = tf.function(work, autograph=False).get_concrete_function(*specs_of(like))
    if unfit := tpu.unfit_type(traced.graph):
        raise InputError(
            f"federated.strategy: the clients' work uses {unfit}, which a TPU lacks. secure_sum "
            "does, and so may a model, algorithm or aggregator of your own. Change that, or use "
            "another strategy."
        )
