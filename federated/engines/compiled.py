"""The `compiled` engine runs a round: broadcast, `for_each_client`, aggregate, server update."""

import functools
from collections.abc import Iterator, Sequence

import numpy as np
from keras import ops

from federated.aggregators.chain import Chain
from federated.algorithms.base import Algorithm, Rates
from federated.config import Faults
from federated.engines import RoundResult
from federated.engines.by_rows import RowRounds
from federated.engines.server import GradientPassStep, ServerStep, kept_outputs
from federated.executors import ClientInput, CohortInput, CohortOutput, Executors
from federated.memories import Memories
from federated.programs.training import TrainingProgram
from federated.sampling import Cohort, Participant
from federated.simulation import Simulation
from federated.tables.memories import RowMemories
from federated.tables.rows import RowTables
from pipeline.errors import InputError
from training import trees
from training.tables import layout
from training.trees import Tree

#: The chain, privacy and the controller keep these in a checkpoint beside the algorithm's state.
_TAKEN = ("aggregator", "privacy", "_controller", "_best")


class CompiledEngine:
    """Runs an algorithm's rounds.

    Attributes:
        rates: The learning rates of the rounds to come. To change them compiles nothing anew.
        memories: What clients keep between rounds, if anything. The engine only reads it.
    """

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

    def close(self) -> None:
        if self.memories:
            self.memories.close()

    def initialize(self) -> Tree:
        aggregator = self._chain.initialize(self._program.update, self._simulation.cohort_size)
        return {**self._algorithm.initialize(), "aggregator": aggregator}

    def next(self, state: Tree, cohort: Cohort) -> RoundResult:
        state = {**state, "round": ops.convert_to_tensor(np.int64(cohort.round))}
        if self._by_rows:
            return self._by_rows.next(state, self.rates, cohort)

        programs = [self._program]
        if self._gradient_pass:
            state = self._run_gradient_pass(state, cohort)
            programs.append(self._gradient_pass[0])
        output = self._for_each_client(self._program, state, cohort, self.memories)
        own = kept_outputs(output, cohort.participants)
        state, metrics = self._server_step(state, self.rates, cohort, output.partial_sums, own)

        for column in ("bytes_down", "bytes_up"):
            each = sum(program.traffic.of_one[column] for program in programs)
            metrics[column] = len(cohort.participants) * each
        memories = {id: row["memory"] for id, row in own.items()} if self.memories else {}
        return RoundResult(state, metrics, memories)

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
