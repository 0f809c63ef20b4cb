"""The `compiled` engine runs a round: broadcast, `for_each_client`, aggregate, server update."""

import copy
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Self

import numpy as np

from federated import purity
from federated.aggregators.base import StreamingCombiner
from federated.aggregators.chain import Chain
from federated.algorithms.base import Algorithm, Rates
from federated.config import Faults, FederatedConfig
from federated.engines import Ahead, RoundResult
from federated.engines.by_rows import RowRounds
from federated.engines.server import GradientPassStep, ServerStep, kept_outputs
from federated.executors import ClientInput, CohortInput, CohortOutput, Executors
from federated.memories import Memories
from federated.programs.training import TrainingProgram
from federated.sampling import Cohort, Participant
from federated.simulation import Simulation
from federated.tables.memories import RowMemories
from federated.tables.rows import RowTables
from models import backend
from pipeline.errors import InputError
from pipeline.prepared.clients import Clients
from training import trees
from training.tables import layout
from training.trees import Tree

if TYPE_CHECKING:
    from federated.engines.ahead import Scheduler
    from training.distribution.jax.mesh import Mesh

#: The chain, privacy and the controller keep these in a checkpoint beside the algorithm's state.
_TAKEN = ("aggregator", "privacy", "_controller", "_best")


