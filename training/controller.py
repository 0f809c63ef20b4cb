"""The outer loop of both trainers: restore, train, evaluate, write, checkpoint, and finish.

A trainer only advances its state from one absolute step or round to another, and everything
random follows from that number. A resume therefore needs nothing but the last checkpoint.
"""

import contextlib
import dataclasses
import importlib.metadata
import logging
import platform
import time
from collections.abc import Callable, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from pipeline.blocks import input_errors
from pipeline.errors import InputError
from pipeline.manifest import Manifest
from pipeline.progress import Progress
from training import run_folder, trees, writers
from training.checkpoints import Attachment, Checkpoints
from training.config import TrainerConfig
from training.run_folder import RunFolder

log = logging.getLogger("fedbeam")


class Trainer:
    """Advances a state: a tree of tensors, with the model's weights under `weights`."""

    #: What checkpoints hold beside the state.
    attachment: Attachment | None = None

    def initialize(self) -> trees.Tree:
        raise NotImplementedError

    def restored(self, state: trees.Tree) -> None:
        """Hears of the state that a run resumes from. Raises InputError if it must not go on."""

    def advance(self, state: trees.Tree, start: int, stop: int) -> tuple[trees.Tree, writers.Row]:
        """The state after steps or rounds `start` + 1 to `stop`, and their metrics."""
        raise NotImplementedError

    def scores(self, done: int) -> writers.Row:
        """Metrics that cost too much for every row, and so come with the evaluations."""
        return {}

    def result(self) -> dict[str, Any]:
        """Its own entries of `result.json`."""
        return {}


@dataclasses.dataclass(frozen=True)
class Schedule:
    """When things happen, in steps or rounds.

    Attributes:
        unit: `step` or `round`.
        per_row: The most that one call to the trainer, and so one row of metrics, covers.
        exact_eval: Whether an evaluation cuts a row short, or waits for its end.
    """

    unit: str
    total: int
    per_row: int
    per_eval: float
    per_checkpoint: int
    exact_eval: bool = True

    def next_stop(self, start: int) -> int:
        cuts = [self.per_row, self.per_checkpoint] + [int(self.per_eval)] * self.exact_eval
        return min(self.total, *((start // cut + 1) * cut for cut in cuts))

    def is_due(self, interval: float, start: int, stop: int) -> bool:
        return stop == self.total or stop // interval > start // interval


@dataclasses.dataclass(frozen=True)
class Controller:
    """Runs a trainer to the end of its schedule.

    Attributes:
        mode: `central` or `federated`, which is also the name of the trainer's section.
        config: The sections in use, every default spelt out.
        evaluate: Scores a state on a split that is not empty.
    """

    mode: str
    config: dict[str, Any]
    settings: TrainerConfig
    schedule: Schedule
    manifest: Manifest
    trainer: Trainer
    evaluate: Callable[[trees.Tree, str], dict[str, Any]]
    folder: RunFolder

    def run(self, *, overwrite: bool) -> dict[str, Any]:
        """Trains, resumes, or finds the run done. Returns the content of `result.json`."""
        folder, length = self.folder, f"{self.schedule.unit}s"
        with folder.claim(overwrite=overwrite), input_errors():
            free = [f"{self.mode}.{key}" for key in self.settings.free_keys]
            folder.check_same(self.config, self.manifest, free)
            result = folder.read_result()
            if result is not None and result[length] == self.schedule.total:
                log.info("%s: %s is already done.", self.mode, folder.path)
                return result
            state, seconds = self._train()
            return folder.write_result(
                {
                    "mode": self.mode,
                    length: self.schedule.total,
                    "weights_sha256": trees.sha256(state["weights"]),
                    **self._scores(state, ["validation", "test"]),
                    **self.trainer.result(),
                    "seconds": seconds,
                    "versions": _versions(),
                }
            )

    def _train(self) -> tuple[trees.Tree, float]:
        schedule, unit = self.schedule, self.schedule.unit
        checkpoints = Checkpoints(
            self.folder / run_folder.CHECKPOINTS,
            self.settings.keep_checkpoints,
            self.trainer.attachment,
        )
        done, state = self._restore(checkpoints)
        rows = [row for row in self.folder.read_metrics() if row.get(unit, 0) <= done]
        seconds = sum(row.get("seconds", 0) for row in rows)
        self.folder.begin(self.config, self.manifest)
        splits = self.settings.evaluate_on
        if empty := [split for split in splits if not self.manifest.splits[split].examples]:
            log.warning(
                "%s.evaluate_on: the %s split is empty, so is skipped.", self.mode, empty[0]
            )

        with contextlib.ExitStack() as stack:
            outputs: list[writers.Writer] = [
                writers.CsvWriter(self.folder / run_folder.METRICS, rows),
                writers.TensorBoardWriter(self.folder / run_folder.TENSORBOARD, rows),
            ]
            for output in outputs:
                stack.callback(output.close)
            progress = stack.enter_context(Progress(self.mode, unit, schedule.total, done))
            latest: dict[str, float] = {}
            while done < schedule.total:
                start, done = done, schedule.next_stop(done)
                began = time.perf_counter()
                state, metrics = self.trainer.advance(state, start, done)
                row = {unit: done, "seconds": round(time.perf_counter() - began, 6), **metrics}
                seconds += row["seconds"]
                if schedule.is_due(schedule.per_eval, start, done):
                    scores = trees.flatten(self._scores(state, splits))
                    row |= {k: v for k, v in scores.items() if not k.endswith("/examples")}
                    row |= self.trainer.scores(done)
                for output in outputs:  # Before the checkpoint, so that it never lacks its rows.
                    output.write(row)
                if schedule.is_due(schedule.per_checkpoint, start, done):
                    checkpoints.save(done, state)
                latest |= {name: value for name, value in row.items() if name.count("/") == 1}
                progress.update(done, ", ".join(f"{k} {v:.4g}" for k, v in latest.items()))
        return state, round(seconds, 6)

    def _restore(self, checkpoints: Checkpoints) -> tuple[int, trees.Tree]:
        state, schedule = self.trainer.initialize(), self.schedule
        found = checkpoints.restore(like=state)
        if found is None:
            log.info("%s: training for %s %ss.", self.mode, f"{schedule.total:,}", schedule.unit)
            return 0, state
        if found.step > schedule.total:
            raise InputError(
                f"{self.folder.path} has already trained for {found.step} {schedule.unit}s, and "
                f"the config asks for {schedule.total}. Choose another output, or pass --overwrite."
            )
        self.trainer.restored(found.state)
        log.info("%s: resuming after %s %d.", self.mode, schedule.unit, found.step)
        return found

    def _scores(self, state: trees.Tree, splits: Sequence[str]) -> trees.Tree:
        # `train/loss` is taken by the running loss, so the train split's scores have another name.
        return {
            "train_eval" if split == "train" else split: self.evaluate(state, split)
            for split in splits
            if self.manifest.splits[split].examples
        }


def _versions() -> dict[str, str]:
    versions = {"python": platform.python_version()}
    with contextlib.suppress(importlib.metadata.PackageNotFoundError):
        versions["fedbeam"] = importlib.metadata.version("fedbeam")
    return versions | {module.__name__: module.__version__ for module in (tf, keras, np)}
