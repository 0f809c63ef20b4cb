"""Scores the baseline in which each client trains the same model on its own examples only.

The run's own settings would make this a straw man. Its clients' rate suits the server's optimizer,
and any one length is too short for large clients or too long for small ones. So the rate and each
client's length are chosen by validation loss.
"""

import contextlib
import copy
import dataclasses
import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from federated import optimizers
from federated.client_data import ClientData, Rows
from federated.config import FederatedConfig
from federated.divergence import exploded
from federated.evaluation import support
from federated.evaluation.blocks import Blocks
from federated.evaluation.jackknife import Tally
from federated.evaluation.scores import usual_size
from federated.executors import ClientInput, Executors, LocalPass
from federated.executors.tensorflow import TensorFlowExecutor
from federated.executors.threads import Threads
from federated.local_batches import LocalBatches
from federated.parts import Parts
from federated.programs import evaluation
from federated.programs.evaluation import EvaluationProgram, LocalTraining
from federated.sampling import Participant
from federated.simulation import Simulation
from models.heads import Sums
from models.task import Weights
from pipeline.prepared.clients import Client
from pipeline.reader import CACHE_BYTES
from pipeline.runtime.progress import Progress
from training.experiment import Experiment
from training.gradients import use_xla
from training.optimizers.schedules import RateSchedule

_MOST_STEPS, _MOST_EPOCHS = 1000, 200
#: Steps times weights, for all clients. A step here writes every row of a table, unlike a round's.
_MOST_WRITES = 5e10
#: A client's model is scored after these shares of its steps.
_STOPS = (1 / 81, 1 / 27, 1 / 9, 1 / 3, 1)
#: Rates are tried for this share of the steps, this many times apart, and so far up and down.
_PILOT, _RATE_RATIO, _MOST_RUNGS = 1 / 9, 4.0, 6
#: The loss is still falling if the last stop took this share off it.
_FALL = 0.01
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
    total = settings.rounds * settings.clients_per_round * per_round
    steps = min(int(total / clients), most_steps(per_epoch, weights, clients))
    return steps if steps >= min(per_epoch, _MOST_STEPS) else 0


def most_steps(per_epoch: int, weights: int, clients: int) -> int:
    """Returns the most steps that a client takes, unless the config asks for more."""
    return min(_MOST_STEPS, _MOST_EPOCHS * per_epoch, int(_MOST_WRITES / weights / clients))


class _Curve(NamedTuple):
    """Holds one client's `losses` by stop, summed over its validation `examples`."""

    losses: np.ndarray
    examples: float


class _Choice(NamedTuple):
    """Holds the `steps`, among `stops`, at which each client did best, and their total `loss`.

    Attributes:
        is_falling: Whether the last of the stops still lowered that loss.
    """

    loss: float
    rate_factor: float
    stops: Sequence[int]
    steps: list[int]
    is_falling: bool


