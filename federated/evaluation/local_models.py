"""Scores each client under its own model: with its personal variables, and after fine-tuning."""

import dataclasses
import itertools
from collections.abc import Container, Iterable, Iterator, Sequence

import numpy as np

from federated.assembly import Assembly
from federated.client_data import Rows
from federated.engines.chunks import Work
from federated.evaluation import support
from federated.evaluation.local_program import LocalProgram, Stage, Training
from federated.personal import Kept
from federated.sampling import Visit
from models.heads import Sums
from models.task import Weights
from pipeline.clients import Client
from training import trees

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
        self._assembly, self._support = assembly, support
        self._trainings = {s: t for s, t in ((Stage.FIT, fit), (Stage.TUNE, tune)) if t}
        task, names = assembly.algorithm.task, fit.names if fit else []
        self._program = LocalProgram(task, assembly.simulation, names, self._trainings, score_rows)
        personal = trees.select(task.initial_weights(), names)
        self._initial = trees.ravel(personal).numpy() if personal else np.zeros(0, np.float32)

    def score(
        self, weights: Weights, clients: Iterable[Client], tuned: Container[str]
    ) -> Iterator[tuple[Client, list[Sums]]]:
        """Each client's sums, and for one in `tuned` those of the same examples after tuning."""
        found = self._program(weights, self._works(iter(clients), tuned))
        for client, results in itertools.groupby(found, key=lambda pair: pair[0]):
            yield client, [sums for _, sums in results]

    def _works(self, clients: Iterator[Client], tuned: Container[str]) -> Iterator[Work]:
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
                yield from self._client_works(client, plans[number], learn, query)

    def _stages(self, client: Client, tuned: bool) -> list[Stage]:
        fits = Stage.FIT in self._trainings and np.array_equal(self._held(client), self._initial)
        return [Stage.FIT] * fits + [Stage.SCORE] + [Stage.TUNE, Stage.SCORE] * tuned

    def _client_works(
        self, client: Client, stages: Sequence[Stage], learn: Iterable[Rows], query: Iterable[Rows]
    ) -> Iterator[Work]:
        shuffled = self._assembly.simulation.batches
        in_order, memory = dataclasses.replace(shuffled, shuffle=False), self._held(client)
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
            yield Work(
                Visit(client, total), memory, phase, stage is Stage.SCORE, seed, total, steps
            )

    def _held(self, client: Client) -> np.ndarray:
        algorithm, memories = self._assembly.algorithm, self._assembly.engine.memories
        if isinstance(algorithm, Kept) and memories:
            return memories[client.id][algorithm.place]
        return self._initial
