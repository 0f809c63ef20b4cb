"""The central trainer feeds superbatches to an engine, which takes many steps a call."""

import copy
import time
from collections.abc import Iterator, Mapping, Sequence
from typing import cast

from pipeline.reader import Reader
from training import trees
from training.config import CentralConfig
from training.control.trainer import Due, Trainer
from training.distribution import canary, feed
from training.distribution.engine import Engine
from training.distribution.feed import Feed, Piece
from training.distribution.process_group import ProcessGroup
from training.optimization.step import RATES, Step
from training.runs import writers


class CentralTrainer(Trainer):
    """Trains to step `total` at most. The batches of `reader` are in the task's layout."""

    def __init__(
        self,
        step: Step,
        engine: Engine,
        group: ProcessGroup,
        reader: Reader,
        settings: CentralConfig,
        total: int,
    ) -> None:
        self._step, self._engine, self._group = step, engine, group
        self._reader = reader
        self._settings, self._total = settings, total
        self._feed: Feed | None = None
        self._loaded: trees.Tree | None = None
        self._rates = step.rates({})
        #: Twins read their batches through the first trainer, and each is handed its next row.
        self._first = self
        self._ahead: tuple[trees.Tree, dict[str, float]] | None = None

    def restart(self, rates: Mapping[str, float]) -> None:
        self._rates, self._loaded = self._step.rates(rates), None

    def most_trials(self) -> int:
        trials = self._engine.trials
        return trials.most if trials and not self._settings.profile_steps else 1

    def twin(self, rates: Mapping[str, float]) -> "CentralTrainer":
        other = copy.copy(self)
        other.restart(rates)
        return other

    def begin_together(self, due: Sequence[Due], width: int) -> None:
        assert self._engine.trials is not None
        twins, (*_, start, stop) = [cast(CentralTrainer, x.trainer) for x in due], due[0]
        states = [x.state | {RATES: twin._rates} for x, twin in zip(due, twins, strict=True)]
        first, began = self._first, time.perf_counter()
        if first._feed is None:  # The canary takes its state from the engine.
            self._engine.load(states[0])
            first._loaded = None
        padded = states + states[:1] * (width - len(due))
        ends = self._engine.trials.run(padded, first._pieces(start, stop))
        timed = {"seconds": (time.perf_counter() - began) / width}
        for twin, (state, losses) in zip(twins, ends, strict=False):
            row = first._row(state, start, stop, sum(losses)) | timed
            twin._ahead = {key: part for key, part in state.items() if key != RATES}, row

    def initialize(self) -> trees.Tree:
        state = self._step.initialize()
        del state[RATES]
        return state

    def restored(self, state: trees.Tree) -> None:
        self._step.task.load(state["weights"])

    def evaluated(self, state: trees.Tree, row: writers.Row) -> trees.Tree:
        return self._step.evaluated(state, row)

    def advance(
        self, state: trees.Tree, start: int, stop: int
    ) -> tuple[trees.Tree, dict[str, float]]:
        if ahead := self._ahead:
            self._ahead = None
            return ahead
        if state is not self._loaded:
            self._engine.load(state | {RATES: self._rates})
        self._loaded = None
        total = sum(self._engine.run(self._pieces(start, stop)))
        state = self._loaded = self._engine.read()
        del state[RATES]
        return state, self._row(state | {RATES: self._rates}, start, stop, total)

    def _pieces(self, start: int, stop: int) -> Iterator[Piece]:
        if self._feed is None and self._engine.devices > 1:
            self._send_canary(start)
        if self._feed is None or self._feed.position != start:
            self._feed = self._feed_from(start)
        return self._feed.until(stop)

    def _row(self, state: trees.Tree, start: int, stop: int, loss: float) -> dict[str, float]:
        """Returns the metrics of the steps that led to `state`, which holds its rates."""
        assert self._feed is not None
        size, train = self._settings.batch_size, self._reader.manifest.splits["train"]
        examples = (stop - start) * size
        return {
            "input_seconds": round(self._feed.waited, 6),
            "epoch": round(stop * size / train.examples, 6),
            "examples": examples,
            "train/loss": loss / examples,
            **self._step.metrics(state),
        }

    def _send_canary(self, start: int) -> None:
        size = self._settings.batch_size // self._step.replicas
        # In the stored order, as a shuffled batch would have every process read a whole window.
        place = start * self._settings.batch_size % self._reader.manifest.splits["train"].examples
        batches = self._reader.numpy_batches(batch_size=size, start_batch=place // size, pad=True)
        canary.check(self._step, self._engine, self._group, next(batches))

    def _feed_from(self, start: int) -> Feed:
        reader, size = self._reader, self._settings.batch_size
        reading = feed.Reading(
            steps=self._engine.superbatch_steps(feed.steps_for(reader, size)),
            batch_size=size,
            shuffle_window=self._settings.shuffle_window,
            seed=self._step.seed,
            start_batch=start,
            keep=feed.pays_to_keep(reader, (self._total - start) * size),
        )
        return Feed(lambda: self._engine.superbatches(reading), reading.steps, start, self._group)
