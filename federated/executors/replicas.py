"""This module runs a cohort's chunks on the replicas of a `tf.distribute` strategy.

Every process deals the cohort in the same way and keeps its own replicas' shares. Those replicas
take a chunk each in lockstep and carry running sums. Processes meet only once all that is done, to
add the sums up and to swap what cannot be summed.
"""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

from federated.executors import CohortInput, CohortOutput, OwnOutputs, sharing
from federated.executors.chunks import Chunk, add_own_outputs
from federated.executors.segments import Carry
from federated.executors.tensorflow import ChunkLoop
from federated.executors.threads import deal
from federated.sampling import Participant
from models import backend
from pipeline.errors import InputError
from training import trees
from training.distribution.process_group import ProcessGroup
from training.distribution.tensorflow import tpu
from training.trees import Tree


class Replicas:
    """Runs this process's share of the `count` replicas."""

    def __init__(
        self, strategy: tf.distribute.Strategy, group: ProcessGroup, *, on_tpu: bool
    ) -> None:
        self._strategy, self.group, self.on_tpu = strategy, group, on_tpu
        self.count: int = strategy.num_replicas_in_sync
        # Programs are numbered, so that processes in different ones of a round notice.
        self._numbers = itertools.count(1)

    def shares(self, participants: Sequence[Participant]) -> list[list[Participant]]:
        """Returns the participants of each of this process's replicas."""
        return deal(participants, self.count)[self.group.rank :: self.group.size]

    def compile(
        self, loop: ChunkLoop, shared: Tree, idle: Chunk
    ) -> Callable[[Tree, CohortInput], CohortOutput]:
        """Returns a function that gives the whole cohort's output, in every process.

        Args:
            idle: A chunk with nothing `used`, for a replica that has finished its share.
        """
        strategy, group, number = self._strategy, self.group, next(self._numbers)
        starts = [loop.start] * (self.count // group.size)
        if self.on_tpu:
            _check_fit_for_tpu(loop.run, shared, loop.start, idle)

        def on_each(shared: Tree, carries: list[Carry], chunks: list[Chunk]) -> tuple[Any, Any]:
            results = strategy.run(loop.run, (shared, self._spread(carries), self._spread(chunks)))
            following, outputs = zip(*strategy.experimental_local_results(results), strict=True)
            return list(following), list(outputs)

        def reduce(sums: list[Tree]) -> Tree:
            return tf.nest.map_structure(
                lambda x: strategy.reduce("SUM", x, None), self._spread(sums)
            )

        step = backend.compile(on_each, shared, starts, [idle] * len(starts), xla=False)
        add_up = backend.compile(reduce, [carry.summed for carry in starts], xla=False)

        def run(shared: Tree, cohort: CohortInput) -> CohortOutput:
            carries, own = starts, OwnOutputs()
            with group.together(f"exchange {number} of round {cohort.round}"):
                streams = (loop.chunks(cohort, each) for each in self.shares(cohort.participants))
                for turn in itertools.zip_longest(*streams, fillvalue=(idle, {})):
                    carries, outputs = step(shared, carries, [chunk for chunk, _ in turn])
                    for by_segment, (_, reports) in zip(outputs, turn, strict=True):
                        add_own_outputs(own, by_segment, reports)
            with group.connected():
                summed = add_up([carry.summed for carry in carries])
            return CohortOutput([summed], sharing.swapped(own, group))

        return run

    def _spread(self, values: list[Any]) -> Any:
        """Gives one value to each local replica, as the strategy wants them."""
        devices = self._strategy.extended.worker_devices

        def place(context: tf.distribute.experimental.ValueContext) -> Any:
            number = context.replica_id_in_sync_group % len(values)
            if self.on_tpu:  # Its strategy moves the inputs itself.
                return values[number]
            with tf.device(devices[number]):
                return trees.map_leaves(tf.identity, values[number])

        return self._strategy.experimental_distribute_values_from_function(place)


def _check_fit_for_tpu(run: Callable[..., Any], *like: Any) -> None:
    if unfit := tpu.unfit_type(
        backend.jit(run).get_concrete_function(*trees.as_tensors(like)).graph
    ):
        raise InputError(
            f"federated.strategy: the clients' work uses {unfit}, which a TPU lacks. secure_sum "
            "does, and so may a model, algorithm or aggregator of your own. Change that, or use "
            "another strategy."
        )
