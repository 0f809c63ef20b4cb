"""Scores the baseline in which each client trains the same model on its own examples only.

The run's own settings would make this a straw man. Its clients' rate suits the server's optimizer,
and any one length is too short for large clients or too long for small ones. So the rate and each
client's length are chosen by validation loss, and a client may always keep its untrained start.
"""

import contextlib
import copy
import dataclasses
import itertools
import math
import statistics
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from federated import optimizers
from federated.client_data import ClientData, Rows
from federated.config import FederatedConfig
from federated.divergence import exploded
from federated.evaluation import choosing, support
from federated.evaluation.blocks import Blocks
from federated.evaluation.jackknife import Tally
from federated.evaluation.scores import usual_size
from federated.executors import ClientInput, Executors, LocalPass, choice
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

_MOST_STEPS, _MOST_EPOCHS, _FEW_EPOCHS = 1000, 200, 20
#: Steps times weights, for all clients. A step here writes every row of a table, unlike a round's.
_MOST_WRITES = 5e10
#: On examples of no more bytes than these, so many writes take about a second in any run.
_CHEAP_BYTES, _CHEAP_WRITES = 512, 3e7
#: A client's model is scored after these shares of its steps.
_STOPS = (1 / 81, 1 / 27, 1 / 9, 1 / 3, 1)
#: A trial has up to so many passes for a client: at each stop one trains and two score.
_PASSES = 3 * (1 + len(_STOPS))
#: The most that a client trains, in full lengths: one for all the short trials of rates, two for
#: the long ones, and one for the model that is scored.
_LENGTHS = 4
#: A raised rate must take this share of the first loss off, beyond what the next lower one does.
_GAIN_PER_RUNG = 0.002
#: A client has diverged if its loss has grown so many times, on up to so many of its own examples.
_GROWTH, _PROBE_ROWS = 2, 100
#: The loss is still falling if the last stop took this share off it.
_FALL = 0.01
#: With fewer validation examples a client would choose by chance, so it goes by all the clients'.
_ENOUGH_TO_CHOOSE = 20
#: The share of its examples that a client trains on, if the rest must serve for validation.
_KEPT = 0.8


def affordable_steps(
    settings: FederatedConfig,
    rounds: int,
    mean_examples: float,
    weights: int,
    clients: int,
    example_bytes: int,
) -> int:
    """Returns a client's length, or 0 if that is not even one pass.

    With all their trials, so many `clients` then take no more steps than the run's `rounds` did,
    unless more cost next to nothing: a run that converged early must not make this a straw man.
    """
    per_epoch = math.ceil(mean_examples / settings.batch_size)
    per_round = min(settings.local_epochs * per_epoch, settings.max_local_steps or math.inf)
    share = rounds * settings.clients_per_round * per_round / clients / _LENGTHS
    if example_bytes <= _CHEAP_BYTES:
        share = max(share, _CHEAP_WRITES / weights / clients)
    steps = int(min(share, _MOST_STEPS, _MOST_EPOCHS * per_epoch, _MOST_WRITES / weights / clients))
    return steps if steps >= min(per_epoch, _MOST_STEPS) else 0


class _Curve(NamedTuple):
    """Holds one client's `losses` by stop, summed over its validation `examples`.

    The first is that of its start. One is NaN where the client has diverged.
    """

    losses: np.ndarray
    examples: float


