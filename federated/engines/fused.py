"""Runs many whole rounds in one call on JAX, and trials that differ in their rates side by side.

Clients, aggregation, noise and the server's step all stay on the devices. A round's result does
not depend on which others share its call, so a run may resume anywhere.
"""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from federated.algorithms.base import Rates
from federated.engines.server import Collected, ServerStep
from federated.executors.jax import placement, resident
from federated.executors.jax.lanes import Lanes
from federated.executors.jax.resident import Block, Lane, Layout
from federated.executors.segments import Carry
from federated.programs.training import TrainingProgram
from federated.sampling import Cohort
from federated.simulation import Simulation
from models import backend
from pipeline.prepared.clients import Clients
from training import trees
from training.distribution.jax import capacity
from training.distribution.jax.mesh import Mesh
from training.distribution.jax.trials import stack, unstack
from training.trees import Tree

MOST_ROUNDS = 16
#: A call keeps the state after each of its rounds, and its cohorts, within these bounds.
_HISTORY_BYTES, _MOST_CLIENTS = 256 << 20, 8192


class Outputs(NamedTuple):
    """Holds each trial's `last` state, and the `tallies` and `states` by round and trial."""

    last: list[Tree]
    tallies: Any
    states: Any


class FusedRounds:
    """Runs a `program` of one phase, whose clients keep nothing and whose updates are summed.

    Args:
        shared: Like what its clients are given.
        everyone: All clients, if their examples are to stay on the devices.

    Attributes:
        most_trials: How many trials are worth running side by side.
    """

    def __init__(
        self,
        program: TrainingProgram,
        server: ServerStep,
        simulation: Simulation,
        mesh: Mesh,
        shared: Tree,
        everyone: Clients | None,
    ) -> None:
        self._chain, self._server, self._mesh = program.chain, server, mesh
        self._lanes = Lanes(program, simulation, shared, len(mesh.devices))
        self.layout = Layout(simulation, mesh, self._lanes.width * len(mesh.devices), everyone)
        self._state_bytes = 4 * trees.size(shared["server"])
        self._cohort_size = simulation.cohort_size
        self.most_trials = capacity.trials(self._lanes.step_bytes) if mesh.group.size == 1 else 1
        inputs = placement.WHOLE, placement.WHOLE, placement.WHOLE, resident.SPECS
        self._compiled = jax.jit(placement.on_each(self._rounds, mesh, inputs, placement.WHOLE))

    def most_rounds(self, trials: int) -> int:
        """Returns how many rounds a call has room for."""
        most = _HISTORY_BYTES // (self._state_bytes * trials), _MOST_CLIENTS // self._cohort_size
        return max(min(MOST_ROUNDS, *most), 1)

    def start(
        self, states: list[Tree], rates: list[Rates], cohorts: Sequence[Cohort], block: Block
    ) -> Outputs:
        """Sets the devices to work on the `block` of these cohorts, and returns at once."""
        draws = [self._chain.draw(states[0]["aggregator"], cohort.round) for cohort in cohorts]
        draws += draws[:1] * (len(block.rounds) - len(draws))
        drawn = stack(draws) if draws[0] else {}
        return self._mesh.own_copy(
            self._compiled(*self._mesh.replicated((states, rates, drawn)), block)
        )

    def _rounds(self, states: list[Tree], rates: list[Rates], drawn: Tree, block: Block) -> Outputs:
        trials, length = len(states), len(block.rounds)

        @jax.jit  # So that it is traced once, for its shapes and for the loop.
        def of_each(number: Any, state: Tree) -> tuple[Tree, Any]:
            one = functools.partial(self._round, block, _entry(drawn, number), number)
            if trials == 1:
                state, tally = stack([one(_entry(state, 0), rates[0])])
            else:
                with self._lanes.own_kernels():
                    state, tally = jax.vmap(one)(state, stack(rates))
            return state, (tally, state if length > 1 else {})

        first = stack(states)
        like = jax.eval_shape(of_each, block.used, first)[1]
        last, (tallies, history) = backend.scan(of_each, first, block.used, like, length)
        return Outputs(unstack(last), tallies, history)

    def _round(
        self, block: Block, drawn: Tree, number: Any, state: Tree, rates: Rates
    ) -> tuple[Tree, Any]:
        lanes, state = self._lanes, {**state, "round": block.rounds[number].astype(jnp.int64)}
        shared = {"server": state, "rates": rates}

        def add_group(place: Any, summed: Tree) -> Tree:
            def run_lane(lane: Lane, carry: Carry) -> tuple[Carry, Tree]:
                chunk, segment = lane.chunk(block.rows), lane.segment(place)
                return lanes.run_segment(shared, chunk, segment, jnp.zeros(0), carry)

            return lanes.map(run_lane, block.lanes, Carry(summed))[0].summed

        bounds = block.bounds[number], block.bounds[number + 1]
        summed = jax.lax.fori_loop(*bounds, add_group, trees.zeros_like(lanes.output.summed))
        collected = Collected([placement.summed(summed, self._mesh)], {})
        return self._server.finish(state, rates, drawn, collected)


def _entry(tree: Any, index: Any) -> Any:
    return jax.tree.map(lambda leaf: leaf[index], tree)