class AloneTrainer:
    """Trains each client of a sample from `start`. Its threads end when `stack` closes."""

    def __init__(
        self,
        experiment: Experiment,
        settings: FederatedConfig,
        sample: Blocks,
        start: Weights,
        steps: int,
        stack: contextlib.ExitStack,
    ) -> None:
        task, reader = experiment.task, experiment.reader
        self._task, self._sample, self._start, self._steps = task, sample, start, steps
        self._learners = list(sample.clients)
        self._per_epoch: dict[tuple[Client, bool], int] = {}
        # A size meant as "all of them" should not all be padding.
        self._size = size = min(settings.batch_size, reader.clients("train").most_examples())
        self._data = ClientData(reader.preprocessor.in_blocks(task.layout), size, CACHE_BYTES)
        stack.callback(self._data.close)
        threads = stack.enter_context(contextlib.closing(Threads(len(sample.clients))))
        train = reader.manifest.splits["train"]
        # It sizes the chunks, so it counts an example as often as a client goes through it.
        examples = max(train.examples / train.clients, steps * size)
        batches = LocalBatches(experiment.seed, size, 1, settings.shuffle)
        xla = use_xla(task, settings.xla, is_padded=True)
        simulation = Simulation(
            self._data, batches, threads, train.clients, threads.count, examples, xla
        )
        given = optimizers.for_training_alone(settings)
        # The schedule of the clients' optimizer goes by rounds, and here there are none.
        usual = dataclasses.replace(Parts.of(settings).client_optimizer(), schedule=RateSchedule())
        self._optimizer, self._is_rate_given = given() if given else usual, bool(given)
        training = LocalTraining(task.trainable + task.untrained, self._optimizer, 1)
        rows = min(usual_size(experiment), settings.eval_batch_size)
        self._program = EvaluationProgram(task, simulation, start, [], [training], rows)
        self._executors = Executors(TensorFlowExecutor(simulation))

    def tuning(self, weights: Weights, learners: Sequence[Client]) -> Self:
        """Returns a trainer that starts from `weights`, in which all other clients take no step."""
        other = copy.copy(self)
        other._start, other._learners = weights, list(learners)
        return other

    def scores(self, limit: int) -> dict[str, Any]:
        """Returns the sample's scores, with the `learning_rate` and each client's `steps`.

        While the loss still falls at the end, clients train for longer, up to `limit` steps.
        """
        stops = sorted({math.ceil(share * self._steps) for share in _STOPS})
        tried = [self._try(factor, stops) for factor in self._rate_factors()]
        choice = min(tried, key=lambda each: each.loss)
        # A lower rate that wins at its last stop has shown that going further does not help.
        is_fastest = choice is tried[0]
        while is_fastest and choice.is_falling and choice.stops[-1] < limit:
            longer = min(3 * choice.stops[-1], limit)
            choice = self._try(choice.rate_factor, [*choice.stops, longer])
        tally = Tally(self._task.metrics, self._sample.strata)
        kept = dict(zip(self._learners, choice.steps, strict=True))
        inputs = (
            self._final_input(
                client, [stop for stop in choice.stops if stop <= kept.get(client, 0)]
            )
            for client in self._sample.clients
        )
        for client, parts in self._run(inputs, choice.rate_factor):
            for block, sums in enumerate(parts, self._sample.first_block(client)):
                tally.add(block, sums)
        rate = choice.rate_factor * float(self._optimizer.learning_rate)
        chosen = {"most_steps": choice.stops[-1], "steps": choice.steps, "learning_rate": rate}
        return tally.by_client() | chosen | {"is_cut_short": is_fastest and choice.is_falling}

    def _rate_factors(self) -> list[float]:
        """Returns the best rate in short trials, and the next lower, which may win a long one."""
        if self._is_rate_given:
            return [1.0]
        stops = [math.ceil(_PILOT * self._steps)]
        losses: dict[int, float] = {}
        best = 0
        while rungs := [n for n in (best, best - 1, best + 1) if n not in losses]:
            losses |= {n: self._try(_RATE_RATIO**n, stops).loss for n in rungs}
            # Where all have diverged, only a lower rate can help.
            best = min(losses, key=losses.__getitem__)
            best = best if losses[best] < math.inf else min(losses)
            if abs(best) >= _MOST_RUNGS:
                break
        return [_RATE_RATIO**best, _RATE_RATIO ** (best - 1)]

    def _try(self, rate_factor: float, stops: Sequence[int]) -> _Choice:
        counts: dict[Client, int] = {}

        def trial(client: Client) -> ClientInput:
            train, validation = self._for_choosing(client)
            counts[client] = sum(len(rows[0]) for rows in validation)
            # With nothing to choose by, its own examples still show whether it has diverged.
            score = evaluation.scoring_pass(validation if counts[client] else train, self._size)
            training = self._training(client, train, stops, is_trial=True)
            return _input(client, (each for more in training for each in (more, score)))

        by_client = {client: np.zeros(len(stops)) for client in self._learners}
        inputs = (each for each in map(trial, self._learners) if each.passes)
        for client, sums in self._run(inputs, rate_factor):
            losses = np.array([float(each["loss"]) for each in sums])
            by_client[client] = np.where(np.isfinite(losses), losses * bool(counts[client]), np.nan)
        curves = [_Curve(by_client[client], count) for client, count in counts.items()]
        best, loss = _kept(curves)
        earlier = [curve._replace(losses=curve.losses[:-1]) for curve in curves]
        is_falling = len(stops) > 1 and (before := _kept(earlier)[1]) - loss > _FALL * abs(before)
        return _Choice(loss, rate_factor, stops, [stops[place] for place in best], is_falling)

    def _final_input(self, client: Client, stops: Sequence[int]) -> ClientInput:
        train, query = self._examples(client)
        passes = list(self._training(client, train, stops, is_trial=False))
        parts = self._sample.cut(client, query)
        return _input(client, passes + [evaluation.scoring_pass(x, self._size) for x in parts])

    def _training(
        self, client: Client, train: Iterable[Rows], stops: Sequence[int], *, is_trial: bool
    ) -> Iterator[LocalPass]:
        """Yields the pass that leads to each stop. With no examples, it has no steps."""
        if (client, is_trial) not in self._per_epoch:  # To count them reads a large client whole.
            self._per_epoch[client, is_trial] = evaluation.batches_in(train, self._size)
        per_epoch = self._per_epoch[client, is_trial]
        for stream, (done, stop) in enumerate(itertools.pairwise([0, *stops])):
            more = evaluation.training_pass(0, train, stop - done if per_epoch else 0, stream)
            yield more._replace(skipped=done % max(per_epoch, 1))

    def _examples(self, client: Client) -> tuple[Iterable[Rows], Iterable[Rows]]:
        """Returns what a client may learn from, and what it is scored on."""
        sample, held_out = self._sample, next(self._data.windows([client]))
        if in_train := sample.in_split(client, "train"):
            return next(self._data.windows([in_train])), held_out
        return support.divide(client, held_out, sample.share, sample.seed)

    def _for_choosing(self, client: Client) -> tuple[Iterable[Rows], Iterable[Rows]]:
        """Returns what a client trains on in a trial, and its validation examples."""
        sample, (train, _) = self._sample, self._examples(client)
        in_train = sample.in_split(client, "train")
        if in_train and sample.split == "test" and len(sample.reader.clients("validation")):
            held_out = sample.in_split(client, "validation")
            return train, next(self._data.windows([held_out])) if held_out else []
        own = client._replace(
            examples=in_train.examples if in_train else sample.support_size(client)
        )
        return support.divide(own, train, _KEPT, sample.seed)

    def _run(
        self, inputs: Iterable[ClientInput], rate_factor: float
    ) -> Iterator[tuple[Client, list[Sums]]]:
        results = self._program.run(self._executors, self._start, inputs, rate_factor)
        with Progress("training alone", "client", len(self._sample.clients)) as progress:
            for done, result in enumerate(results, 1):
                progress.update(done)
                yield result


