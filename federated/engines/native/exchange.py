"""An exchange in which native code trains the clients."""

import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from federated import faults
from federated.aggregators.mean import Mean
from federated.algorithms.fedavg import PLAIN
from federated.divergence import exploded
from federated.engines.chunks import Ends, Segment
from federated.engines.client_work import ClientWork, Counts, rows_for
from federated.engines.exchange import CHUNK_BYTES, Simulation
from federated.engines.lanes import Own, Program
from federated.engines.native.descent import EXAMPLES, FIRST_LOSS, LOSS, NORM, SCORES, WEIGHT
from federated.engines.native.learner import Broadcast, Learner, Lesson
from federated.engines.native.network import Network
from federated.engines.tracing import compile_once, specs_of
from federated.memories import Memories
from federated.sampling import Visit
from training import trees
from training.trees import Tree


def exchange_for(
    network: Network, work: ClientWork, simulation: Simulation, state: Tree
) -> "NativeExchange":
    """It stands in for an `Exchange` of FedAvg with plain SGD."""
    is_scaled = work.faults and work.faults.type == "scaled_updates"
    is_mean = type(work.chain.combiner) is Mean and not (work.chain.stages or is_scaled)
    return (_Averaging if is_mean else _HandingOn)(network, work, simulation, state)


class NativeExchange:
    def __init__(
        self, network: Network, work: ClientWork, simulation: Simulation, state: Tree
    ) -> None:
        self._work, self._simulation, task = work, simulation, work.algorithm.task
        self._learner = Learner(network, task, simulation.data.packing, simulation.batches)
        self._mirror = faults.mirror(work.faults, task)

    def run_whole(
        self, state: Tree, round: int, visits: Sequence[Visit], memories: Memories | None
    ) -> tuple[list[Tree], Own]:
        raise NotImplementedError

    def _broadcast(self, state: Tree, round: int) -> Broadcast:
        rate = float(self._work.algorithm.client_optimizer.rate({}, round))
        return Broadcast(round, self._learner.padded(state["weights"]), rate)

    def _lessons(self, visits: Sequence[Visit], by_examples: bool = False) -> Iterator[Lesson]:
        all_windows = self._simulation.data.windows([visit.client for visit in visits])
        for visit, windows in zip(visits, all_windows, strict=True):
            mirror = self._mirror if visit.faulty and self._mirror is not None else -1
            yield visit, windows, mirror, visit.client.examples if by_examples else 1


class _Averaging(NativeExchange):
    """For a plain mean, whose sums native code takes while each update is still in the cache."""

    def run_whole(
        self, state: Tree, round: int, visits: Sequence[Visit], memories: Memories | None
    ) -> tuple[list[Tree], Own]:
        broadcast, mean = self._broadcast(state, round), self._work.chain.combiner
        assert isinstance(mean, Mean)

        def run_lane(some: Sequence[Visit]) -> tuple[np.ndarray, np.ndarray, list[int]]:
            lessons = self._lessons(some, by_examples=mean.weighting == "examples")
            learnt = self._learner.train(broadcast, lessons, len(some), summed=True)
            return learnt.scores, learnt.total, [visit.client.examples for visit in some]

        found = self._simulation.lanes.each(run_lane, visits)
        scores, (total, *others), sizes = zip(*found, strict=True)
        for other in others:
            total += other
        every = np.concatenate(scores)
        is_kept = every[:, WEIGHT] > 0
        is_sound = is_kept & ~exploded(every[:, LOSS], every[:, EXAMPLES], every[:, FIRST_LOSS])
        kept, sound = every[is_kept], np.concatenate(sizes)[is_sound]
        counts = Counts(len(kept), np.count_nonzero(kept[:, NORM] == 0), len(sound), sound.sum())
        sums = {
            "total": {"delta": self._learner.unpadded(total)},
            "weight": np.float32(kept[:, WEIGHT].sum()),
            "counts": np.array(counts, np.float64),
            "examples": kept[:, EXAMPLES].sum(),
            "loss": kept[:, LOSS].sum(),
            "tallies": {},
            PLAIN: {},
        }
        return [sums], {}


