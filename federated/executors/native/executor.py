"""This module runs a training program whose steps native code takes."""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from keras import ops

from federated import faults
from federated.aggregators.mean import Mean
from federated.algorithms.base import PLAIN
from federated.divergence import exploded
from federated.executors import ClientInput, CohortInput, CohortOutput
from federated.executors.chunks import CHUNK_BYTES, Reports, Segment
from federated.executors.native.descent import EXAMPLES, FIRST_LOSS, LOSS, NORM, SCORES, WEIGHT
from federated.executors.native.network import Network
from federated.executors.native.trainer import Broadcast, NativeClient, NativeTrainer
from federated.executors.tensorflow import Carry, ChunkLoop, zeros_of
from federated.programs.training import Counts, TrainingProgram, TrainingState
from federated.sampling import Participant
from federated.simulation import Simulation
from models import backend
from training import trees
from training.trees import Tree


def compile(
    network: Network, program: TrainingProgram, simulation: Simulation, shared: Tree
) -> Callable[[Tree, CohortInput], CohortOutput]:
    is_scaled = program.faults and program.faults.type == "scaled_updates"
    if type(program.chain.combiner) is Mean and not (program.chain.stages or is_scaled):
        return _Averaging(network, program, simulation)
    return _Finishing(network, program, simulation, shared)


class _NativeRun:
    def __init__(self, network: Network, program: TrainingProgram, simulation: Simulation) -> None:
        self._program, self._threads, task = program, simulation.threads, program.algorithm.task
        self._trainer = NativeTrainer(network, task, simulation.data.packing, simulation.batches)
        self._mirror = faults.mirror(program.faults, task)

    def _broadcast(self, shared: Tree, round: int) -> Broadcast:
        factor = self._program.algorithm.client_optimizer.schedule.factor(round)
        rate = float(shared["rates"]["client"]) * float(factor)
        return Broadcast(round, self._trainer.padded(shared["server"]["weights"]), rate)

    def _clients(
        self, inputs: Iterable[ClientInput], by_examples: bool = False
    ) -> Iterator[NativeClient]:
        for participant, (only,), _, _ in inputs:
            mirror = self._mirror if participant.faulty and self._mirror is not None else -1
            weight = participant.client.examples if by_examples else 1
            yield participant, only.windows, mirror, weight


class _Averaging(_NativeRun):
    """Native code also sums a plain mean, while each update is still in the cache."""

    def __call__(self, shared: Tree, cohort: CohortInput) -> CohortOutput:
        broadcast, mean = self._broadcast(shared, cohort.round), self._program.chain.combiner
        assert isinstance(mean, Mean)

        def run_share(share: Sequence[Participant]) -> tuple[np.ndarray, np.ndarray, list[int]]:
            clients = self._clients(cohort.load(share), by_examples=mean.weighting == "examples")
            trained = self._trainer.train(broadcast, clients, len(share), summed=True)
            return trained.scores, trained.total, [each.client.examples for each in share]

        shares = self._threads.map(run_share, cohort.participants)
        scores, (total, *others), sizes = zip(*shares, strict=True)
        for other in others:
            total += other
        every = np.concatenate(scores)
        is_kept = every[:, WEIGHT] > 0
        is_healthy = is_kept & ~exploded(every[:, LOSS], every[:, EXAMPLES], every[:, FIRST_LOSS])
        kept, healthy = every[is_kept], np.concatenate(sizes)[is_healthy]
        counts = Counts(
            len(kept), np.count_nonzero(kept[:, NORM] == 0), len(healthy), healthy.sum()
        )
        summed = {
            "total": {"delta": self._trainer.unpadded(total)},
            "weight": np.float32(kept[:, WEIGHT].sum()),
            "counts": np.array(counts, np.float64),
            "examples": kept[:, EXAMPLES].sum(),
            "loss": kept[:, LOSS].sum(),
            "tallies": {},
            PLAIN: {},
        }
        return CohortOutput([summed], {})


class _TrainedChunk(NamedTuple):
    """Holds arrays by client, of which so many are `used`."""

    weights: Any
    scores: Any
    segments: Any
    values: Any
    used: Any


class _Finishing(_NativeRun):
    """For any other chain, the program's own `finish` takes each client from its last weights."""

    def __init__(
        self, network: Network, program: TrainingProgram, simulation: Simulation, shared: Tree
    ) -> None:
        super().__init__(network, program, simulation)
        summed, self._own = zeros_of(program, shared)[1]
        size = trees.size(shared["server"]["weights"])
        self._value_count = trees.size(program.values_like)
        usual = math.ceil(simulation.cohort_size / simulation.threads.count)
        self._size = max(1, min(usual, CHUNK_BYTES // (4 * (size + self._value_count))))
        like = self._chunk(np.empty((self._size, size), np.float32), np.empty((self._size, SCORES)))
        self._start = Carry(summed)
        self._run = backend.compile(self._finish, shared, self._start, like, xla=simulation.xla)

    def __call__(self, shared: Tree, cohort: CohortInput) -> CohortOutput:
        broadcast = self._broadcast(shared, cohort.round)

        def chunks(_: CohortInput, share: Sequence[Participant]) -> Iterator[tuple[Any, Reports]]:
            inputs = iter(cohort.load(share))
            for _first in range(0, len(share), self._size):
                yield self._train(broadcast, itertools.islice(inputs, self._size))

        return ChunkLoop(self._run, self._start, chunks).on_threads(self._threads, shared, cohort)

    def _train(self, broadcast: Broadcast, inputs: Iterable[ClientInput]) -> tuple[Any, Reports]:
        seen: list[ClientInput] = []

        def noted(each: ClientInput) -> ClientInput:
            seen.append(each._replace(passes=()))  # Its examples need not stay in memory.
            return each

        clients = self._clients(map(noted, inputs))
        trained = self._trainer.train(broadcast, clients, self._size, summed=False)
        chunk = self._chunk(trained.weights, trained.scores)
        seeds = trained.seeds.view(np.int32).reshape(self._size, 2).tolist()
        for number, ((client, steps, staleness, faulty), _, values, _) in enumerate(seen):
            info = client.examples, staleness, faulty, *seeds[number]
            chunk.segments[number] = Segment(0, steps, 0, 0, True, True, *info)
            if self._value_count:
                chunk.values[number] = values
        reports = {number: each.participant.client.id for number, each in enumerate(seen)}
        return chunk._replace(used=np.int32(len(seen))), reports

    def _chunk(self, weights: np.ndarray, scores: np.ndarray) -> _TrainedChunk:
        segments = np.zeros((self._size, len(Segment._fields)), np.int32)
        values = np.empty((self._size, self._value_count), np.float32)
        return _TrainedChunk(weights, scores, segments, values, np.int32(0))

    def _finish(self, shared: Tree, carry: Carry, chunk: _TrainedChunk) -> tuple[Carry, Tree]:
        program = self._program

        def finish(number: Any, carry: Carry) -> tuple[Carry, Tree]:
            segment, scores = Segment(*ops.unstack(chunk.segments[number])), chunk.scores[number]
            client = segment.client(program.values_like, chunk.values[number])
            weights = trees.unravel(shared["server"]["weights"], chunk.weights[number])
            state = TrainingState(
                local={"weights": weights},
                loss=scores[LOSS],
                examples=scores[EXAMPLES],
                first_loss=scores[FIRST_LOSS],
            )
            output = program.finish(program.receive(shared, client), state)
            return Carry(trees.add(carry.summed, output.summed)), output.own

        return backend.scan(finish, carry, chunk.used, self._own, self._size)
