"""The federated trainer runs one round at a time: it samples, reads ahead, retries and profiles."""

import contextlib
import copy
import logging
import math
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any, cast

from federated import columns
from federated.algorithms.base import Algorithm, Rates
from federated.cohorts import Cohorts
from federated.divergence import LostUpdates
from federated.engines import RoundEngine, RoundResult
from federated.engines.compiled import CompiledEngine
from federated.memories import Memories
from federated.privacy.budget import Budget
from federated.sampling import Cohort
from models import backend
from pipeline.errors import Diverged
from training import trees
from training.control.profiler import profiling
from training.control.trainer import Due, Trainer
from training.runs.writers import Row
from training.trees import Tree

log = logging.getLogger("fedbeam")

FIRST_RETRY_SECONDS = 0.5
_PRIVACY = "privacy"


class RoundTrainer(Trainer):
    """Advances an engine round by round, when `training.control.loop` asks it to."""

    def __init__(
        self,
        engine: RoundEngine,
        cohorts: Cohorts,
        memories: Memories | None,
        budget: Budget | None,
        prefetch: Callable[[Cohort], None],
        profile_folder: str,
        algorithm: Algorithm,
        result: dict[str, Any],
    ) -> None:
        self._engine, self._prefetch, self._settings = engine, prefetch, cohorts.settings
        self._cohort = cohorts.recent
        self.attachment = self._memories = memories
        self._budget, self._profile_folder = budget, profile_folder
        self.secret = budget.mechanism.secret if budget else None
        self._task = algorithm.task
        self._client_optimizer = algorithm.client_optimizer
        self._server_optimizer = algorithm.server_optimizer
        self._result, self._population = result, len(cohorts.clients)
        # A user's own algorithm may read a rate as it is made, and TFF compiles them in.
        self.takes_rates = (
            self._settings.engine != "tff" and ":" not in self._settings.algorithm.name
        )
        self._begin()

    def client_rate(self) -> float:
        return self._client_optimizer.learning_rate

    def restart(self, rates: Mapping[str, float]) -> None:
        client, server = rates["client_optimizer"], rates["server_optimizer"]
        self._client_optimizer = self._client_optimizer.with_rate(client)
        self._server_optimizer = self._server_optimizer.with_rate(server)
        if isinstance(self._engine, CompiledEngine):
            self._engine.rates = trees.as_tensors(Rates(client=client, server=server))
        if self._memories:
            self._memories.forget()
        self._begin()

    def most_trials(self) -> int:
        engine, scoring = self._engine, self._settings.client_eval
        if not (self.takes_rates and isinstance(engine, CompiledEngine) and engine.scheduler):
            return 1
        # Clients that fine-tune or fit their own variables are scored at this trainer's rate.
        is_own = self._budget or self._settings.personal or (scoring and scoring.fine_tune)
        return 1 if is_own else engine.scheduler.fused.most_trials

    def twin(self, rates: Mapping[str, float]) -> "RoundTrainer":
        assert isinstance(self._engine, CompiledEngine)
        other = copy.copy(self)
        other._engine = self._engine.twin()
        other.restart(rates)
        return other

    def begin_together(self, due: Sequence[Due], width: int) -> None:
        engines = [cast(CompiledEngine, cast(RoundTrainer, x.trainer)._engine) for x in due]
        engines[0].begin_together(engines, [x.state for x in due], due[0].stop, width)

    @property
    def _is_fused(self) -> bool:
        return isinstance(self._engine, CompiledEngine) and self._engine.scheduler is not None

    def _begin(self) -> None:
        is_static = not (self.client_rate() and self._server_optimizer.learning_rate)
        self.guard = LostUpdates(
            self._settings, self._cohort, self._population, is_static=is_static
        )
        self._warned = False

    def initialize(self) -> Tree:
        state = self._engine.initialize()
        return {**state, _PRIVACY: self._budget.state()} if self._budget else state

    def restored(self, state: Tree) -> None:
        self._task.load(state["weights"])
        self._cohort.cache_clear()  # Under privacy they follow the key, which has just been read.
        if self._budget:
            self._budget.restore(state[_PRIVACY])

    def advance(self, state: Tree, start: int, stop: int) -> tuple[Tree, dict[str, float]]:
        assert stop == start + 1, "each round has a row of its own"
        profiled = self._profile_folder and stop in self._settings.profile_rounds
        profile = profiling(self._profile_folder) if profiled else None
        with profile or contextlib.nullcontext():
            outcome = self._with_retries({k: v for k, v in state.items() if k != _PRIVACY}, stop)
        self._check(stop, outcome.metrics)
        for variable, ids, rows in outcome.writes:
            variable.write(ids, rows)
        if self._memories:
            for client_id, memory in outcome.memories.items():
                self._memories[client_id] = memory
        metrics = {**outcome.metrics, **self._cohort(stop).metrics, **self._rates(state, stop)}
        timed = {} if outcome.seconds is None else {"seconds": outcome.seconds}
        return state | outcome.state, columns.shortened(metrics) | timed

    def evaluated(self, state: Tree, row: Row) -> Tree:
        if not self._server_optimizer.plateau:
            return state
        return {**state, "optimizer": self._server_optimizer.evaluated(state["optimizer"], row)}

    def scores(self, done: int) -> dict[str, float]:
        return self._budget.metrics(done) if self._budget else {}

    def result(self, rows: Sequence[Row]) -> dict[str, Any]:
        return self._result | ({"privacy": self._budget.result(rows)} if self._budget else {})

    def _rates(self, state: Tree, round: int) -> dict[str, float]:
        """Returns the rates that vary. Only the server optimizer's state bears on its rate."""
        both = {
            "learning_rate": self._server_optimizer,
            "client_learning_rate": self._client_optimizer,
        }
        own = trees.as_tensors(state["optimizer"]) if self._server_optimizer.plateau else {}
        return {
            column: float(optimizer.rate(own, round))
            for column, optimizer in both.items()
            if optimizer.rate_varies
        }

    def _check(self, round: int, metrics: dict[str, float]) -> None:
        if (lost := metrics["nonfinite_clients"]) and not self._warned:
            self._warned = True
            log.warning(
                "round %d: %d of %d clients diverged and were left out, as any later ones will "
                "be. Lower federated.client_optimizer.learning_rate.",
                *(round, lost, metrics["clients"]),
            )
        if not math.isfinite(metrics["model_delta_l2_norm"]):
            raise Diverged(
                f"Training diverged in round {round}. Lower the learning_rate of "
                "federated.server_optimizer or client_optimizer, and start again with --overwrite."
            )

    def _with_retries(self, state: Tree, round: int) -> RoundResult:
        failures, most = 0, self._settings.max_retries
        while True:
            try:
                cohort = self._cohort(round)
                if round < self._settings.rounds and not (failures or self._is_fused):
                    self._prefetch(self._cohort(round + 1))
                return self._engine.next(state, cohort)
            except backend.TRANSIENT_ERRORS as error:
                if failures == most:
                    raise
                cause = f"{type(error).__name__}: {error.message.strip().partition(chr(10))[0]}"
                log.warning(
                    "round %d failed (%s). Retry %d of %d.", round, cause, failures + 1, most
                )
                time.sleep(min(FIRST_RETRY_SECONDS * 2**failures, 60))
                failures += 1
