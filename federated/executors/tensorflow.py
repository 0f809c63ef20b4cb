"""This executor takes any program, and runs the clients of a chunk in turn in one compiled call."""

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from keras import ops

from federated.executors import CohortInput, CohortOutput, OwnOutputs, chunks
from federated.executors.chunks import (
    Chunk,
    Chunker,
    Reports,
    Segment,
    add_own_outputs,
)
from federated.executors.segments import Carry, SegmentRunner, zeros_of
from federated.executors.threads import Threads
from federated.programs import ClientProgram
from federated.sampling import Participant
from federated.simulation import Simulation
from models import backend
from training import trees
from training.trees import Tree

if TYPE_CHECKING:
    from federated.executors.replicas import Replicas


class ChunkLoop(NamedTuple):
    """`run(shared, carry, chunk)` returns the next carry and the own outputs by segment.

    Attributes:
        start: The carry before a first chunk.
        chunks: Gives those of a share of a cohort.
    """

    run: Callable[[Tree, Carry, Any], tuple[Carry, Tree]]
    start: Carry
    chunks: Callable[[CohortInput, Sequence[Participant]], Iterator[tuple[Any, Reports]]]

    def on_threads(self, threads: Threads, shared: Tree, cohort: CohortInput) -> CohortOutput:
        own: OwnOutputs = {}

        def run_share(share: Sequence[Participant]) -> Tree:
            carry = self.start
            for chunk, reports in self.chunks(cohort, share):
                carry, by_segment = self.run(shared, carry, chunk)
                add_own_outputs(own, by_segment, reports)
            return carry.summed

        return CohortOutput(threads.map(run_share, cohort.participants), own)


class TensorFlowExecutor:
    """Runs chunks on `replicas` if there are any, and else on the simulation's threads."""

    def __init__(self, simulation: Simulation, replicas: "Replicas | None" = None) -> None:
        self._simulation, self._replicas = simulation, replicas

    def takes(self, program: ClientProgram) -> bool:
        return True

    def compile(
        self, program: ClientProgram, shared: Tree
    ) -> Callable[[Tree, CohortInput], CohortOutput]:
        simulation, (state, output) = self._simulation, zeros_of(program, shared)
        chunker, start = self._chunker(program, output.own), Carry(output.summed, state)
        run = functools.partial(
            _run_chunk, SegmentRunner(program, simulation.data.packing, output.own)
        )
        loop = ChunkLoop(
            backend.compile(run, shared, start, chunker.empty(), xla=simulation.xla),
            start,
            lambda cohort, share: chunker.chunks(cohort.round, cohort.load(share)),
        )
        if self._replicas:
            return self._replicas.compile(loop, shared, idle=chunker.empty())
        return functools.partial(loop.on_threads, simulation.threads)

    def _chunker(self, program: ClientProgram, own: Tree) -> Chunker:
        """One chunk should hold a usual share of a cohort, and little more."""
        simulation = self._simulation
        packing, batches = simulation.data.packing, simulation.batches
        clients = math.ceil(simulation.cohort_size / (self._replicas or simulation.threads).count)
        per_epoch = math.ceil(simulation.mean_examples / batches.batch_size)
        usual = clients * per_epoch * (program.epochs - 1 + batches.epochs)
        steps = min(
            math.ceil(usual * 1.25), chunks.CHUNK_BYTES // (packing.row_bytes * batches.batch_size)
        )
        segments, values = min(steps, 2 * clients * program.phases), trees.size(program.values_like)
        if own or values:  # Each segment then costs a row of these, used or not.
            segments = min(segments // 2, chunks.CHUNK_BYTES // (4 * max(trees.size(own), values)))
        return Chunker(
            packing, batches, max(steps, 1), max(segments, 1), values, program.extras_like
        )


def _run_chunk(
    runner: SegmentRunner, shared: Tree, carry: Carry, chunk: Chunk
) -> tuple[Carry, Tree]:
    def run_segment(number: Any, carry: Carry) -> tuple[Carry, Tree]:
        segment = Segment(*ops.unstack(chunk.segments[number]))
        return runner(shared, chunk, segment, chunk.values[number], carry)

    return backend.scan(run_segment, carry, chunk.used, runner.own, chunk.segments.shape[0])
