"""Runs a client program on one segment of a chunk: the loop that both back ends compile."""

import functools
from typing import Any, NamedTuple

from keras import ops

from federated.executors.chunks import Chunk, Segment
from federated.packing import Packing
from federated.programs import ClientInfo, ClientOutput, ClientProgram
from federated.simulation import Simulation
from models import backend
from training import trees
from training.trees import Tree


class Carry(NamedTuple):
    """An executor carries its running sum from chunk to chunk, and a client that spans them."""

    summed: Tree
    state: Any = ()


class Company:
    """Stands for the clients that take their steps together. Here a client is alone."""

    def most(self, value: Any) -> Any:
        """Returns the greatest of the clients' values."""
        return value

    def stepped(self, has_batch: Any, new: Any, old: Any) -> Any:
        """Returns a client's state after a step that only others may have had a batch for."""
        return new

    def total(self, reports: Any, summed: Tree) -> Tree:
        """Adds up the outputs of the clients that report."""
        return summed


def zeros_of(program: ClientProgram, shared: Tree) -> tuple[Any, ClientOutput]:
    """Returns zeros in the shapes of a client's state and of its output."""

    def without_steps(shared: Tree) -> tuple[Any, ClientOutput]:
        context = program.receive(shared, _anyone(program))
        state = program.start(context)
        return state, program.finish(context, state)

    return trees.zeros_like(backend.eval_shape(without_steps, shared))


def first_step(
    program: ClientProgram, simulation: Simulation, shared: Tree, phase: int
) -> tuple[Any, Any]:
    """Returns a client's context and its state after a step on zeros, for a trace to be read."""
    packing, client = simulation.data.packing, _anyone(program)
    rows = simulation.batches.batch_size * program.joined_batches(phase)
    batch = packing.unpack([ops.zeros((rows, *x.shape), x.dtype) for x in packing.specs], rows)
    extras = {n: ops.zeros((rows, *x.shape[1:]), x.dtype) for n, x in program.extras_like.items()}
    batch, context = (
        batch._replace(features=batch.features | extras),
        program.receive(shared, client),
    )
    return context, program.step(context, program.start(context), batch, client.seed, phase)


def _anyone(program: ClientProgram) -> ClientInfo:
    segment = Segment(*[ops.convert_to_tensor(0)] * len(Segment._fields))
    return segment.client(program.values_like, ops.zeros((trees.size(program.values_like),)))


class SegmentRunner(NamedTuple):
    """Runs the segments of a `program`, whose own output has the shapes of `own`."""

    program: ClientProgram
    packing: Packing
    own: Tree
    company: Company = Company()

    def __call__(
        self, shared: Tree, chunk: Chunk, segment: Segment, values: Any, carry: Carry
    ) -> tuple[Carry, Tree]:
        """Returns the next carry, and the client's own output, which is zeros unless it reports.

        A caller whose every segment starts a client says so with a plain 1, and carries no state.
        """
        program, packing, own, company = self
        client = segment.client(program.values_like, values)
        context = program.receive(shared, client)
        # A company loops and branches as one. Only `end` and `reports` may differ within it.
        begin, end, done, phase, starts, reports = map(company.most, segment[:6])

        def run_phase(state: Any, phase: int) -> Any:
            joined = program.joined_batches(phase)

            def step(place: Any, state: Any) -> Any:
                seed = backend.fold_in(client.seed, done + place - begin)
                if joined == 1:
                    batch = chunk.batch(packing, place)
                else:
                    batch = chunk.joined_batch(packing, place, joined, segment.end)
                new = program.step(context, state, batch, seed, phase)
                return company.stepped(place < segment.end, new, state)

            state = trees.where(done == 0, program.start_pass(state, phase), state)
            return backend.fori_loop(begin, end, step, state, joined)

        def finish() -> tuple[Tree, Tree]:
            output = program.finish(context, state)
            summed = company.total(segment.reports == 1, output.summed)
            return trees.add(carry.summed, summed), output.own

        # Without a branch, weights that no client changes stay one copy for a whole company.
        if isinstance(starts, int):
            state = program.start(context)
        else:
            state = ops.cond(starts == 1, lambda: program.start(context), lambda: carry.state)
        phases = [functools.partial(run_phase, state, each) for each in range(program.phases)]
        state = ops.switch(phase, phases) if program.phases > 1 else phases[0]()
        summed, output = ops.cond(
            reports == 1, finish, lambda: (carry.summed, trees.zeros_like(own))
        )
        return Carry(summed, () if isinstance(starts, int) else state), output
