"""The server's part of a round: from what the clients sent, to its next state and the metrics."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from federated.aggregators.base import CohortCombiner, StreamingCombiner
from federated.aggregators.chain import COMBINER, Chain
from federated.algorithms.fedavg import PLAIN, FedAvg
from federated.engines.client_work import Counts
from federated.engines.exchange import Simulation
from federated.engines.tracing import compile_once, compile_when_called
from federated.sampling import Cohort
from training import trees
from training.trees import Tree


class Collected(NamedTuple):
    """`sums` to add up, and the result of a combiner that needs the whole cohort."""

    sums: list[Tree]
    combined: Tree


class Aggregation:
    """Makes one update like `update` of a cohort's."""

    def __init__(self, chain: Chain, update: Tree) -> None:
        self._combiner, self._update = chain.combiner, update

    def collect(self, sums: list[Tree], own: Sequence[dict[str, np.ndarray]]) -> Collected:
        """`own` must be in the cohort's order, which does not depend on the lanes."""
        if not isinstance(self._combiner, CohortCombiner):
            return Collected(sums, {})
        if not own:
            return Collected(sums, self._update)
        given = (np.stack([row[key] for row in own]) for key in ("update", "weight"))
        return Collected(sums, self._combine(*given))

    def finish(self, state: Tree, collected: Collected) -> tuple[Tree, Tree]:
        """The aggregate and the cohort's sums, for a compiled function. `state` is the chain's."""
        sums, update = functools.reduce(trees.add, collected.sums), collected.combined
        if isinstance(self._combiner, StreamingCombiner):
            update = self._combiner.finish(state[COMBINER], sums["total"], sums["weight"])
        if sums[PLAIN]:
            plain = trees.scale(sums[PLAIN], tf.math.reciprocal_no_nan(sums["weight"]))
            update = {**update, PLAIN: plain}
        return update, sums

    @functools.cached_property
    def _combine(self) -> Callable[..., Tree]:
        combiner = self._combiner
        assert isinstance(combiner, CohortCombiner)
        # The number of updates varies, so XLA would compile this again and again.
        return compile_once(
            lambda *given: trees.unravel(self._update, combiner.combine(*given)),
            *(tf.TensorSpec([None, trees.size(self._update)]), tf.TensorSpec([None])),
            xla=False,
        )


class ServerStep:
    """Is compiled at its first call, for updates like `update`."""

    def __init__(
        self, algorithm: FedAvg, chain: Chain, simulation: Simulation, update: Tree
    ) -> None:
        self._algorithm, self._chain, self._simulation = algorithm, chain, simulation
        self.update, self._aggregation = update, Aggregation(chain, update)
        self._compiled = compile_when_called(self._finish, xla=simulation.xla)

    def __call__(
        self, state: Tree, cohort: Cohort, sums: list[Tree], own: Sequence[dict[str, np.ndarray]]
    ) -> tuple[Tree, dict[str, float]]:
        """The next state and the round's metrics, from the results of the clients that are kept."""
        drawn = self._chain.draw(state["aggregator"], cohort.round)
        state, tally = self._compiled(state, drawn, self._aggregation.collect(sums, own))
        found = dict(zip(self._tallied, tally.numpy().tolist(), strict=True))
        clients, examples, loss = len(cohort.visits), found.pop("examples"), found.pop("loss")
        held = sum(visit.client.examples for visit in cohort.visits)
        return state, {
            "clients": clients,
            "nonfinite_clients": clients - round(found.pop("kept")),
            "lost_clients": clients - round(found.pop("sound")),
            "lost_examples": max(held - round(found.pop("sound_examples")), 0),
            "examples": round(examples),
            "train/loss": loss / examples if examples else math.nan,
            **{name: int(x) if _is_count(name, x) else x for name, x in found.items()},
        }

    def _finish(self, state: Tree, drawn: Tree, collected: Collected) -> tuple[Tree, tf.Tensor]:
        algorithm, chain, simulation = self._algorithm, self._chain, self._simulation
        own = chain.with_drawn(state["aggregator"], drawn)
        update, sums = self._aggregation.finish(own, collected)
        counts = Counts(*tf.unstack(sums["counts"]))
        server = {key: part for key, part in state.items() if key != "aggregator"}
        if chain.combiner.needs_no_clients:  # Who came is then not to be told.
            turnout = tf.constant(simulation.cohort_size / simulation.population)
            new = self._updated(server, update, turnout)
        else:
            usual = chain.combiner.weight(tf.constant(simulation.mean_examples))
            turnout = sums["weight"] / (simulation.population * usual)
            # With no update, momentum alone must not move the model.
            new = tf.cond(
                counts.kept > 0,
                lambda: self._updated(server, update, turnout),
                lambda: server,
            )
        aggregator, metrics = chain.finish_stages(
            state["aggregator"], drawn, sums["tallies"], tf.cast(counts.kept, tf.float32)
        )
        moved = trees.subtract(*(algorithm.trainable(side["weights"]) for side in (new, state)))
        tally = {
            **trees.select(sums, ["examples", "loss"]),
            **trees.select(counts._asdict(), ["kept", "sound", "sound_examples"]),
            "model_delta_l2_norm": trees.norm(moved),
            "zero_clients": counts.zero,
            **metrics,
        }
        self._tallied = list(tally)  # One tensor, because each one that is fetched has a cost.
        stacked = tf.stack([tf.cast(value, tf.float64) for value in tally.values()])
        engines = {"round": state["round"], "aggregator": aggregator}
        return algorithm.end_round(new) | engines, stacked

    def _updated(self, server: Tree, update: Tree, turnout: tf.Tensor) -> Tree:
        algorithm = self._algorithm
        new = algorithm.server_update(server, update, turnout)
        if not algorithm.server_optimizer.moving_average:
            return new
        untrained = trees.select(new["weights"], algorithm.task.untrained)
        return {**new, "optimizer": algorithm.server_optimizer.average(new["optimizer"], untrained)}


def _is_count(name: str, value: float) -> bool:
    return name.endswith("_clients") and value.is_integer()