def _input(client: Client, passes: Iterable[LocalPass]) -> ClientInput:
    passes = [each for each in passes if each.steps]
    return ClientInput(Participant(client, sum(each.steps for each in passes)), passes)


def _kept(curves: Sequence[_Curve]) -> tuple[list[int], float]:
    """Returns the place of each client's best stop, and the total loss there."""
    best = _best_stops(curves)
    loss = float(sum(curve.losses[place] for curve, place in zip(curves, best, strict=True)))
    return best, loss if math.isfinite(loss) else math.inf


def _best_stops(curves: Sequence[_Curve]) -> list[int]:
    """A client that diverged has no say in the others' stop, and takes none where it had."""
    losses = np.array([curve.losses for curve in curves])
    counts = np.array([[curve.examples] for curve in curves])
    is_finite = np.isfinite(losses)
    lowest = np.min(losses / np.maximum(counts, 1), where=is_finite & (counts > 0), initial=1e30)
    is_healthy = is_finite & ~exploded(losses, counts, lowest)
    together = losses[is_healthy.all(axis=1)].sum(axis=0)
    shared = np.where(is_healthy, together, np.inf)
    return list(map(_least, np.where(counts >= _ENOUGH_TO_CHOOSE, losses, shared)))


def _least(losses: np.ndarray) -> int:
    """Returns the last index of the least loss, and that of a NaN only if all diverged."""
    return len(losses) - 1 - int(np.argmin(np.nan_to_num(losses, nan=np.inf)[::-1]))
