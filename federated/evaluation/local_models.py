"""Scores each client under its own model: with its personal variables, and after fine-tuning."""

import collections
import dataclasses
import functools
import itertools
from collections.abc import Container, Iterable, Iterator, Sequence

import numpy as np
import tensorflow as tf

from federated.assembly import Assembly
from federated.client_data import Rows
from federated.engines.chunks import Work
from federated.evaluation import support
from federated.evaluation.local_program import LocalProgram, Stage, Training
from federated.evaluation.own_values import OwnValues
from federated.sampling import Visit
from federated.tables import layout
from federated.tables.layout import Sizes
from federated.tables.touched import Finder, Plan, Touch
from models.heads import Sums
from models.task import Weights
from pipeline.prepared.clients import Client

_CLIENTS_AT_ONCE = 1024


class LocalModels:
    """Only reads what training holds. Its randomness is that of round 0, which training lacks.

    Args:
        fit: How a client that holds no personal variables comes by them.
        support: The share of its held-out examples that a client with no others trains on.
    """

    def __init__(
        self,
        assembly: Assembly,
        fit: Training | None,
        tune: Training | None,
        support: float,
        score_rows: int,
    ) -> None:
        self._assembly, self._support, self._score_rows = assembly, support, score_rows
        self._trainings = {s: t for s, t in ((Stage.FIT, fit), (Stage.TUNE, tune)) if t}
        self._own = OwnValues(assembly, fit.names if fit else [])
        self._programs: dict[Sizes, LocalProgram] = {}
        self._finder = None
        if tables := self._own.by_rows:
            self._finder = Finder(assembly.algorithm.task, tables, assembly.simulation, draws=False)

    def score(
        self, weights: Weights, clients: Iterable[Client], tuned: Container[str]
    ) -> Iterator[tuple[Client, list[Sums]]]:
        """Each client's sums, and for one in `tuned` those of the same examples after tuning."""
        origin = {name: np.asarray(weights[name]) for name in self._own.names}
        weights = {name: tf.convert_to_tensor(value) for name, value in weights.items()}
        for sizes, touches in self._by_size(self._plans(iter(clients), tuned)):
            values = functools.partial(self._own.vector, origin, self._own.flat(origin, sizes))
            works = (w for c, touch in touches for w in touch.works(values(c.id, touch.ids)))
            small = layout.resized(weights, sizes)
            found = self._program(sizes, small)(small, works)
            for client, results in itertools.groupby(found, key=lambda pair: pair[0]):
                yield client, [sums for _, sums in results]

    def _program(self, sizes: Sizes, weights: Weights) -> LocalProgram:
        if sizes not in self._programs:
            self._programs[sizes] = LocalProgram(
                *(self._assembly.algorithm.task, self._assembly.simulation, weights),
                *(self._own.names, self._trainings, self._score_rows),
                extras=self._finder.extras if self._finder else {},
            )
        return self._programs[sizes]

    def _by_size(
        self, plans: Iterator[tuple[Client, Plan]]
    ) -> Iterator[tuple[Sizes, Iterable[tuple[Client, Touch]]]]:
        """Groups of clients whose rows of the personal tables are padded alike."""
        if not self._finder:
            yield (), ((client, Touch({}, {}, plan)) for client, plan in plans)
            return
        while block := dict(itertools.islice(plans, _CLIENTS_AT_ONCE)):
            groups = collections.defaultdict(list)
            for client, touch in zip(block, self._finder(list(block.values())), strict=True):
                groups[self._assembly.rows.sizes(touch.ids)].append((client, touch))
            yield from groups.items()

    def _plans(
        self, clients: Iterator[Client], tuned: Container[str]
    ) -> Iterator[tuple[Client, Plan]]:
        data, train = self._assembly.simulation.data, self._assembly.cohorts.clients
        while block := list(itertools.islice(clients, _CLIENTS_AT_ONCE)):
            plans = [self._stages(client, client.id in tuned) for client in block]
            trains = [any(stage in self._trainings for stage in stages) for stages in plans]
            twins = [train.get(c.id) if t else None for c, t in zip(block, trains, strict=True)]
            train_windows = data.windows([twin for twin in twins if twin])
            for number, query in enumerate(data.windows(block)):
                client = block[number]
                learn: Iterable[Rows] = []
                if twins[number]:
                    learn = next(train_windows)
                elif trains[number]:
                    seed = self._assembly.simulation.batches.seed
                    learn, query = support.divide(client, query, self._support, seed)
                yield client, functools.partial(self._works, client, plans[number], learn, query)

    def _stages(self, client: Client, tuned: bool) -> list[Stage]:
        fits = Stage.FIT in self._trainings and not self._own.are_held(client.id)
        return [Stage.FIT] * fits + [Stage.SCORE] + [Stage.TUNE, Stage.SCORE] * tuned

    def _works(
        self, client: Client, stages: Sequence[Stage], learn: Iterable[Rows], query: Iterable[Rows]
    ) -> Iterator[Work]:
        shuffled = self._assembly.simulation.batches
        in_order = dataclasses.replace(shuffled, shuffle=False)
        to_learn, to_score = (
            sum(-(-len(rows[0]) // shuffled.batch_size) for rows in part) for part in (learn, query)
        )
        # A client with a single example has none to learn from.
        for place, stage in enumerate(s for s in stages if s is Stage.SCORE or to_learn):
            if stage is Stage.SCORE:
                total = to_score
                seed, steps = in_order.plan(0, client, query, total)
            else:
                total = self._trainings[stage].epochs * to_learn
                seed, steps = shuffled.plan(0, client, learn, total, stream=stage)
            phase = Stage.SCORE_AS_LOADED if stage is Stage.SCORE and not place else stage
            yield Work(Visit(client, total), None, phase, stage is Stage.SCORE, seed, total, steps)