class _Choice(NamedTuple):
    """Holds the `steps` at which each client did best at one `rate`.

    Attributes:
        cost: Their loss there as a share of that at the start, plus the share that diverged.
        is_falling: Whether the last of the stops still lowered that loss.
    """

    cost: float
    rate: float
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
        # These size the chunks. Each should hold all of a client's steps, in their many passes.
        cohort = _PASSES * threads.count
        examples = max(train.examples / train.clients, steps * size) / _PASSES
        self._is_brief = steps * size < _FEW_EPOCHS * train.examples / train.clients
        batches = LocalBatches(experiment.seed, size, 1, settings.shuffle)
        xla = use_xla(task, settings.xla, is_padded=True)
        simulation = Simulation(self._data, batches, threads, train.clients, cohort, examples, xla)
        given = optimizers.for_training_alone(settings)
        # The schedule of the clients' optimizer goes by rounds, and here there are none.
        usual = dataclasses.replace(Parts.of(settings).client_optimizer(), schedule=RateSchedule())
        optimizer = given() if given else usual
        self._rate, self._is_rate_given = float(optimizer.learning_rate), bool(given)
        if not given:
            self._rate = min(self._rate or math.inf, choosing.USUAL_RATE)
        training = LocalTraining(task.trainable + task.untrained, optimizer, 1).at_unit_rate()
        rows = min(usual_size(experiment), settings.eval_batch_size)
        self._program = EvaluationProgram(task, simulation, start, [], [training], rows)
        self._executors = Executors(choice.general(simulation))
        # Decoding has a fixed cost, which clients that are read together share.
        splits = dict.fromkeys(("train", "validation", sample.split))
        own = (sample.in_split(client, split) for split in splits for client in sample.clients)
        self._data.prefetch(list(filter(None, own)))
        #: How many validation examples each client has.
        self._counts = {
            client: sum(len(rows[0]) for rows in self._for_choosing(client)[1])
            for client in sample.clients
        }

    def tuning(self, weights: Weights, learners: Sequence[Client]) -> Self:
        """Returns a trainer that starts from `weights`, in which all other clients take no step."""
        other = copy.copy(self)
        other._start, other._learners = weights, list(learners)
        return other

    def scores(self) -> dict[str, Any]:
        """Returns the sample's scores, with the `learning_rate` and each client's `steps`."""
        stops = sorted({math.ceil(share * self._steps) for share in _STOPS})
        tried = {rate: self._try(rate, stops) for rate in self._rates()}
        choice = tried[self._safest({rate: each.cost for rate, each in tried.items()})]
        kept = dict(zip(self._learners, choice.steps, strict=True))
        tally = Tally(self._task.metrics, self._sample.strata)
        waiting = list(self._sample.clients)
        while waiting:
            plans = {client: [x for x in stops if x <= kept.get(client, 0)] for client in waiting}
            waiting = []
            inputs = itertools.starmap(self._final_input, plans.items())
            for client, sums in self._run(inputs, choice.rate):
                end = len(sums) - self._sample.parts(client)
                probes, parts = sums[:end], sums[end:]
                # A trial may have had fewer of its examples, and so not have shown this.
                if probes and _has_diverged(probes)[-1]:
                    kept[client] = 0
                    waiting.append(client)
                    continue
                for block, part in enumerate(parts, self._sample.first_block(client)):
                    tally.add(block, part)
        # A lower rate that wins at its last stop has shown that going further does not help.
        is_cut_short = choice.is_falling and choice.rate == max(tried)
        # In a few passes a loss may hardly have begun to fall.
        is_cut_short |= self._is_brief and statistics.median_low(kept.values()) == self._steps
        chosen = {"most_steps": self._steps, "steps": list(kept.values())}
        return (
            tally.by_client()
            | chosen
            | {"learning_rate": choice.rate, "is_cut_short": is_cut_short}
        )

    def _rates(self) -> list[float]:
        """Returns the best rate in short trials, and the next lower, which may win a long one."""
        if self._is_rate_given or not self._validation_examples():
            return [self._rate]
        stops = [max(self._steps // choosing.MOST_TRIALS, 1)]
        best = self._safest(choosing.walk(lambda rate: self._try(rate, stops).cost, self._rate))
        return [best, best / choosing.RATE_RATIO]

    def _safest(self, costs: Mapping[float, float]) -> float:
        """Returns the best of these rates, but a lower one where that is about as good.

        On a few examples of one class a higher rate is always better, so one above the first must
        also gain more than one example's share of the loss.
        """
        gain = max(_GAIN_PER_RUNG, 1 / max(self._validation_examples(), 1))
        higher = [rate for rate in costs if rate > self._rate]
        return min(
            sorted(costs), key=lambda rate: costs[rate] + gain * sum(x <= rate for x in higher)
        )

    def _validation_examples(self) -> int:
        return sum(self._counts[client] for client in self._learners)

    def _try(self, rate: float, stops: Sequence[int]) -> _Choice:
        counts = self._counts
        probed: set[Client] = set()

        def trial(client: Client) -> ClientInput:
            train, validation = self._for_choosing(client)
            # A few validation examples may all suit a model that has diverged.
            if probe := _probe(train) if counts[client] < _ENOUGH_TO_CHOOSE else []:
                probed.add(client)
            scores = [evaluation.scoring_pass(each, self._size) for each in (validation, probe)]
            training = self._training(client, train, stops, is_trial=True)
            return _input(client, [*scores, *(x for more in training for x in (more, *scores))])

        by_client = {client: np.zeros(1 + len(stops)) for client in self._learners}
        inputs = (each for each in map(trial, self._learners) if each.passes)
        for client, sums in self._run(inputs, rate):
            each = len(sums) // (1 + len(stops))
            if counts[client]:
                by_client[client][:] = list(map(choosing.objective, sums[::each]))
            if client in probed:
                by_client[client][_has_diverged(sums[each - 1 :: each])] = np.nan
        curves = [_Curve(losses, counts[client]) for client, losses in by_client.items()]
        best, loss = _kept(curves)
        first, before = (
            _kept([curve._replace(losses=curve.losses[:end]) for curve in curves])[1]
            for end in (1, -1)
        )
        cost = loss / (abs(first) or 1) + float(np.mean(~_healthy(curves).all(axis=1)))
        steps = [(0, *stops)[place] for place in best]
        return _Choice(cost, rate, steps, before - loss > _FALL * abs(before))

    def _final_input(self, client: Client, stops: Sequence[int]) -> ClientInput:
        """Scores some of its own examples before and after training, and then the held-out ones."""
        train, query = self._examples(client)
        probe = evaluation.scoring_pass(_probe(train) if stops else [], self._size)
        passes = [probe, *self._training(client, train, stops, is_trial=False), probe]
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
        self, inputs: Iterable[ClientInput], rate: float
    ) -> Iterator[tuple[Client, list[Sums]]]:
        results = self._program.run(self._executors, self._start, inputs, rate)
        with Progress("training alone", "client", len(self._sample.clients)) as progress:
            for done, result in enumerate(results, 1):
                progress.update(done)
                yield result


def _input(client: Client, passes: Iterable[LocalPass]) -> ClientInput:
    passes = [each for each in passes if each.steps]
    return ClientInput(Participant(client, sum(each.steps for each in passes)), passes)


def _probe(train: Iterable[Rows]) -> list[Rows]:
    """Returns a few of a client's examples, evenly spaced in its first window."""
    return [
        [matrix[:: math.ceil(len(matrix) / _PROBE_ROWS)] for matrix in rows]
        for rows in itertools.islice(train, 1)
    ]


def _has_diverged(probes: Sequence[Sums]) -> np.ndarray:
    """Tells for each score of a client's own examples whether it is far worse than the first."""
    losses = np.array(list(map(choosing.objective, probes)))
    return ~(losses <= _GROWTH * abs(losses[0]))


def _kept(curves: Sequence[_Curve]) -> tuple[list[int], float]:
    """Returns the place of each client's best stop, and the total loss there."""
    best = _best_stops(curves)
    losses = np.array([curve.losses[place] for curve, place in zip(curves, best, strict=True)])
    return best, float(losses[np.isfinite(losses)].sum())


def _healthy(curves: Sequence[_Curve]) -> np.ndarray:
    """Tells by client and stop whether it has not diverged. Its start never has."""
    losses = np.array([curve.losses for curve in curves])
    counts = np.array([[max(curve.examples, 1)] for curve in curves])
    is_healthy = np.isfinite(losses) & ~exploded(losses, counts, losses[:, :1] / counts)
    is_healthy[:, 0] = True
    return is_healthy


def _best_stops(curves: Sequence[_Curve]) -> list[int]:
    """A client that diverged has no say in the others' stop, and takes none where it had."""
    losses, is_healthy = np.array([curve.losses for curve in curves]), _healthy(curves)
    has_enough = np.array([[curve.examples >= _ENOUGH_TO_CHOOSE] for curve in curves])
    together = losses[is_healthy.all(axis=1)].sum(axis=0)
    return list(map(_least, np.where(is_healthy, np.where(has_enough, losses, together), np.nan)))


def _least(losses: np.ndarray) -> int:
    """Returns the last index of the least loss that is not NaN, and else the first."""
    places = np.flatnonzero(~np.isnan(losses))[::-1]
    return int(places[np.argmin(losses[places])]) if len(places) else 0
