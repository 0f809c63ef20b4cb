"""Starts fused rounds before they are asked for, and hands out their results one at a time.

Rounds run ahead only up to the next evaluation or checkpoint, as that may change or end the run.
"""

import dataclasses
import functools
import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from federated.algorithms.base import Rates
from federated.config import FederatedConfig
from federated.engines import Ahead
from federated.engines.fused import FusedRounds
from federated.executors.jax.resident import Block
from federated.sampling import Cohort
from training import trees
from training.distribution.process_group import ProcessGroup
from training.trees import Tree


class _Planned(NamedTuple):
    cohorts: Sequence[Cohort]
    block: Block
    seconds: float


@dataclasses.dataclass
class Scheduler:
    """Cuts a run's rounds into calls. It lays out the next while the devices work on one."""

    fused: FusedRounds
    cohort_of: Callable[[int], Cohort]
    settings: FederatedConfig
    group: ProcessGroup
    _planned: _Planned | None = None

    def start(self, states: list[Tree], rates: list[Rates], round: int) -> list[Ahead] | None:
        """Starts each trial's rounds from `round` on. Returns None if that one is too large."""
        call = self.call(states, rates, round)
        return [_Position(call, n, 0, state) for n, state in enumerate(states)] if call else None

    def call(self, states: list[Tree], rates: list[Rates], round: int) -> "_Call | None":
        # A worker that cannot read must say so now: inside a call, the others could not hear it.
        with self.group.together(f"the clients of round {round}"):
            planned = self.plan(round, len(states))
        return planned and _Call(self, planned, states, rates)

    def plan(self, round: int, trials: int) -> _Planned | None:
        """Lays out the rounds of the call that begins with `round`, unless it just has."""
        most, known = self.fused.most_rounds(trials), self._planned
        if known and known.cohorts[0] is self.cohort_of(round) and len(known.block.rounds) == most:
            return known
        began, last = time.perf_counter(), min(round + most - 1, self.pause(round))
        cohorts = self.fused.layout.fitting(list(map(self.cohort_of, range(round, last + 1))))
        if not cohorts:
            return None
        block = self.fused.layout.block(cohorts, most)
        self._planned = _Planned(cohorts, block, time.perf_counter() - began)
        return self._planned

    def pause(self, round: int) -> int:
        """Returns the first round from this one on after which the run does more than go on."""
        settings = self.settings
        cadences = settings.rounds_per_eval, settings.rounds_per_checkpoint
        ends = [settings.rounds, *(round + -round % each for each in cadences)]
        ends += [x for each in settings.profile_rounds for x in (each - 1, each)]
        return min(end for end in ends if end >= round)


class _Call:
    """Is one call's rounds, which the devices have been set to work on."""

    following: "_Call | None" = None

    def __init__(
        self, scheduler: Scheduler, planned: _Planned, states: list[Tree], rates: list[Rates]
    ) -> None:
        self._scheduler, self.cohorts, self.rates = scheduler, planned.cohorts, rates
        began = time.perf_counter()
        with scheduler.group.connected():
            self._outputs = scheduler.fused.start(states, rates, planned.cohorts, planned.block)
        self._history, self._structure = jax.tree.flatten(self._outputs.states)
        self.seconds = planned.seconds + time.perf_counter() - began

    @functools.cached_property
    def tallies(self) -> list[list[list[float]]]:
        """Waits for the numbers of each round and trial, once the next call is under way."""
        scheduler, round = self._scheduler, self.cohorts[-1].round
        # Workers meet between rounds, and would wait there for a call that had run ahead.
        if scheduler.pause(round) > round and scheduler.group.size == 1:
            self.following = scheduler.call(self._outputs.last, self.rates, round + 1)
        elif round < scheduler.settings.rounds:
            scheduler.plan(round + 1, len(self.rates))
        began = time.perf_counter()
        with scheduler.group.connected():
            tallies = np.asarray(self._outputs.tallies).tolist()
        self.seconds += time.perf_counter() - began
        return tallies

    def state(self, number: int, trial: int) -> Tree:
        if number == len(self.cohorts) - 1:
            return self._outputs.last[trial]
        return self._structure.unflatten([_StoredLeaf(x, (number, trial)) for x in self._history])


class _Position(NamedTuple):
    """Marks a trial's next round in a call, which goes on from the state `before`."""

    call: _Call
    trial: int
    number: int
    before: Tree

    def continues(self, state: Tree, rates: Rates, round: int) -> bool:
        call = self.call
        is_next = call.cohorts[self.number].round == round and call.rates[self.trial] is rates
        return is_next and all(state[key] is part for key, part in self.before.items())

    def take(self) -> tuple[Tree, list[float], float, Ahead | None]:
        call, trial, number, _ = self
        tally, state = call.tallies[number][trial], call.state(number, trial)
        following: Ahead | None = _Position(call, trial, number + 1, state)
        if number + 1 == len(call.cohorts):
            following = _Position(call.following, trial, 0, state) if call.following else None
        return state, tally, call.seconds / len(call.cohorts) / len(call.rates), following


class _StoredLeaf(trees.Deferred):
    """Stands for a leaf of a state between two evaluations, which is seldom read."""

    def __init__(self, history: jax.Array, index: tuple[int, int]) -> None:
        self._history, self._index = history, index

    @property
    def shape(self) -> tuple[int, ...]:
        return self._history.shape[2:]

    @property
    def dtype(self) -> Any:
        return self._history.dtype

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self._history[self._index], dtype)