class CompiledEngine:
    """Runs an algorithm's rounds.

    Attributes:
        rates: The learning rates of the rounds to come. To change them compiles nothing anew.
        memories: What clients keep between rounds, if anything. The engine only reads it.
        scheduler: Runs whole rounds on JAX, many a call, once `fuse` has found that it can.
    """

    scheduler: "Scheduler | None" = None
    _ahead: Ahead | None = None

    def __init__(
        self,
        algorithm: Algorithm,
        chain: Chain,
        simulation: Simulation,
        executors: Executors,
        *,
        faults: Faults | None,
        memory_bytes: int,
        rows: RowTables,
        loss_type: str = "float64",
    ) -> None:
        self._algorithm, self._chain = algorithm, chain
        self._simulation, self._executors = simulation, executors
        client, server = algorithm.client_optimizer, algorithm.server_optimizer
        rates = Rates(client=float(client.learning_rate), server=float(server.learning_rate))
        self.rates: Rates = trees.as_tensors(rates)

        state = algorithm.initialize()
        _check_state(state)
        make = functools.partial(TrainingProgram, faults=faults, server=state, loss_type=loss_type)
        self._program = make(algorithm, chain, sizes=rows.least)
        self._server_step = ServerStep(algorithm, chain, simulation, self._program.update)
        self._gradient_pass = None
        if first := algorithm.gradient_pass():
            program = make(first, Chain([], chain.combiner))
            self._gradient_pass = program, GradientPassStep(algorithm, program, simulation)

        self.memories = None
        if trees.size(self._program.memory):
            memory = {**self._program.memory, "algorithm": algorithm.initial_memory()}
            self.memories = RowMemories(memory, rows.tables, memory_bytes)
        self._by_rows = None
        if rows.tables:
            # It must not keep the first state, whose tables are large.
            small = layout.resized(state, rows.least)
            resized = functools.partial(make, algorithm, chain, server=small)
            self._by_rows = RowRounds(resized, rows, simulation, executors, self.memories)

    def check_pure(self) -> None:
        """Refuses parts whose draws would become constants. It costs two traces of a round."""
        server = layout.resized(self.initialize(), tuple(self._program.tables.items()))
        shared = {"server": server, "rates": self.rates}
        purity.check(self._program, self._server_step, self._simulation, shared)

    def fuse(
        self,
        mesh: "Mesh",
        cohort_of: Callable[[int], Cohort],
        settings: FederatedConfig,
        everyone: Clients | None,
    ) -> None:
        """Keeps whole rounds on the devices from now on, if the host has no part in one."""
        program, chain = self._program, self._chain
        needs_host = self._by_rows or self._gradient_pass or self.memories or chain.needs_host
        if needs_host or program.phases > 1 or not isinstance(chain.combiner, StreamingCombiner):
            return
        from federated.engines.ahead import Scheduler
        from federated.engines.fused import FusedRounds

        shared = {"server": self.initialize(), "rates": self.rates}
        fused = FusedRounds(program, self._server_step, self._simulation, mesh, shared, everyone)
        self.scheduler = Scheduler(fused, cohort_of, settings, mesh.group)

    def twin(self) -> Self:
        """Returns an engine for another trial, which shares all that this one has compiled."""
        other = copy.copy(self)
        other._ahead = None
        return other

    def begin_together(
        self, engines: Sequence[Self], states: Sequence[Tree], round: int, width: int
    ) -> None:
        """Starts `round` for these twins in one program of `width` trials, unless it has begun."""
        pairs = list(zip(engines, states, strict=True))
        if not self.scheduler or all(engine._is_ahead(state, round) for engine, state in pairs):
            return
        pairs += pairs[:1] * (width - len(pairs))
        states, rates = [state for _, state in pairs], [engine.rates for engine, _ in pairs]
        begun = self.scheduler.start(states, rates, round)
        for number, engine in enumerate(engines):
            engine._ahead = begun[number] if begun else None

    def _is_ahead(self, state: Tree, round: int) -> bool:
        return self._ahead is not None and self._ahead.continues(state, self.rates, round)

    def close(self) -> None:
        if self.memories:
            self.memories.close()

    def initialize(self) -> Tree:
        aggregator = self._chain.initialize(self._program.update, self._simulation.cohort_size)
        return {**self._algorithm.initialize(), "aggregator": aggregator}

    def next(self, state: Tree, cohort: Cohort) -> RoundResult:
        self.begin_together([self], [state], cohort.round, 1)
        if self._ahead:
            state, tally, seconds, self._ahead = self._ahead.take()
            metrics = self._server_step.metrics(cohort, tally) | _traffic([self._program], cohort)
            return RoundResult(state, metrics, {}, seconds=seconds)

        state = {**state, "round": backend.as_tensor(np.int64(cohort.round))}
        if self._by_rows:
            return self._by_rows.next(state, self.rates, cohort)

        programs = [self._program]
        if self._gradient_pass:
            state = self._run_gradient_pass(state, cohort)
            programs.append(self._gradient_pass[0])
        output = self._for_each_client(self._program, state, cohort, self.memories)
        own = kept_outputs(output, cohort.participants)
        state, metrics = self._server_step(state, self.rates, cohort, output.partial_sums, own)
        memories = {id: row["memory"] for id, row in own.items()} if self.memories else {}
        return RoundResult(state, metrics | _traffic(programs, cohort), memories)

    def _run_gradient_pass(self, state: Tree, cohort: Cohort) -> Tree:
        """Has every client go once through all its examples, however many steps it then takes."""
        assert self._gradient_pass is not None
        (program, step), per_epoch = self._gradient_pass, self._simulation.batches.per_epoch
        whole = [each._replace(steps=per_epoch(each.client)) for each in cohort.participants]
        server = state | {"aggregator": step.aggregator}
        output = self._for_each_client(program, server, cohort._replace(participants=whole), None)
        return step(state, self.rates, output.partial_sums, kept_outputs(output, whole))

    def _for_each_client(
        self, program: TrainingProgram, state: Tree, cohort: Cohort, memories: Memories | None
    ) -> CohortOutput:
        data, batches = self._simulation.data, self._simulation.batches

        def load(share: Sequence[Participant]) -> Iterator[ClientInput]:
            all_windows = data.windows([participant.client for participant in share])
            for participant, windows in zip(share, all_windows, strict=True):
                memory = memories[participant.client.id] if memories else None
                yield ClientInput(
                    participant, program.passes(participant, windows, batches), memory
                )

        shared = {"server": state, "rates": self.rates}
        inputs = CohortInput(cohort.round, cohort.participants, load)
        return self._executors.for_each_client(program, shared, inputs)


def _traffic(programs: Sequence[TrainingProgram], cohort: Cohort) -> dict[str, float]:
    return {
        column: len(cohort.participants) * sum(each.traffic.of_one[column] for each in programs)
        for column in ("bytes_down", "bytes_up")
    }


def _check_state(server: Tree) -> None:
    taken = [key for key in _TAKEN if key in server]
    round = np.asarray(server.get("round", 0))
    if round.shape or round.dtype != np.int64:
        taken.append("round")
    if taken:
        raise InputError(
            f"federated.algorithm: `initialize` uses the key '{taken[0]}' of the server's state, "
            "which is fedbeam's own. Choose another name."
        )
