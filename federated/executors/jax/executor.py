"""Runs any program over a cohort, a chunk a call. The host fills the next as the devices work."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from federated.executors import CohortInput, CohortOutput, OwnOutputs, chunks, sharing
from federated.executors.chunks import Chunk, Chunker, Segment
from federated.executors.jax import groups, placement
from federated.executors.jax.lanes import Lanes
from federated.executors.jax.placement import BY_DEVICE, WHOLE
from federated.executors.segments import Carry
from federated.programs import ClientProgram
from federated.sampling import Participant
from federated.simulation import Simulation
from models import backend
from training import trees
from training.distribution.jax.mesh import Mesh
from training.trees import Tree

_CHUNK = Chunk(*[BY_DEVICE] * 5, used=WHOLE)  # type: ignore[misc]


class JaxExecutor:
    def __init__(self, simulation: Simulation, mesh: Mesh) -> None:
        self._simulation, self._mesh = simulation, mesh

    def takes(self, program: ClientProgram) -> bool:
        return True

    def compile(
        self, program: ClientProgram, shared: Tree
    ) -> Callable[[Tree, CohortInput], CohortOutput]:
        return _Run(program, self._simulation, shared, self._mesh)


class _Run:
    """Each process works through its share of a cohort alone. They meet only to add up."""

    def __init__(
        self, program: ClientProgram, simulation: Simulation, shared: Tree, mesh: Mesh
    ) -> None:
        self._mesh, local = mesh, mesh.local
        self._lanes = Lanes(program, simulation, shared, len(mesh.devices))
        self._count = self._lanes.width * len(local.devices)
        self._chunker = self._sized(program, simulation)
        self._begin = jax.jit(placement.on_each(self._first_carry, local, (), BY_DEVICE))
        run = placement.on_each(self._run_chunk, local, (WHOLE, BY_DEVICE, _CHUNK), BY_DEVICE)
        self._run = jax.jit(run, donate_argnums=1)
        self._add_up = jax.jit(placement.on_each(self._total, mesh, BY_DEVICE, WHOLE))

    def __call__(self, shared: Tree, cohort: CohortInput) -> CohortOutput:
        mesh, group, own = self._mesh, self._mesh.group, OwnOutputs()
        with group.together(f"the clients of round {cohort.round}"):
            summed = self._run_share(
                shared, cohort, sharing.share_of(cohort.participants, group), own
            )
        with group.connected():
            everyones = jax.tree.map(lambda x: placement.of_all_processes(x, mesh), summed)
            summed = jax.block_until_ready(mesh.own_copy(self._add_up(everyones)))
        return CohortOutput([summed], sharing.swapped(own, group))

    def _run_share(
        self, shared: Tree, cohort: CohortInput, share: Sequence[Participant], own: OwnOutputs
    ) -> Tree:
        """Returns each device's sums, and adds to `own`."""
        shared, carry = self._mesh.local.replicated(shared), self._begin()
        clients = groups.grouped(cohort.load(share), self._count)
        before: tuple[Any, Tree, groups.Reports] = (), {}, {}
        for chunk, reports in groups.chunks(self._chunker, self._count, cohort.round, clients):
            carry, (used, by_segment) = self._run(shared, carry, chunk)
            _collect(own, *before)  # To wait for that chunk keeps the host one ahead, and no more.
            before = used, by_segment, reports
        _collect(own, *before)
        return carry.summed

    def _first_carry(self) -> Carry:
        summed = jax.tree.map(
            lambda x: jnp.zeros((1, *x.shape), x.dtype), self._lanes.output.summed
        )
        return Carry(summed, self._lanes.idle(self._lanes.width))

    def _run_chunk(self, shared: Tree, carry: Carry, chunk: Chunk) -> tuple[Carry, Any]:
        lanes = self._lanes

        def run_lane(own: Chunk, carry: Carry) -> tuple[Carry, Tree]:
            def run_segment(number: Any, carry: Carry) -> tuple[Carry, Tree]:
                segment = Segment(*own.segments[number])
                return lanes.run_segment(shared, own, segment, own.values[number], carry)

            return backend.scan(run_segment, carry, chunk.used, lanes.output.own, len(own.segments))

        carry = carry._replace(summed=jax.tree.map(lambda x: x[0], carry.summed))
        (summed, state), by_segment = lanes.map(run_lane, chunk._replace(used=()), carry)
        return Carry(jax.tree.map(lambda x: x[None], summed), state), (chunk.used[None], by_segment)

    def _total(self, summed: Tree) -> Tree:
        return placement.summed(jax.tree.map(lambda x: x[0], summed), self._mesh)

    def _sized(self, program: ClientProgram, simulation: Simulation) -> Chunker:
        """One chunk should hold a usual cohort, and little more."""
        packing, batches, width = simulation.data.packing, simulation.batches, self._lanes.width
        count = math.ceil(simulation.cohort_size / (width * len(self._mesh.devices)))
        per_epoch = math.ceil(simulation.mean_examples / batches.batch_size)
        usual = math.ceil(count * per_epoch * (program.epochs - 1 + batches.epochs) * 1.25)
        steps = min(usual, chunks.CHUNK_BYTES // (packing.row_bytes * batches.batch_size * width))
        values = trees.size(program.values_like)
        row_bytes = 4 * max(trees.size(self._lanes.output.own), values, 1)
        segments = min(steps, count * program.phases, chunks.CHUNK_BYTES // (row_bytes * width))
        return Chunker(
            packing, batches, max(steps, 1), max(segments, 1), values, program.extras_like
        )


def _collect(own: OwnOutputs, used: Any, by_segment: Tree, reports: groups.Reports) -> None:
    jax.block_until_ready(used)
    arrays = {name: np.asarray(x) for name, x in by_segment.items()} if reports else {}
    for place, client_id in reports.items() if arrays else ():
        own.setdefault(client_id, []).append({name: x[place] for name, x in arrays.items()})
