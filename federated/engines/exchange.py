"""One exchange with a cohort: a broadcast, the clients' work, and the aggregate of it."""

import dataclasses
import functools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from federated.aggregators.base import CohortCombiner, StreamingCombiner
from federated.aggregators.chain import COMBINER
from federated.algorithms.fedavg import PLAIN
from federated.client_data import ClientData
from federated.engines.chunks import Chunk, Chunker, Ends, Work
from federated.engines.client_work import ClientWork
from federated.engines.lanes import Lanes, Own, Program
from federated.engines.replicas import Lockstep, Replicas
from federated.engines.tracing import compile_once
from federated.local_batches import LocalBatches
from federated.memories import Memories
from federated.sampling import Visit
from training import trees
from training.trees import Tree

CHUNK_BYTES = 16 << 20


@dataclasses.dataclass(frozen=True)
class Simulation:
    """What exchanges run on: `population` clients, of which about `cohort_size` at a time."""

    data: ClientData
    batches: LocalBatches
    lanes: Lanes
    population: int
    cohort_size: int
    mean_examples: float
    xla: bool


class Collected(NamedTuple):
    """`sums` to add up, and the result of a combiner that needs the whole cohort."""

    sums: list[Tree]
    combined: Tree


class Exchange:
    """Compiles `work` for states like `state`, and runs it on `replicas`, or else on lanes.

    Attributes:
        like: Has the shapes of what `collect` gives first.
    """

    def __init__(
        self,
        work: ClientWork,
        simulation: Simulation,
        memories: Memories | None,
        state: Tree,
        replicas: Replicas | None = None,
    ) -> None:
        self.work, self._simulation, self._memories = work, simulation, memories
        self._blank, own = work.blank(state)
        self._chunker = self._fit_chunks(own, (replicas or simulation.lanes).count)
        run = functools.partial(work.run, own)
        self._run = compile_once(run, state, self._blank, self._chunker.spec, xla=simulation.xla)
        self._combine: Callable[..., Tree] | None = None
        if isinstance(combiner := work.chain.combiner, CohortCombiner):
            # The number of updates varies, so XLA would compile this again and again.
            self._combine = compile_once(
                lambda *given: trees.unravel(work.update, combiner.combine(*given)),
                *(tf.TensorSpec([None, trees.size(work.update)]), tf.TensorSpec([None])),
                xla=False,
            )
        self._runner: Lanes | Lockstep = simulation.lanes
        if replicas:
            self._runner = Lockstep(replicas, self._run, state, self._blank, self._chunker.empty())
        sums = [self._blank["sums"]] * (1 if replicas else simulation.lanes.count)
        self.like = Collected(sums, work.update if self._combine else {})

    def collect(self, state: Tree, round: int, visits: Sequence[Visit]) -> tuple[Collected, Own]:
        program = Program(self._run, self._blank, functools.partial(self._chunks, round))
        sums, own = self._runner.run(program, state, visits)
        if not (self._combine and own):
            return Collected(sums, self.like.combined), own
        # In the cohort's order, which does not depend on the lanes.
        rows = [own[visit.client.id] for visit in visits if visit.client.id in own]
        given = (np.stack([row[key] for row in rows]) for key in ("update", "weight"))
        return Collected(sums, self._combine(*given)), own

    def aggregate(self, state: Tree, collected: Collected) -> tuple[Tree, Tree]:
        """The aggregate and the cohort's sums, for a compiled function. `state` is the chain's."""
        sums, chain = functools.reduce(trees.add, collected.sums), self.work.chain
        update = collected.combined
        if isinstance(chain.combiner, StreamingCombiner):
            update = chain.combiner.finish(state[COMBINER], sums["total"], sums["weight"])
        if sums[PLAIN]:
            plain = trees.scale(sums[PLAIN], tf.math.reciprocal_no_nan(sums["weight"]))
            update = {**update, PLAIN: plain}
        return update, sums

    def _fit_chunks(self, own: Tree, lanes: int) -> Chunker:
        """One chunk should hold a lane's usual share of a round, and little more."""
        simulation, phases = self._simulation, self.work.phases
        packing, batch_size = simulation.data.packing, simulation.batches.batch_size
        clients = math.ceil(simulation.cohort_size / lanes)
        epochs = simulation.batches.epochs + sum(phase.epochs for phase in phases)
        usual = clients * epochs * math.ceil(simulation.mean_examples / batch_size)
        steps = min(math.ceil(usual * 1.25), CHUNK_BYTES // (packing.row_bytes * batch_size))
        segments = min(steps, 2 * clients * (1 + len(phases)))
        if own:  # Each segment then costs a row of results, used or not.
            segments = min(segments // 2, CHUNK_BYTES // (4 * trees.size(own)))
        memory_size = trees.size(self.work.memory)
        return Chunker(packing.specs, batch_size, max(steps, 1), max(segments, 1), memory_size)

    def _chunks(self, round: int, visits: Sequence[Visit]) -> Iterator[tuple[Chunk, Ends]]:
        return self._chunker.chunks(self._works(round, visits))

    def _works(self, round: int, visits: Sequence[Visit]) -> Iterator[Work]:
        batches, phases = self._simulation.batches, self.work.phases
        all_windows = self._simulation.data.windows([visit.client for visit in visits])
        for visit, windows in zip(visits, all_windows, strict=True):
            client = visit.client
            memory: Any = self._memories[client.id] if self._memories else None
            for number, phase in enumerate(phases):
                total = phase.epochs * batches.per_epoch(client)
                seed, steps = batches.plan(round, client, windows, total, stream=1 + number)
                yield Work(visit, memory, number, False, seed, total, steps)
            seed, steps = batches.plan(round, client, windows, visit.steps)
            yield Work(visit, memory, len(phases), True, seed, visit.steps, steps)
