"""The server's part of a round leads from what the clients sent to its next state and metrics."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from keras import ops

from federated.aggregators.base import CohortCombiner, StreamingCombiner
from federated.aggregators.chain import COMBINER, Chain, cohort_like
from federated.algorithms.base import PLAIN, Algorithm, Rates
from federated.executors import CohortOutput
from federated.programs.training import COUNTERS, Counts, TrainingProgram
from federated.sampling import Cohort, Participant
from federated.simulation import Simulation
from models import backend
from models.backend import Tensor
from training import trees
from training.trees import Tree

#: The own output of each client whose update counts, by its id.
KeptOutputs = dict[str, dict[str, np.ndarray]]


def kept_outputs(output: CohortOutput, participants: Sequence[Participant]) -> KeptOutputs:
    """Returns the outputs of the clients that did not diverge, in the cohort's order."""
    if not output.own:
        return {}
    rows = ((each.client.id, output.own[each.client.id][0]) for each in participants)
    return {client_id: row for client_id, row in rows if row["kept"]}


class Collected(NamedTuple):
    """Holds the `partial_sums` to add up, and the result of a combiner of whole cohorts."""

    partial_sums: list[Tree]
    combined: Tree


class Aggregation:
    """Aggregates a cohort's updates, which have the shapes of `update`."""

    def __init__(self, chain: Chain, update: Tree) -> None:
        self._combiner, self._update = chain.combiner, update

    def collect(self, partial_sums: list[Tree], own: KeptOutputs) -> Collected:
        if not isinstance(self._combiner, CohortCombiner):
            return Collected(partial_sums, {})
        if not own:
            return Collected(partial_sums, self._update)
        stacked = (np.stack([row[key] for row in own.values()]) for key in ("update", "weight"))
        return Collected(partial_sums, self._combine(*stacked))

    def finish(self, state: Tree, collected: Collected) -> tuple[Tree, Tree]:
        """Returns the aggregate and the cohort's sums, within a trace. `state` is the chain's."""
        sums, update = functools.reduce(trees.add, collected.partial_sums), collected.combined
        if isinstance(self._combiner, StreamingCombiner):
            update = self._combiner.finish(state[COMBINER], sums["total"], sums["weight"])
        sums[PLAIN] = trees.scale(sums[PLAIN], ops.divide_no_nan(1.0, sums["weight"]))
        plain = {name: x for name, x in sums[PLAIN].items() if name != COUNTERS}
        return {**update, PLAIN: plain} if plain else update, sums

    @functools.cached_property
    def _combine(self) -> Callable[..., Tree]:
        combiner = self._combiner
        assert isinstance(combiner, CohortCombiner)
        # The number of updates varies, so XLA would compile this again and again.
        return backend.compile(
            lambda *stacked: trees.unravel(self._update, combiner.combine(*stacked)),
            *cohort_like(trees.size(self._update)),
            xla=False,
        )


class GradientPassStep:
    """Hands an algorithm the aggregate of its gradient pass, which `program` has run.

    Attributes:
        aggregator: The state of the program's chain, which never changes.
    """

    def __init__(
        self, algorithm: Algorithm, program: TrainingProgram, simulation: Simulation
    ) -> None:
        self.aggregator = program.chain.initialize(program.update, simulation.cohort_size)
        self._algorithm, self._aggregation = algorithm, Aggregation(program.chain, program.update)
        self._compiled = backend.compile(self._finish, xla=simulation.xla)

    def __call__(self, state: Tree, rates: Rates, sums: list[Tree], own: KeptOutputs) -> Tree:
        return self._compiled(state, rates, self._aggregation.collect(sums, own))

    def _finish(self, state: Tree, rates: Rates, collected: Collected) -> Tree:
        update, _ = self._aggregation.finish(self.aggregator, collected)
        return self._algorithm.with_rates(rates).after_gradient_pass(state, update)


