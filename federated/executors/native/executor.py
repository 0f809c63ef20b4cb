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
from federated.algorithms.scaffold import Scaffold
from federated.divergence import exploded
from federated.executors import ClientInput, CohortInput, CohortOutput, OwnOutputs
from federated.executors.chunks import CHUNK_BYTES, Reports, Segment
from federated.executors.native.corrections import Correction, has_term
from federated.executors.native.descent import EXAMPLES, FIRST_LOSS, LOSS, NORM, SCORES, WEIGHT
from federated.executors.native.network import Network
from federated.executors.native.trainer import NativeClient, NativeTrainer, TrainedClients
from federated.executors.tensorflow import Carry, ChunkLoop, zeros_of
from federated.programs.training import Counts, TrainingProgram, TrainingState
from federated.sampling import Participant
from federated.simulation import Simulation
from models import backend
from training import trees
from training.trees import Tree

#: A client that has trained, its values, and its offsets, which SCAFFOLD has made its next c_i.
_Seen = tuple[Participant, Any, Any]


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
        packing, batches = simulation.data.packing, simulation.batches
        self._trainer = NativeTrainer(network, task, packing, batches, has_term(program.algorithm))
        self._mirror = faults.mirror(program.faults, task)
        self._is_scaffold = isinstance(program.algorithm, Scaffold)

    def _correction(self, shared: Tree, round: int) -> Correction:
        return Correction(self._program.algorithm, self._trainer, shared, round)

    def _train(
        self, correction: Correction, inputs: Iterable[ClientInput], count: int, mean: Mean | None
    ) -> tuple[TrainedClients, list[_Seen]]:
        """Trains up to `count` clients, and sums their updates if they are for a `mean`."""
        seen: list[_Seen] = []
        by_examples = mean is not None and mean.weighting == "examples"

        def clients() -> Iterator[NativeClient]:
            for participant, (only,), values, _ in inputs:
                mirror = self._mirror if participant.faulty and self._mirror is not None else -1
                weight = participant.client.examples if by_examples else 1
                offsets = correction.offsets(values)
                seen.append((participant, values, offsets))  # Its examples need not stay in memory.
                yield participant, only.windows, mirror, weight, offsets

        summed = mean is not None
        return self._trainer.train(correction.broadcast, clients(), count, summed=summed), seen


class _Averaging(_NativeRun):
    """Native code also sums a plain mean, while each update is still in the cache."""

    def __call__(self, shared: Tree, cohort: CohortInput) -> CohortOutput:
        correction, mean = self._correction(shared, cohort.round), self._program.chain.combiner
        assert isinstance(mean, Mean)
        own: OwnOutputs = {}

        def run_share(share: Sequence[Participant]) -> tuple[np.ndarray, Tree, list[int]]:
            trained, seen = self._train(correction, cohort.load(share), len(share), mean)
            total = {"delta": trained.total}
            if self._is_scaffold:
                total["control"] = self._remember(seen, trained.scores[:, WEIGHT], own)
            return trained.scores, total, [each.client.examples for each in share]

        shares = self._threads.map(run_share, cohort.participants)
        scores, (total, *others), sizes = zip(*shares, strict=True)
        for other, key in itertools.product(others, total):
            total[key] += other[key]
        total["delta"] = self._trainer.unpadded(total["delta"])
        if self._is_scaffold:
            total["control"] = self._trainer.unraveled(total["control"])
        every = np.concatenate(scores)
        is_kept = every[:, WEIGHT] > 0
        is_healthy = is_kept & ~exploded(every[:, LOSS], every[:, EXAMPLES], every[:, FIRST_LOSS])
        kept, healthy = every[is_kept], np.concatenate(sizes)[is_healthy]
        counts = Counts(
            len(kept), np.count_nonzero(kept[:, NORM] == 0), len(healthy), healthy.sum()
        )
        summed = {
            "total": total,
            "weight": np.float32(kept[:, WEIGHT].sum()),
            "counts": np.array(counts, np.float64),
            "examples": kept[:, EXAMPLES].sum(),
            "loss": kept[:, LOSS].sum(),
            "tallies": {},
            PLAIN: {},
        }
        return CohortOutput([summed], own)

    def _remember(self, seen: list[_Seen], weights: np.ndarray, own: OwnOutputs) -> np.ndarray:
        """Puts each client's next c_i in `own`, and returns the weighted sum of their changes."""
        total = np.zeros(trees.size(self._program.memory), np.float32)
        change = np.empty_like(total)
        for weight in weights[::-1].astype(np.float32):
            participant, old, offsets = seen.pop()  # The new memories take the place of these.
            new = self._trainer.raveled(offsets)
            own[participant.client.id] = [{"memory": new, "kept": weight > 0}]
            if weight:
                total += np.multiply(np.subtract(new, old, out=change), weight, out=change)
        return total


