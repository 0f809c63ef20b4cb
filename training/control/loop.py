"""Trains row by row from a first state or a checkpoint, until the end or a reason to stop."""

import contextlib
import logging
import time
from collections.abc import Iterator
from typing import NoReturn

import numpy as np

from pipeline.errors import InputError, Terminated
from training import trees
from training.control.best import Best
from training.control.guard import Divergence, Guard, check_weights
from training.control.journal import open_journal
from training.control.profiler import Profiler
from training.control.stopping import Patience
from training.control.termination import Sigterm
from training.control.trainer import Due
from training.control.training import Training
from training.runs import run_folder, served, writers
from training.runs.checkpoints import Checkpoint, Checkpoints, DamagedCheckpointError

log = logging.getLogger("fedbeam")

_CONTROL = "_controller"  # Beside a trainer's own keys, which a user's algorithm may choose.
_RATES = {
    "central": "central.optimizer.learning_rate",
    "federated": "the learning_rate of federated.server_optimizer or client_optimizer",
}


class Loop:
    """Holds the trainer's `state` after `done` steps or rounds, which took `seconds`."""

    def __init__(self, run: Training) -> None:
        self._run, self._schedule, self._trainer = run, run.schedule, run.trainer
        settings, attachment = run.settings, run.trainer.attachment
        self._checkpoints = Checkpoints(
            run.folder / run_folder.CHECKPOINTS, settings.keep_checkpoints, attachment
        )
        watched = next(iter(settings.watched.values()), None)
        self._best = watched and Best(run.folder / run_folder.BEST, watched, attachment)
        self._patience = Patience(settings.early_stopping)
        self._guard = Guard(settings.loss_growth, self._loss_of)
        self.state: trees.Tree = {}
        self.done, self.seconds = 0, 0.0

    def resume(self) -> bool:
        """Takes up the last whole checkpoint, if there is one."""
        if not self._checkpoints.steps():
            return False
        checkpoint = self._checkpoints.restore(self._with_control(self._trainer.initialize()))
        if checkpoint is None:
            return False
        self.done, self.state = checkpoint.step, trees.as_tensors(checkpoint.state)
        control = self.state.pop(_CONTROL)
        self._guard.lowest = float(control["lowest_loss"])
        self._patience.record = float(control["record"])
        self._patience.waited = int(control["waited"])
        if secret := self._trainer.secret:
            secret.key = self._stored_key()
        self._trainer.restored(self.state)
        log.info("%s: resuming after %s %d.", self._run.mode, self._schedule.unit, self.done)
        return True

    def train(self, sigterm: Sigterm) -> Iterator[Due]:
        """Trains until the run is over, and ends with a checkpoint of `state`.

        It pauses before each row, so that other trials can come to the same one.
        """
        run, schedule = self._run, self._schedule
        rows = [row for row in run.folder.read_metrics() if row.get(schedule.unit, 0) <= self.done]
        self.seconds = sum(row.get("seconds", 0) for row in rows)
        if own := self._trainer.guard:
            for kept in rows:
                own.add(kept)
        if self._best:
            self._best.rewind(self.done, schedule.total)
        if sigterm.came:
            raise Terminated("before it trained")
        profiler = Profiler(run.profile_steps, run.folder / run_folder.TENSORBOARD)
        journal = open_journal(run.folder, run.mode, schedule, self.done, rows)
        with journal as write, contextlib.closing(profiler):
            while not self._is_over:
                profiler.reach(self.done)
                stop = profiler.cut(self.done, schedule.next_stop(self.done))
                yield Due(self._trainer, self.state, self.done, stop)
                row = self._advance(stop)
                profiler.reach(self.done)
                is_scored = schedule.evaluates(self.done) or self.done == schedule.total
                if is_scored:
                    row = self._evaluate(row)
                media = run.task.media(served.of_state(self.state)) if is_scored else {}
                run.reader.check_unchanged()
                write(
                    row, run.showable(media)
                )  # Before the checkpoint, so that it never lacks its rows.
                self._check_own(row)
                if is_scored:
                    self._keep_if_best(row)
                is_terminated = self._trainer.is_terminated() or sigterm.came
                if is_terminated or self._is_over or self.done % schedule.per_checkpoint == 0:
                    self.save()
                if is_terminated:
                    raise Terminated(f"with a checkpoint of {schedule.unit} {self.done:,}")
        if own and (divergence := own.review()):
            self._diverged(divergence)

    def save(self) -> None:
        self._check_weights()
        self._checkpoints.save(self.done, self._with_control(self.state))
        if self._best:
            self._best.prune(self._checkpoints.steps())

    def best(self) -> Checkpoint | None:
        best = self._best.restore(like=self.state) if self._best else None
        return best and best._replace(state=trees.as_tensors(best.state))

    @property
    def _is_over(self) -> bool:
        return self.done == self._schedule.total or self._patience.is_spent

    def _stored_key(self) -> bytes:
        folder = self._run.folder
        if not (key := folder.read_key()) and (key := self._checkpoints.held_key()):
            folder.write_key(key)
        if not key:
            raise InputError(
                f"{folder / run_folder.KEY} is missing or damaged, and the run cannot go on "
                "without the key to its noise. Put it back, or start again with --overwrite."
            )
        return key

    def _advance(self, stop: int) -> writers.Row:
        start, before, began = self.done, self.state, time.perf_counter()
        self.state, metrics = self._trainer.advance(before, start, stop)
        seconds = metrics.get("seconds", time.perf_counter() - began)
        self.done = stop
        self.seconds += round(seconds, 6)
        if divergence := self._guard.check_row(
            lambda: self._as_of(start, before), self.state, metrics
        ):
            # A row's loss is that of the weights that it starts from, so the news can come late.
            if divergence.was_bad and self._checkpoints.steps()[1:][-1:] == [start]:
                self._checkpoints.remove(start)
            self._diverged(divergence)
        rate = {"examples_per_second": round(metrics["examples"] / seconds, 1)}
        timed = {self._schedule.unit: stop, "seconds": round(seconds, 6)}
        return {**timed, **metrics, **rate, **timed}

    def _as_of(self, step: int, state: trees.Tree) -> trees.Tree:
        """A large table changes in place, so a checkpoint tells better what a state was."""
        if step in self._checkpoints.steps():
            with contextlib.suppress(DamagedCheckpointError):
                leaves = self._checkpoints.load(step)
                return trees.as_tensors(trees.unflatten(state, leaves))
        return state

    def _evaluate(self, row: writers.Row) -> writers.Row:
        scores = trees.flatten(self._run.scores(self.state, self._run.settings.evaluate_on))
        row = {
            **row,
            **{name: value for name, value in scores.items() if not name.endswith("/examples")},
            **self._trainer.scores(self.done),
        }
        if self._schedule.evaluates(self.done):  # A last one must not steer a longer run.
            self.state = self._trainer.evaluated(self.state, row)
            self._patience.observe(row)
        return row

    def _keep_if_best(self, row: writers.Row) -> None:
        if self._best and self._best.is_beaten_by(row):
            self._check_weights()
            on_schedule = self._schedule.evaluates(self.done)
            self._best.save(self.done, self.state, row, on_schedule=on_schedule)
            self._best.prune(self._checkpoints.steps())

    def _with_control(self, state: trees.Tree) -> trees.Tree:
        control = {
            "lowest_loss": np.float64(self._guard.lowest),
            "record": np.float64(self._patience.record),
            "waited": np.int64(self._patience.waited),
        }
        return {**state, _CONTROL: control}

    def _loss_of(self, state: trees.Tree) -> float:
        split = "validation" if self._run.manifest.splits["validation"].examples else "train"
        return self._run.evaluate(state, split)["loss"]

    def _check_own(self, row: writers.Row) -> None:
        if own := self._trainer.guard:
            own.add(row)
            if divergence := own.check(is_last=self._is_over):
                self._diverged(divergence)

    def _check_weights(self) -> None:
        if divergence := check_weights(self.state):
            self._diverged(divergence)

    def _diverged(self, divergence: Divergence) -> NoReturn:
        own = self._trainer.guard
        good_until = own.good_until(self.done) if own else None
        if good_until is not None:  # Or they would be served as a trained model.
            if self._best:
                self._best.rewind(good_until, self._schedule.total)
            for step in self._checkpoints.steps():
                if step > good_until:
                    self._checkpoints.remove(step)
        steps = self._checkpoints.steps()
        kept = f" The last good checkpoint is {self._checkpoints.path(steps[-1])}." if steps else ""
        rates = _RATES[self._run.mode]
        if getattr(self._run.settings, "embedding_optimizer", None):
            rates += " or that of embedding_optimizer"
        raise InputError(
            f"Training {divergence.verb} by {self._schedule.unit} {self.done:,}: "
            f"{divergence.cause}.{kept} {divergence.remedy or f'Lower {rates}'}, and start again "
            "with --overwrite."
        )
