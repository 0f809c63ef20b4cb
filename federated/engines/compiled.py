"""The `compiled` engine: the local training of many clients in one TensorFlow call."""

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np
import tensorflow as tf

from federated.aggregators.chain import Chain
from federated.algorithms.fedavg import FedAvg
from federated.config import Faults
from federated.engines import Outcome
from federated.engines.by_rows import RowRounds
from federated.engines.client_work import ClientWork
from federated.engines.exchange import Exchange, Simulation
from federated.engines.lanes import Own
from federated.engines.native.network import Network
from federated.engines.replicas import Replicas
from federated.engines.server import Aggregation, Collected, ServerStep
from federated.engines.tracing import compile_when_called
from federated.sampling import Cohort
from federated.tables.layout import RowTables
from federated.tables.memories import RowMemories
from pipeline.errors import InputError
from training import trees
from training.trees import Tree

if TYPE_CHECKING:
    from federated.engines.native.exchange import NativeExchange

#: What the chain, privacy and the controller keep in a checkpoint beside the algorithm's state.
_TAKEN = ("aggregator", "privacy", "_controller", "_best")


class CompiledEngine:
    """Runs an algorithm's rounds.

    Args:
        network: The model, if native code is to train it in TensorFlow's place.

    Attributes:
        memories: What clients keep between rounds, if anything. The engine only reads it.
    """

    def __init__(
        self,
        algorithm: FedAvg,
        chain: Chain,
        simulation: Simulation,
        *,
        faults: Faults | None,
        memory_bytes: int,
        rows: RowTables,
        replicas: Replicas | None = None,
        network: Network | None = None,
    ) -> None:
        self._network = network
        self._algorithm, self._chain, self._simulation = algorithm, chain, simulation
        self._replicas, packing, server = replicas, simulation.data.packing, algorithm.initialize()
        _check_state(server)
        loss_type = tf.float32 if replicas and replicas.on_tpu else tf.float64
        make_work = functools.partial(
            ClientWork, algorithm, chain, packing, faults, loss_type=loss_type
        )
        self._work = make_work(server, rows.least)
        self._survey_work = None
        if survey := algorithm.survey():
            plain = Chain([], chain.combiner)
            self._survey_work = ClientWork(survey, plain, packing, faults, server, (), loss_type)
        self.memories = None
        if trees.size(self._work.memory):
            first = {**self._work.memory, "algorithm": algorithm.initial_memory()}
            self.memories = RowMemories(first, rows.tables, memory_bytes)
        self._by_rows = None
        if rows.tables:
            self._by_rows = RowRounds(
                self._work, make_work, rows, simulation, self.memories, replicas
            )

    def close(self) -> None:
        if self.memories:
            self.memories.close()

    def initialize(self) -> Tree:
        aggregator = self._chain.initialize(self._work.update, self._simulation.cohort_size)
        return {**self._algorithm.initialize(), "aggregator": aggregator}

    def next(self, state: Tree, cohort: Cohort) -> Outcome:
        state = {**state, "round": tf.constant(cohort.round, tf.int64)}
        if self._by_rows:
            return self._by_rows.next(state, cohort)
        exchange, server = self._round
        works, clients = [self._work], len(cohort.visits)
        if self._survey_work:
            state = self._survey(state, cohort)
            works.append(self._survey_work)
        sums, own = exchange.run_whole(state, cohort.round, cohort.visits, self.memories)
        own = _in_order(own, cohort)
        state, metrics = server(state, cohort, sums, list(own.values()))
        metrics["bytes_down"] = clients * sum(work.bytes_down for work in works)
        metrics["bytes_up"] = clients * sum(work.bytes_up for work in works)
        memories = {id: row["memory"] for id, row in own.items()} if self.memories else {}
        return Outcome(state, metrics, memories)

    @functools.cached_property
    def _round(self) -> "tuple[Exchange | NativeExchange, ServerStep]":
        exchange: Exchange | NativeExchange
        if self._network:
            from federated.engines.native import exchange as native  # Numba is slow to import.

            given = self._network, self._work, self._simulation, self.initialize()
            exchange = native.exchange_for(*given)
        else:
            exchange = Exchange(self._work, self._simulation, self.initialize(), self._replicas)
        server = ServerStep(self._algorithm, self._chain, self._simulation, self._work.update)
        return exchange, server

    @functools.cached_property
    def _survey(self) -> Callable[[Tree, Cohort], Tree]:
        """Runs the algorithm's first exchange, in which every client makes one whole pass."""
        work, simulation = self._survey_work, self._simulation
        assert work is not None
        own = {"aggregator": work.chain.initialize(work.update, simulation.cohort_size)}
        exchange = Exchange(work, simulation, self.initialize() | own, self._replicas)
        aggregation = Aggregation(work.chain, work.update)

        def learn(state: Tree, collected: Collected) -> Tree:
            update, _ = aggregation.finish(own["aggregator"], collected)
            return self._algorithm.surveyed(state, update)

        finish = compile_when_called(learn, xla=simulation.xla)

        def run(state: Tree, cohort: Cohort) -> Tree:
            visits = [
                v._replace(steps=simulation.batches.per_epoch(v.client)) for v in cohort.visits
            ]
            sums, results = exchange.run_whole(state | own, cohort.round, visits, None)
            return finish(
                state, aggregation.collect(sums, list(_in_order(results, cohort).values()))
            )

        return run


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


def _in_order(own: Own, cohort: Cohort) -> Own:
    """Lanes finish in any order, which must not reach the result."""
    return {client.id: own[client.id] for client in cohort.clients if client.id in own}