class _TrainedChunk(NamedTuple):
    """Holds arrays by client, of which so many are `used`."""

    weights: Any
    gradients: Any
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
        self._gradient_count = size if self._is_scaffold else 0
        each = size + self._gradient_count + self._value_count
        usual = math.ceil(simulation.cohort_size / simulation.threads.count)
        self._size = max(1, min(usual, CHUNK_BYTES // (4 * each)))
        like = self._chunk(np.empty((self._size, size), np.float32), np.empty((self._size, SCORES)))
        self._start = Carry(summed)
        self._run = backend.compile(self._finish, shared, self._start, like, xla=simulation.xla)

    def __call__(self, shared: Tree, cohort: CohortInput) -> CohortOutput:
        correction = self._correction(shared, cohort.round)

        def chunks(_: CohortInput, share: Sequence[Participant]) -> Iterator[tuple[Any, Reports]]:
            inputs = iter(cohort.load(share))
            for _first in range(0, len(share), self._size):
                yield self._trained_chunk(correction, itertools.islice(inputs, self._size))

        return ChunkLoop(self._run, self._start, chunks).on_threads(self._threads, shared, cohort)

    def _trained_chunk(
        self, correction: Correction, inputs: Iterable[ClientInput]
    ) -> tuple[Any, Reports]:
        trained, seen = self._train(correction, inputs, self._size, None)
        chunk = self._chunk(trained.weights, trained.scores)
        seeds = trained.seeds.view(np.int32).reshape(self._size, 2).tolist()
        for number, ((client, steps, staleness, faulty), values, offsets) in enumerate(seen):
            info = client.examples, staleness, faulty, *seeds[number]
            chunk.segments[number] = Segment(0, steps, 0, 0, True, True, *info)
            if self._value_count:
                chunk.values[number] = values
            if self._is_scaffold:
                chunk.gradients[number] = self._trainer.raveled(offsets)
        reports = {number: each.client.id for number, (each, _, _) in enumerate(seen)}
        return chunk._replace(used=np.int32(len(seen))), reports

    def _chunk(self, weights: np.ndarray, scores: np.ndarray) -> _TrainedChunk:
        segments = np.zeros((self._size, len(Segment._fields)), np.int32)
        values = np.empty((self._size, self._value_count), np.float32)
        gradients = np.empty((self._size, self._gradient_count), np.float32)
        return _TrainedChunk(weights, gradients, scores, segments, values, np.int32(0))

    def _finish(self, shared: Tree, carry: Carry, chunk: _TrainedChunk) -> tuple[Carry, Tree]:
        program = self._program

        def finish(number: Any, carry: Carry) -> tuple[Carry, Tree]:
            segment, scores = Segment(*ops.unstack(chunk.segments[number])), chunk.scores[number]
            client = segment.client(program.values_like, chunk.values[number])
            like = shared["server"]["weights"]
            local = {"weights": trees.unravel(like, chunk.weights[number])}
            if self._is_scaffold:  # A mean is the total of one step.
                local |= {"total": trees.unravel(like, chunk.gradients[number]), "steps": 1.0}
            state = TrainingState(
                local=local,
                loss=scores[LOSS],
                examples=scores[EXAMPLES],
                first_loss=scores[FIRST_LOSS],
            )
            output = program.finish(program.receive(shared, client), state)
            return Carry(trees.add(carry.summed, output.summed)), output.own

        return backend.scan(finish, carry, chunk.used, self._own, self._size)
