"""The central trainer feeds superbatches to an engine, which takes many steps a call."""

import functools
from collections.abc import Mapping
from typing import Any

from pipeline.reader import Reader
from training import trees
from training.config import CentralConfig
from training.control.trainer import Trainer
from training.distribution import canary
from training.distribution.engine import Engine
from training.distribution.feed import Feed
from training.distribution.process_group import ProcessGroup
from training.distribution.tensorflow import superbatches
from training.optimization.step import RATES, Step
from training.runs import writers


class CentralTrainer(Trainer):
    """Trains to step `total` at most."""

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
        self._reader = reader.in_blocks(step.task.layout)
        self._settings, self._total = settings, total
        self._feed: Feed | None = None
        self._datasets: dict[tuple[int, int], Any] = {}
        self._loaded: trees.Tree | None = None
        self._rates = step.rates({})

    def restart(self, rates: Mapping[str, float]) -> None:
        self._rates, self._loaded = self._step.rates(rates), None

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
        if state is not self._loaded:
            self._engine.load(state | {RATES: self._rates})
        self._loaded = None
        if self._feed is None and self._engine.devices > 1:
            self._send_canary(start)
        if self._feed is None or self._feed.position != start:
            self._feed = self._feed_from(start)
        total = sum(self._engine.run(self._feed.until(stop)))
        state = self._loaded = self._engine.read()
        del state[RATES]
        size, train = self._settings.batch_size, self._reader.manifest.splits["train"]
        examples = (stop - start) * size
        row = {
            "input_seconds": round(self._feed.waited, 6),
            "epoch": round(stop * size / train.examples, 6),
            "examples": examples,
            "train/loss": total / examples,
        }
        return state, {**row, **self._step.metrics(state | {RATES: self._rates})}

    def _send_canary(self, start: int) -> None:
        replicas = self._step.replicas
        batches = self._reader.batches(
            batch_size=self._settings.batch_size // replicas,
            epochs=None,
            start_batch=start * replicas,
            shuffle_window=self._settings.shuffle_window,
            seed=self._step.seed,
        )
        canary.check(self._step, self._engine, self._group, next(iter(batches)))

    def _feed_from(self, start: int) -> Feed:
        reader, size = self._reader, self._settings.batch_size
        steps = self._engine.superbatch_steps(superbatches.steps_for(reader, size))
        build = functools.partial(
            superbatches.superbatches,
            reader,
            steps=steps,
            batch_size=size,
            shuffle_window=self._settings.shuffle_window,
            seed=self._step.seed,
            start_batch=start,
            keep=superbatches.pays_to_keep(reader, (self._total - start) * size),
        )

        def dataset(context: Any) -> Any:
            # Each trial starts at 0 again, and need not decode the split anew.
            if (key := (start, context.input_pipeline_id)) not in self._datasets:
                self._datasets[key] = build(context)
            return self._datasets[key]

        return Feed(lambda: self._engine.iterate(dataset), steps, start, self._group)
