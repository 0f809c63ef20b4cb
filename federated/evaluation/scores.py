"""Chooses how a federated run is scored."""

import collections
import dataclasses
import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from federated import optimizers
from federated.assembly import Assembly
from federated.config import FederatedConfig
from federated.evaluation.config import ClientEval
from federated.evaluation.local_models import LocalModels
from federated.evaluation.seen import Seen
from federated.evaluation.summary import Metrics, summarize
from federated.personal import Personalized
from federated.programs.evaluation import LocalTraining
from models.metrics import naming
from pipeline.prepared.clients import Client
from training import trees
from training.distribution.evaluation import Evaluator
from training.experiment import Experiment
from training.optimizers.schedules import RateSchedule
from training.runs import served
from training.trees import Tree


def scorer(
    experiment: Experiment, settings: FederatedConfig, assembly: Assembly, pooled: Evaluator
) -> Callable[[Tree, str], dict[str, Any]]:
    if settings.client_eval or settings.personal:
        return _ClientScorer(experiment, settings, assembly, pooled)
    return pooled


class _ClientScorer:
    def __init__(
        self,
        experiment: Experiment,
        settings: FederatedConfig,
        assembly: Assembly,
        pooled: Evaluator,
    ) -> None:
        self._experiment, self._settings, self._pooled = experiment, settings, pooled
        self._chosen: dict[str, tuple[dict[str, Client], Seen]] = {}
        fit, self._tune = local_trainings(settings, assembly)
        self._personal = fit.names if fit else []
        support = (settings.client_eval or ClientEval()).support
        rows = min(settings.eval_batch_size, usual_size(experiment))
        self._models = LocalModels(assembly, fit, self._tune, support, rows)
        self._cohorts = cohorts = assembly.cohorts
        if not settings.privacy:
            # A sampler of its own, as going back in time sends fedbuff's clock to its start.
            size, seed = settings.clients_per_round, experiment.seed
            sampler = assembly.algorithm.sampler(cohorts.clients, size, seed)
            self._cohorts = dataclasses.replace(cohorts, sampler=sampler)

    def __call__(self, state: Tree, split: str) -> dict[str, Any]:
        task, personal, state = self._experiment.task, self._settings.personal, trees.fetched(state)
        if split not in self._chosen:
            self._chosen[split] = self._choose(split)
        chosen, seen = self._chosen[split]
        # With personal variables there is no one model, so the split's scores need every client.
        clients = self._experiment.reader.clients(split) if personal else chosen.values()
        total: dict[str, Any] = collections.defaultdict(float)
        metrics: dict[str, list[Metrics]] = {}
        tuned = chosen if self._tune else ()
        # Clients' variables go from the server's, and not from any average of those.
        weights = served.of_state(state) | trees.select(state["weights"], self._personal)
        for client, sums in self._models.score(weights, clients, tuned):
            for name, value in sums[0].items() if personal else ():
                total[name] += value
            if client.id in chosen:
                metrics[client.id] = [task.metrics(each) for each in sums]
        scores = task.metrics(total) if personal else self._pooled(state, split)
        if not self._settings.client_eval:
            return scores
        groups = self._by_group(metrics, seen.by(int(state["round"])))
        return naming.apart(scores, groups) | groups

    def _choose(self, split: str) -> tuple[dict[str, Client], Seen]:
        """Chooses the clients that are reported on, which are the same in every round."""
        clients, section = self._experiment.reader.clients(split), self._settings.client_eval
        count = min(section.max_clients, len(clients)) if section else 0
        rng = np.random.default_rng([self._experiment.seed, 0, 3])
        numbers = np.sort(rng.choice(len(clients), count, replace=False, shuffle=False))
        chosen = {client.id: client for client in map(clients.__getitem__, numbers.tolist())}
        return chosen, Seen(self._cohorts, (id for id in chosen if self._cohorts.clients.get(id)))

    def _by_group(self, metrics: Mapping[str, list[Metrics]], seen: set[str]) -> dict[str, Any]:
        before, after = {}, {}
        for group, wanted in (("seen", True), ("unseen", False)):
            members = [each for id, each in metrics.items() if (id in seen) == wanted]
            before[group] = summarize([each[0] for each in members])
            if self._tune:
                after[group] = summarize([each[1] for each in members])
                after[group]["improved_clients"] = sum(b["loss"] < a["loss"] for a, b in members)
        return before | {"fine_tuned": after} if after else before


def local_trainings(
    settings: FederatedConfig, assembly: Assembly
) -> tuple[LocalTraining | None, LocalTraining | None]:
    """Returns how a client fits its personal variables, and how it fine-tunes."""
    algorithm, fit, tune = assembly.algorithm, None, None
    # A rate that has decayed to nothing by the last round would fit nothing.
    optimizer = dataclasses.replace(algorithm.client_optimizer, schedule=RateSchedule())
    rate: Callable[[], float] | None = assembly.trainer.client_rate
    if settings.personal:
        assert isinstance(algorithm, Personalized)
        fit = LocalTraining(algorithm.names, optimizer, settings.personal.epochs, rate)
    if section := settings.client_eval and settings.client_eval.fine_tune:
        if own := optimizers.for_tuning(settings):
            optimizer, rate = own(), None
        every = algorithm.task.trainable + algorithm.task.untrained
        tune = LocalTraining(every, optimizer, section.epochs, rate)
    return fit, tune


def usual_size(experiment: Experiment) -> int:
    """Returns a batch size that scores most held-out clients at once, with little padding."""
    splits = experiment.reader.manifest.splits
    held_out = [splits[name] for name in ("validation", "test") if splits[name].clients]
    return math.ceil(1.5 * max(s.examples / s.clients for s in held_out or [splits["train"]]))
