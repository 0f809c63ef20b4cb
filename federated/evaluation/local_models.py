"""This module scores each client with its personal variables, and after fine-tuning."""

import collections
import dataclasses
import itertools
from collections.abc import Callable, Container, Iterable, Iterator

import numpy as np

from federated.assembly import Assembly
from federated.client_data import Rows
from federated.evaluation import support
from federated.evaluation.own_values import OwnValues
from federated.executors import ClientInput, Executors, LocalPass, choice
from federated.programs import evaluation
from federated.programs.evaluation import EvaluationProgram, LocalTraining
from federated.sampling import Participant
from federated.tables.touched import Lookups, RowFinder
from models.heads import Sums
from models.task import Weights
from pipeline.prepared.clients import Client
from training import trees
from training.tables import layout
from training.tables.layout import Sizes

_CLIENTS_AT_ONCE = 1024
_FIT_STREAM, _TUNE_STREAM = 0, 2

#: Cuts the examples that a client is scored on into parts, each of which gets its own sums.
Cut = Callable[[Client, Iterable[Rows]], list[Iterable[Rows]]]


class LocalModels:
    """Scores clients' own models and changes no state. It draws as round 0, which training lacks.

    Args:
        fit: How a client that holds no personal variables comes by them.
        support: The share of its held-out examples that a client with no others trains on.
    """

    def __init__(
        self,
        assembly: Assembly,
        fit: LocalTraining | None,
        tune: LocalTraining | None,
        support: float,
        score_rows: int,
    ) -> None:
        self._assembly, self._support, self._score_rows = assembly, support, score_rows
        self._fit, self._tune, self._task = fit, tune, assembly.algorithm.task
        self._own = OwnValues(assembly, fit.names if fit else [])
        size = evaluation.CLIENTS_AT_ONCE
        self._simulation = dataclasses.replace(assembly.simulation, cohort_size=size)
        self._executors = Executors(choice.general(self._simulation))
        self._programs: dict[Sizes, EvaluationProgram] = {}
        self._finder = None
        if tables := self._own.by_rows:
            self._finder = RowFinder(self._task, tables, assembly.simulation, draws=False)

    def score(
        self,
        weights: Weights,
        clients: Iterable[Client],
        tuned: Container[str] = (),
        *,
        cut: Cut = lambda _, query: [query],
        rate_factor: float = 1.0,
        epochs: int | None = None,
        as_new: bool = False,
    ) -> Iterator[tuple[Client, list[Sums]]]:
        """Yields each client's sums, and for one in `tuned` also those after tuning.

        Args:
            epochs: The passes that fit personal variables, in place of the usual number.
            as_new: Whether every client divides the given examples, as if it had no others.
        """
        origin = {name: np.asarray(weights[name]) for name in self._own.names}
        planned = self._inputs(iter(clients), tuned, cut, epochs, as_new=as_new)
        for sizes, lookups in self._by_size(planned):
            flat = self._own.flat(origin, sizes)
            inputs = (
                each._replace(
                    values=self._own.vector(origin, flat, each.participant.client.id, ids)
                )
                for ids, each in lookups
            )
            small = trees.as_tensors(layout.resized(weights, sizes))
            yield from self._program(sizes, small).run(self._executors, small, inputs, rate_factor)

    def _program(self, sizes: Sizes, weights: Weights) -> EvaluationProgram:
        if sizes not in self._programs:
            trainings = [each for each in (self._fit, self._tune) if each]
            self._programs[sizes] = EvaluationProgram(
                *(self._task, self._simulation, weights, self._own.names, trainings),
                self._score_rows,
                self._finder.extras_like if self._finder else {},
            )
        return self._programs[sizes]

    def _by_size(self, inputs: Iterator[ClientInput]) -> Iterator[tuple[Sizes, Iterable[Lookups]]]:
        """Groups clients whose rows of the personal tables are padded alike."""
        if not self._finder:
            yield (), (Lookups({}, each) for each in inputs)
            return
        while block := list(itertools.islice(inputs, _CLIENTS_AT_ONCE)):
            groups = collections.defaultdict(list)
            for lookups in self._finder(0, block):
                groups[self._assembly.rows.sizes(lookups.ids)].append(lookups)
            yield from groups.items()

    def _inputs(
        self,
        clients: Iterator[Client],
        tuned: Container[str],
        cut: Cut,
        epochs: int | None,
        *,
        as_new: bool,
    ) -> Iterator[ClientInput]:
        data, population = self._simulation.data, self._assembly.cohorts.clients
        while block := list(itertools.islice(clients, _CLIENTS_AT_ONCE)):
            fitting = {c.id for c in block if self._fit and not self._own.are_held(c.id)}
            training_ids = [c.id for c in block if c.id in fitting or c.id in tuned]
            known = [] if as_new else training_ids
            in_train = {id: client for id in known if (client := population.get(id))}
            train_windows = data.windows(list(in_train.values()))
            for client, query in zip(block, data.windows(block), strict=True):
                fits, tunes = client.id in fitting, client.id in tuned
                train: Iterable[Rows] = []
                if client.id in in_train:
                    train = next(train_windows)
                elif fits or tunes:
                    seed = self._simulation.batches.seed
                    train, query = support.divide(client, query, self._support, seed)
                passes = self._passes(train, cut(client, query), epochs, fits=fits, tunes=tunes)
                yield ClientInput(Participant(client, sum(each.steps for each in passes)), passes)

    def _passes(
        self,
        train: Iterable[Rows],
        query: list[Iterable[Rows]],
        epochs: int | None,
        *,
        fits: bool,
        tunes: bool,
    ) -> list[LocalPass]:
        size, fit, tune = self._simulation.batches.batch_size, self._fit, self._tune
        scores = [evaluation.scoring_pass(part, size) for part in query]
        passes, batches = list(scores), evaluation.batches_in(train, size)
        if fit and fits:
            steps = (epochs or fit.epochs) * batches
            passes.insert(0, evaluation.training_pass(0, train, steps, _FIT_STREAM))
        if tune and tunes:
            steps = tune.epochs * batches
            passes += [
                evaluation.training_pass(int(bool(fit)), train, steps, _TUNE_STREAM),
                *scores,
            ]
        return [each for each in passes if each.steps]  # One example leaves none to learn from.
