"""The round loop: samples a cohort, reads the next one ahead, and retries and profiles rounds."""

import contextlib
import functools
import logging
import math
import time
from collections.abc import Callable, Sequence

import tensorflow as tf

from federated.config import FederatedConfig
from federated.engines import Engine
from federated.sampling import Cohort, Sampler
from pipeline.clients import Client, Clients
from pipeline.errors import InputError
from training.trees import Tree

log = logging.getLogger("fedbeam")

#: What a lost worker or a flaky file system raises.
TRANSIENT_ERRORS = (
    tf.errors.AbortedError,
    tf.errors.DeadlineExceededError,
    tf.errors.FailedPreconditionError,
    tf.errors.InternalError,
    tf.errors.UnavailableError,
)
FIRST_RETRY_SECONDS = 0.5


class RoundTrainer:
    """Advances an engine round by round, for `training.controller`."""

    def __init__(
        self,
        engine: Engine,
        clients: Clients,
        sampler: Sampler,
        prefetch: Callable[[Sequence[Client]], None],
        settings: FederatedConfig,
        profile_folder: str,
    ) -> None:
        self._engine, self._prefetch, self._settings = engine, prefetch, settings
        self._profile_folder = profile_folder
        self._warned = False

        @functools.lru_cache(maxsize=2)
        def cohort(round: int) -> Cohort:
            return Cohort(round, [clients[number] for number in sampler(round).tolist()])

        self._cohort = cohort

    def initialize(self) -> Tree:
        return self._engine.initialize()

    def advance(self, state: Tree, start: int, stop: int) -> tuple[Tree, dict[str, float]]:
        assert stop == start + 1, "each round has a row of its own"
        profiled = stop in self._settings.profile_rounds
        profile = tf.profiler.experimental.Profile(self._profile_folder) if profiled else None
        with profile or contextlib.nullcontext():
            state, metrics = self._with_retries(state, stop)
        if (lost := metrics["nonfinite_clients"]) and not self._warned:
            self._warned = True
            log.warning(
                "round %d: %d of %d clients diverged and were left out, as any later ones will "
                "be. Lower federated.client_optimizer.learning_rate.",
                *(stop, lost, metrics["clients"]),
            )
        if not math.isfinite(metrics["model_delta_l2_norm"]):
            raise InputError(
                f"Training diverged in round {stop}. Lower the learning_rate of "
                "federated.server_optimizer or client_optimizer, and start again with --overwrite."
            )
        return state, metrics

    def _with_retries(self, state: Tree, round: int) -> tuple[Tree, dict[str, float]]:
        failures, most = 0, self._settings.max_retries
        while True:
            try:
                cohort = self._cohort(round)
                if round < self._settings.rounds and not failures:
                    self._prefetch(self._cohort(round + 1).clients)
                return self._engine.next(state, cohort)
            except TRANSIENT_ERRORS as error:
                if failures == most:
                    raise
                cause = f"{type(error).__name__}: {error.message.strip().partition(chr(10))[0]}"
                log.warning(
                    "round %d failed (%s). Retry %d of %d.", round, cause, failures + 1, most
                )
                time.sleep(min(FIRST_RETRY_SECONDS * 2**failures, 60))
                failures += 1