class ServerStep:
    """Aggregates updates like `update`, and applies the result. It compiles at its first call."""

    def __init__(
        self, algorithm: Algorithm, chain: Chain, simulation: Simulation, update: Tree
    ) -> None:
        self._algorithm, self._chain, self._simulation = algorithm, chain, simulation
        self.update, self._aggregation = update, Aggregation(chain, update)
        self._compiled = backend.compile(self.finish, xla=simulation.xla)

    def __call__(
        self, state: Tree, rates: Rates, cohort: Cohort, sums: list[Tree], own: KeptOutputs
    ) -> tuple[Tree, dict[str, float]]:
        """Returns the next state and the round's metrics."""
        drawn = self._chain.draw(state["aggregator"], cohort.round)
        state, stacked = self._compiled(state, rates, drawn, self._aggregation.collect(sums, own))
        return state, self.metrics(cohort, np.asarray(stacked).tolist())

    def metrics(self, cohort: Cohort, numbers: Sequence[float]) -> dict[str, float]:
        """Returns a round's metrics, from the `numbers` that `finish` gave."""
        tally = dict(zip(self._tallied, numbers, strict=True))
        clients, examples, loss = len(cohort.participants), tally.pop("examples"), tally.pop("loss")
        held = sum([participant.client.examples for participant in cohort.participants])
        return {
            "clients": clients,
            "nonfinite_clients": clients - round(tally.pop("kept")),
            "lost_clients": clients - round(tally.pop("healthy")),
            "lost_examples": max(held - round(tally.pop("healthy_examples")), 0),
            "examples": round(examples),
            "train/loss": loss / examples if examples else math.nan,
            **{name: int(x) if _is_count(name, x) else x for name, x in tally.items()},
        }

    def finish(
        self, state: Tree, rates: Rates, drawn: Tree, collected: Collected
    ) -> tuple[Tree, Tensor]:
        """Returns the next state and a vector of numbers for the metrics, within a trace."""
        algorithm, chain = self._algorithm.with_rates(rates), self._chain
        aggregator, simulation = chain.with_drawn(state["aggregator"], drawn), self._simulation
        update, sums = self._aggregation.finish(aggregator, collected)
        counts = Counts(*ops.unstack(sums["counts"]))
        server = {key: part for key, part in state.items() if key != "aggregator"}
        apply = functools.partial(
            _updated, algorithm, server, update, sums[PLAIN].get(COUNTERS, {})
        )
        if chain.combiner.needs_no_clients:  # Who came is then not to be told.
            new = apply(ops.convert_to_tensor(simulation.cohort_size / simulation.population))
        else:
            usual = chain.combiner.weight(ops.convert_to_tensor(simulation.mean_examples))
            participation = sums["weight"] / (simulation.population * usual)
            # With no update, momentum alone must not move the model.
            new = ops.cond(counts.kept > 0, lambda: apply(participation), lambda: server)
        aggregator, metrics = chain.finish_stages(
            state["aggregator"], drawn, sums["tallies"], ops.cast(counts.kept, "float32")
        )
        metrics |= chain.observe(drawn, sums, update)
        delta = trees.subtract(*(algorithm.trainable(side["weights"]) for side in (new, state)))
        tally = {
            **trees.select(sums, ["examples", "loss"]),
            **trees.select(counts._asdict(), ["kept", "healthy", "healthy_examples"]),
            "model_delta_l2_norm": trees.norm(delta),
            "zero_clients": counts.zero,
            **metrics,
        }
        self._tallied = list(tally)  # They go as one tensor, because each fetch has a cost.
        stacked = ops.stack([ops.cast(value, "float64") for value in tally.values()])
        engines = {"round": state["round"], "aggregator": aggregator}
        return algorithm.end_round(new) | engines, stacked


def _updated(
    algorithm: Algorithm, server: Tree, update: Tree, counters: Tree, participation: Tensor
) -> Tree:
    """Applies the aggregate, and adds the clients' mean change, rounded, to each counter."""
    new = algorithm.server_update(server, update, participation)
    for name, change in counters.items():
        old = server["weights"][name]
        count = ops.cast(old, "int64") + ops.cast(ops.round(change), "int64")
        new = {**new, "weights": new["weights"] | {name: ops.cast(count, old.dtype)}}
    if not algorithm.server_optimizer.moving_average:
        return new
    untrained = trees.select(new["weights"], algorithm.task.untrained)
    return {**new, "optimizer": algorithm.server_optimizer.average(new["optimizer"], untrained)}


def _is_count(name: str, value: float) -> bool:
    return name.endswith("_clients") and value.is_integer()