class _Trained(NamedTuple):
    """Arrays by client, of which so many are `used`."""

    weights: Any
    scores: Any
    segments: Any
    memories: Any
    used: Any


class _HandingOn(NativeExchange):
    """For any other chain, to which TensorFlow passes each update as it does its own."""

    def __init__(
        self, network: Network, work: ClientWork, simulation: Simulation, state: Tree
    ) -> None:
        super().__init__(network, work, simulation, state)
        blank, own = work.blank(state)
        self._blank, self._memory_size = {"sums": blank["sums"]}, trees.size(work.memory)
        size = trees.size(state["weights"])
        usual = math.ceil(simulation.cohort_size / simulation.lanes.count)
        self._room = room = max(1, min(usual, CHUNK_BYTES // (4 * (size + self._memory_size))))
        like = (
            self._blank,
            specs_of(self._trained(np.empty((room, size), np.float32), np.empty((room, SCORES)))),
        )
        self._add = compile_once(
            functools.partial(self._added, own), state, *like, xla=simulation.xla
        )

    def run_whole(
        self, state: Tree, round: int, visits: Sequence[Visit], memories: Memories | None
    ) -> tuple[list[Tree], Own]:
        broadcast, room = self._broadcast(state, round), self._room

        def chunks(some: Sequence[Visit]) -> Iterator[tuple[Any, Ends]]:
            lessons = self._lessons(some)
            for first in range(0, len(some), room):
                ends = dict(enumerate(some[first : first + room]))
                share = itertools.islice(lessons, len(ends))
                learnt = self._learner.train(broadcast, share, room, summed=False)
                trained = self._trained(learnt.weights, learnt.scores)
                seeds = learnt.seeds.view(np.int32).reshape(room, 2).tolist()
                for number, (client, steps, staleness, faulty) in ends.items():
                    facts = client.examples, staleness, faulty, *seeds[number]
                    trained.segments[number] = Segment(0, steps, 0, 0, True, True, *facts)
                    if memories:
                        trained.memories[number] = memories[client.id]
                yield trained._replace(used=np.int32(len(ends))), ends

        return self._simulation.lanes.run(Program(self._add, self._blank, chunks), state, visits)

    def _trained(self, weights: np.ndarray, scores: np.ndarray) -> _Trained:
        segments = np.zeros((self._room, len(Segment._fields)), np.int32)
        memories = np.empty((self._room, self._memory_size), np.float32)
        return _Trained(weights, scores, segments, memories, np.int32(0))

    def _added(self, own: Tree, state: Tree, carry: Tree, trained: _Trained) -> tuple[Tree, Tree]:
        """As `ClientWork.run`, for clients whose training is done."""
        work, broadcast = self._work, self._work.algorithm.broadcast(state)

        def add(number: tf.Tensor, sums: Tree, rows: Tree) -> tuple[Any, ...]:
            segment = Segment(*tf.unstack(trained.segments[number]))
            memory = trees.unravel(work.memory, trained.memories[number])
            message = work.algorithm.receive(broadcast, memory["algorithm"], segment.staleness)
            local = {"weights": trees.unravel(state["weights"], trained.weights[number])}
            scores = trained.scores[number]
            client = {"local": local, "loss": scores[LOSS], "examples": scores[EXAMPLES]}
            client["first_loss"] = scores[FIRST_LOSS]
            added, found = work.end(state, message, memory, client, segment)
            rows = {key: each.write(number, found[key]) for key, each in rows.items()}
            return number + 1, trees.add(sums, added), rows

        start = tf.constant(0), carry["sums"], rows_for(own, self._room)
        _, sums, rows = tf.while_loop(lambda number, *_: number < trained.used, add, start)
        return {"sums": sums}, {key: each.stack() for key, each in rows.items()}
