"""Scores the baseline in which each client trains the same model on its own examples only.

A fixed length would make this a straw man, too short for large clients and too long for small ones.
So each is scored at several lengths, and keeps the one with the least validation loss.
"""

import dataclasses
import itertools
import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from federated.client_data import Rows
from federated.config import FederatedConfig
from federated.divergence import exploded
from federated.evaluation import support
from federated.evaluation.sample import Member, Sample, sample_scores
from federated.executors import ClientInput, Executors
from federated.programs import evaluation
from federated.programs.evaluation import EvaluationProgram
from federated.sampling import Participant
from federated.simulation import Simulation
from models.heads import Sums
from models.task import Task, Weights
from pipeline.prepared.clients import Client
from pipeline.runtime.progress import Progress

_MOST_STEPS = 1000
#: Steps times weights, for all clients. A step here writes every row of a table, unlike a round's.
_MOST_WRITES = 5e10
#: A client's model is scored after these shares of its steps.
_STOPS = (1 / 81, 1 / 27, 1 / 9, 1 / 3, 1)
#: With fewer validation examples a client would choose by chance, so it goes by all the clients'.
_ENOUGH_TO_CHOOSE = 20
#: The share of its examples that a client trains on, if the rest must serve for validation.
_KEPT = 0.8


def affordable_steps(
    settings: FederatedConfig, mean_examples: float, weights: int, clients: int
) -> int:
    """Returns a client's part of the steps that the run took; 0 if that is not even one pass."""
    per_epoch = math.ceil(mean_examples / settings.batch_size)
    per_round = min(settings.local_epochs * per_epoch, settings.max_local_steps or math.inf)
    total = min(settings.rounds * settings.clients_per_round * per_round, _MOST_WRITES / weights)
    steps = min(int(total / clients), _MOST_STEPS)
    return steps if steps >= min(per_epoch, _MOST_STEPS) else 0


class _Curve(NamedTuple):
    """Holds one client's `losses`, summed over its validation `examples`, and `sums`, by stop."""

    losses: np.ndarray
    examples: float
    sums: list[Sums]


@dataclasses.dataclass(frozen=True)
class SampleScorer:
    """Scores one shared model and the clients' own on the same examples, by one `program`."""

    task: Task
    simulation: Simulation
    executors: Executors
    program: EvaluationProgram
    sample: Sample

    def shared(self, weights: Weights) -> dict[str, Any]:
        inputs = (self._input(each, []) for each in self.sample.members(self.simulation.data))
        results = self.program.run(self.executors, weights, inputs)
        return sample_scores(self.task, (sums for _, (sums,) in results))

    def alone(self, start: Weights, steps: int) -> dict[str, Any]:
        """Returns the scores, and the `steps` after which each client's model was kept."""
        stops, curves = sorted({math.ceil(share * steps) for share in _STOPS}), []
        inputs = (self._input(each, stops) for each in self.sample.members(self.simulation.data))
        with Progress("training alone", "client", len(self.sample.clients)) as progress:
            for _, sums in self.program.run(self.executors, start, inputs):
                curves.append(_curve(sums, len(stops)))
                progress.update(len(curves))
        best = _best_stops(curves)
        kept = (curve.sums[place] for curve, place in zip(curves, best, strict=True))
        lengths = {"most_steps": steps, "steps": [stops[place] for place in best]}
        return sample_scores(self.task, kept) | lengths

    def _input(self, member: Member, stops: Sequence[int]) -> ClientInput:
        """Trains to each stop, and there scores the query and any validation examples."""
        (client, train, query), size = member, self.simulation.batches.batch_size
        validation: Iterable[Rows] = []
        if stops and not self._has_validation(client):
            train, validation = support.divide(client, train, _KEPT, self.sample.seed)
        elif stops and (held_out := self.sample.in_split(client, "validation")):
            validation = next(self.simulation.data.windows([held_out]))
        scores = [evaluation.scoring_pass(part, size) for part in (query, validation)]
        scores = [each for each in scores if each.steps]
        passes = [] if stops else scores
        per_epoch = evaluation.batches_in(train, size) if stops else 0
        for stream, (done, stop) in enumerate(itertools.pairwise([0, *stops])):
            if per_epoch:  # One with a single example may have none for this.
                more = evaluation.training_pass(0, train, stop - done, stream)
                passes.append(more._replace(skipped=done % per_epoch))
            passes += scores
        return ClientInput(Participant(client, sum(each.steps for each in passes)), passes)

    def _has_validation(self, client: Client) -> bool:
        """Tells whether the validation split is neither the scored one nor other clients' only."""
        has_split = self.sample.split == "test" and len(self.sample.reader.clients("validation"))
        return bool(has_split and self.sample.in_split(client, "train"))


def _curve(sums: list[Sums], stops: int) -> _Curve:
    if len(sums) == stops:
        return _Curve(np.zeros(stops), 0, sums)
    losses = np.array([float(each["loss"]) for each in sums[1::2]])
    return _Curve(losses, float(sums[1]["examples"]), sums[::2])


def _best_stops(curves: Sequence[_Curve]) -> list[int]:
    """A client that diverged has no say in the others' stop, and takes none where it had."""
    losses = np.array([curve.losses for curve in curves])
    counts = np.array([[curve.examples] for curve in curves])
    scored = np.array([[sums["loss"] for sums in curve.sums] for curve in curves])
    is_finite = np.isfinite(losses) & np.isfinite(scored)
    lowest = np.min(losses / np.maximum(counts, 1), where=is_finite & (counts > 0), initial=1e30)
    is_healthy = is_finite & ~exploded(losses, counts, lowest)
    together = losses[is_healthy.all(axis=1)].sum(axis=0)
    shared = np.where(is_healthy, together, np.inf)
    return list(map(_least, np.where(counts >= _ENOUGH_TO_CHOOSE, losses, shared)))


def _least(losses: np.ndarray) -> int:
    """Returns the last index of the least loss, and that of a NaN only if all diverged."""
    return len(losses) - 1 - int(np.argmin(np.nan_to_num(losses, nan=np.inf)[::-1]))
