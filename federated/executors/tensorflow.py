"""This executor takes any program, and runs the clients of a chunk in turn in one compiled call."""

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from keras import ops

from federated.executors import CohortInput, CohortOutput, OwnOutputs
from federated.executors.chunks import (
    CHUNK_BYTES,
    Chunk,
    Chunker,
    Reports,
    Segment,
    add_own_outputs,
)
from federated.executors.threads import Threads
from federated.packing import Packing
from federated.programs import ClientOutput, ClientProgram
from federated.sampling import Participant
from federated.simulation import Simulation
from models import backend
from training import trees
from training.trees import Tree

if TYPE_CHECKING:
    from federated.executors.replicas import Replicas


class Carry(NamedTuple):
    """A thread carries its running sum from chunk to chunk, and a client that spans them."""

    summed: Tree
    state: Any = ()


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
        run = functools.partial(_run_chunk, program, simulation.data.packing, output.own)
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
            math.ceil(usual * 1.25), CHUNK_BYTES // (packing.row_bytes * batches.batch_size)
        )
        segments, values = min(steps, 2 * clients * program.phases), trees.size(program.values_like)
        if own or values:  # Each segment then costs a row of these, used or not.
            segments = min(segments // 2, CHUNK_BYTES // (4 * max(trees.size(own), values)))
        return Chunker(
            packing, batches, max(steps, 1), max(segments, 1), values, program.extras_like
        )


def zeros_of(program: ClientProgram, shared: Tree) -> tuple[Any, ClientOutput]:
    """Returns zeros in the shapes of a client's state and of its output."""

    def without_steps(shared: Tree) -> tuple[Any, ClientOutput]:
        segment = Segment(*[ops.convert_to_tensor(0)] * len(Segment._fields))
        values = ops.zeros((trees.size(program.values_like),))
        context = program.receive(shared, segment.client(program.values_like, values))
        state = program.start(context)
        return state, program.finish(context, state)

    return trees.zeros_like(backend.eval_shape(without_steps, shared))


def _run_chunk(
    program: ClientProgram, packing: Packing, own: Tree, shared: Tree, carry: Carry, chunk: Chunk
) -> tuple[Carry, Tree]:
    def run_segment(number: Any, carry: Carry) -> tuple[Carry, Tree]:
        segment = Segment(*ops.unstack(chunk.segments[number]))
        client = segment.client(program.values_like, chunk.values[number])
        context = program.receive(shared, client)

        def run_phase(state: Any, phase: int) -> Any:
            joined = program.joined_batches(phase)

            def step(place: Any, state: Any) -> Any:
                seed = backend.fold_in(client.seed, segment.done + place - segment.begin)
                if joined == 1:
                    batch = chunk.batch(packing, place)
                else:
                    batch = chunk.joined_batch(packing, place, joined, segment.end)
                return program.step(context, state, batch, seed, phase)

            state = trees.where(segment.done == 0, program.start_pass(state, phase), state)
            return backend.fori_loop(segment.begin, segment.end, step, state, joined)

        def finish() -> tuple[Tree, Tree]:
            output = program.finish(context, state)
            return trees.add(carry.summed, output.summed), output.own

        starts = segment.starts_client == 1
        state = ops.cond(starts, lambda: program.start(context), lambda: carry.state)
        phases = [functools.partial(run_phase, state, phase) for phase in range(program.phases)]
        state = ops.switch(segment.phase, phases) if program.phases > 1 else phases[0]()
        summed, output = ops.cond(
            segment.reports == 1, finish, lambda: (carry.summed, trees.zeros_like(own))
        )
        return Carry(summed, state), output

    return backend.scan(run_segment, carry, chunk.used, own, chunk.segments.shape[0])
