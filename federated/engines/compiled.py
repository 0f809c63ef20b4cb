"""The `compiled` engine: the local training of many clients in one TensorFlow call."""

import functools
import math
from collections.abc import Callable

import tensorflow as tf

from federated.aggregators.chain import Chain
from federated.algorithms.fedavg import FedAvg
from federated.config import Faults
from federated.engines import Outcome
from federated.engines.client_work import ClientWork
from federated.engines.exchange import Collected, Exchange, Simulation
from federated.engines.replicas import Replicas
from federated.engines.tracing import compile_once
from federated.memories import Memories
from federated.sampling import Cohort
from training import trees
from training.trees import Tree


class CompiledEngine:
    """Runs an algorithm's rounds.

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
        replicas: Replicas | None = None,
    ) -> None:
        self._algorithm, self._chain, self._simulation = algorithm, chain, simulation
        self._replicas = replicas
        client_work = functools.partial(
            ClientWork,
            packing=simulation.data.packing,
            faults=faults,
            server=algorithm.initialize(),
            loss_type=tf.float32 if replicas and replicas.on_tpu else tf.float64,
        )
        self._work = client_work(algorithm, chain)
        self._survey_work = None
        if survey := algorithm.survey():
            self._survey_work = client_work(survey, Chain([], chain.combiner))
        self.memories = None
        if trees.size(self._work.memory):
            self.memories = Memories(trees.ravel(self._work.memory).numpy(), memory_bytes)

    def close(self) -> None:
        if self.memories:
            self.memories.close()

    def initialize(self) -> Tree:
        aggregator = self._chain.initialize(self._work.update, self._simulation.cohort_size)
        return {**self._algorithm.initialize(), "aggregator": aggregator}

    def next(self, state: Tree, cohort: Cohort) -> Outcome:
        exchange, finish = self._round
        state = {**state, "round": tf.constant(cohort.round, tf.int64)}
        works = [self._work]
        if self._survey_work:
            state = self._survey(state, cohort)
            works.append(self._survey_work)
        collected, own = exchange.collect(state, cohort.round, cohort.visits)
        drawn = self._chain.draw(state["aggregator"], cohort.round)
        state, tally = finish(state, drawn, collected)
        found = dict(zip(self._tallied, tally.numpy().tolist(), strict=True))
        clients, examples, loss = len(cohort.visits), found.pop("examples"), found.pop("loss")
        metrics = {
            "clients": clients,
            "nonfinite_clients": clients - round(found.pop("kept")),
            "examples": round(examples),
            "train/loss": loss / examples if examples else math.nan,
            **{name: round(x) if name.endswith("_clients") else x for name, x in found.items()},
            "bytes_down": clients * sum(work.bytes_down for work in works),
            "bytes_up": clients * sum(work.bytes_up for work in works),
        }
        memories = {id: row["memory"] for id, row in own.items()} if self.memories else {}
        return Outcome(state, metrics, memories)

    @functools.cached_property
    def _round(self) -> tuple[Exchange, Callable[..., tuple[Tree, tf.Tensor]]]:
        state = self.initialize()
        exchange = Exchange(self._work, self._simulation, self.memories, state, self._replicas)
        like = state, self._chain.draw(state["aggregator"], 1), exchange.like
        finish = functools.partial(self._finish, exchange)
        return exchange, compile_once(finish, *like, xla=self._simulation.xla)

    def _finish(
        self, exchange: Exchange, state: Tree, drawn: Tree, collected: Collected
    ) -> tuple[Tree, tf.Tensor]:
        algorithm, chain, simulation = self._algorithm, self._chain, self._simulation
        update, sums = exchange.aggregate(chain.with_drawn(state["aggregator"], drawn), collected)
        server = {key: part for key, part in state.items() if key != "aggregator"}
        if chain.combiner.needs_no_clients:  # Who came is then not to be told.
            turnout = tf.constant(simulation.cohort_size / simulation.population)
            new = algorithm.server_update(server, update, turnout)
        else:
            usual = chain.combiner.weight(tf.constant(simulation.mean_examples))
            turnout = sums["weight"] / (simulation.population * usual)
            # With no update, momentum alone must not move the model.
            new = tf.cond(
                sums["kept"] > 0,
                lambda: algorithm.server_update(server, update, turnout),
                lambda: server,
            )
        aggregator, metrics = chain.finish_stages(
            state["aggregator"], drawn, sums["tallies"], sums["kept"]
        )
        moved = trees.subtract(*(algorithm.trainable(side["weights"]) for side in (new, state)))
        tally = {
            **trees.select(sums, ["kept", "examples", "loss"]),
            "model_delta_l2_norm": trees.norm(moved),
            "zero_clients": sums["zero"],
            **metrics,
        }
        self._tallied = list(tally)  # One tensor, because each one that is fetched has a cost.
        stacked = tf.stack([tf.cast(value, tf.float64) for value in tally.values()])
        return {**algorithm.end_round(new), "aggregator": aggregator}, stacked

    @functools.cached_property
    def _survey(self) -> Callable[[Tree, Cohort], Tree]:
        """Runs the algorithm's first exchange, in which every client makes one whole pass."""
        work, simulation = self._survey_work, self._simulation
        assert work is not None
        state = self.initialize()
        own = {"aggregator": work.chain.initialize(work.update, simulation.cohort_size)}
        exchange = Exchange(work, simulation, None, state | own, self._replicas)

        def learn(state: Tree, collected: Collected) -> Tree:
            update, _ = exchange.aggregate(own["aggregator"], collected)
            return self._algorithm.surveyed(state, update)

        finish = compile_once(learn, state, exchange.like, xla=simulation.xla)

        def run(state: Tree, cohort: Cohort) -> Tree:
            visits = [
                v._replace(steps=simulation.batches.per_epoch(v.client)) for v in cohort.visits
            ]
            return finish(state, exchange.collect(state | own, cohort.round, visits)[0])

        return run
