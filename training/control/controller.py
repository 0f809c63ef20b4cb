"""Runs both trainers' outer loop: restore, train, evaluate, write, checkpoint, and finish.

A trainer only advances its state from one absolute step or round to another, and everything
random follows from that number. A resume therefore needs nothing but the last checkpoint.
"""

import contextlib
import importlib.metadata
import logging
import platform
from collections.abc import Iterator
from typing import Any, NamedTuple

import keras
import numpy as np

from models import backend
from models.metrics import naming
from pipeline.blocks import input_errors
from pipeline.errors import InputError
from pipeline.prepared import withholding
from pipeline.prepared.manifest import SPLITS
from training import backends, trees
from training.control import termination, together, warm_start
from training.control.loop import Loop
from training.control.training import Training
from training.runs import run_folder, served, summaries
from training.runs.checkpoints import folder_name
from training.runs.inputs import Inputs
from training.table_files.load import load_tables

log = logging.getLogger("fedbeam")

#: Keys of a result that readers act on, though not every run has them.
_RESERVED = ("format_version", "figures", "privacy", "best", "stopped_early", "search")


class _Start(NamedTuple):
    """Holds a first `state`, and the files that say where its weights came from, by name."""

    state: trees.Tree
    sources: dict[str, dict[str, Any]]


class Controller(Training):
    """Runs a trainer to the end of its schedule."""

    def run(self, *, overwrite: bool) -> dict[str, Any]:
        """Trains, resumes, or finds the run done. Returns the content of `result.json`.

        Raises:
            Terminated: After a SIGTERM, once there is a checkpoint of all the work so far.
        """
        with termination.deferred() as sigterm:
            return together.alone(self.work(sigterm, overwrite=overwrite))

    def work(
        self, sigterm: termination.Sigterm, *, overwrite: bool
    ) -> together.Work[dict[str, Any]]:
        """Does what `run` does, and pauses before each row."""
        folder = self.folder
        self._check()
        with folder.lock():
            if result := self.check_output(overwrite=overwrite):
                log.info("%s: %s is already done.", self.mode, folder.path)
                return result
            self.task.check_trainable()
            with self.reader.unchanged():
                loop = Loop(self)
                if not overwrite and loop.resume():
                    self._check_same_release()
                    inputs = folder.read_inputs() or Inputs.of(self.config)
                    inputs = inputs.model_copy(update={"config": self.config})
                    folder.begin(inputs, self.manifest, self.search, backend.NAME)
                else:
                    self._begin(loop, self._start(), overwrite=overwrite)
                self._name_devices()
                yield from loop.train(sigterm)
                result = self._result(loop)
            return folder.write_result(result)

    def rehearse(self, *, load: bool) -> None:
        """Raises what a new run would before it trains. With `load`, of its first weights too."""
        with input_errors():
            self._check()
            self.task.check_trainable()
            self._start() if load else self._first_state()

    def metric_names(self) -> Iterator[str]:
        """Yields the names of a result's validation metrics, the cheapest to compute first."""
        with input_errors():
            state = self.trainer.initialize()
            yield from trees.flatten(self.evaluate(state, "validation"))
            for find in (self.task.findings, *self.task.audits):
                yield from find(served.of_state(state)).entries.get("validation", ())

    def _check(self) -> None:
        mode, total = self.mode, self.schedule.total
        empty = [s for s in self.settings.evaluate_on if not self.manifest.splits[s].examples]
        if self.settings.watched and "validation" in empty:
            raise InputError(
                f"{mode}.{next(iter(self.settings.watched))}: it goes by the validation split, "
                "which is empty. Set data.split.validation, and prepare the data again."
            )
        if self.profile_steps and self.profile_steps[0] > total:
            raise InputError(f"{mode}.profile_steps: the run ends at step {total:,}. Start sooner.")
        if empty and not (self.search and self.search["trials"]):  # Those held some of train out.
            log.warning("%s.evaluate_on: the %s split is empty, so is skipped.", mode, empty[0])

    def _name_devices(self) -> None:
        log.info("%s: on %s, with %s.", self.mode, backend.NAME, ", ".join(self.devices))
        if advice := backends.unused_accelerator(backend.NAME, self.devices):
            log.warning("%s", advice)

    def _check_same_release(self) -> None:
        """The statistics were drawn before the lock was taken, and must not be drawn twice."""
        own = withholding.without_counts(self.manifest)
        if own.release and own != self.folder.read_encodings():
            raise InputError(
                f"Another command has trained in {self.folder.path} since this one began. Run this "
                "one again, to go on from there."
            )

    def _start(self) -> _Start:
        if self.trainer.secret and not self.manifest.release:
            raise InputError(
                f"{self.folder.path} has no whole checkpoint, and its statistics have no noise. "
                "Start again with --overwrite."
            )
        self.task.check_start(self.reader)
        sources = {}
        if start := self.settings.warm_start:
            report = warm_start.load(
                self.task, self.manifest, self.config, self.mode, self.folder.path
            )
            warm_start.check_scaling(report, start, self.mode)
            sources[run_folder.WARM_START] = report
        if tables := self.settings.load_tables:
            sources[run_folder.LOADED] = load_tables(self.task, self.manifest, tables, self.mode)
        return _Start(self._first_state(), sources)

    def _first_state(self) -> trees.Tree:
        state = self.trainer.initialize()
        # Only an evaluation shows which metrics this model and these labels have.
        scores = self.evaluate(state, "validation") if self.settings.watched else {}
        metrics = [name for name, value in scores.items() if isinstance(value, float)]
        for key, watched in self.settings.watched.items():
            watched.check(f"{self.mode}.{key}", metrics)
        return state

    def _begin(self, loop: Loop, start: _Start, *, overwrite: bool) -> None:
        schedule, loop.state = self.schedule, start.state
        if self.search and self.search["trials"]:
            chosen = _by_key(self.search["chosen"]).items()
            named = (f"{k}={x}" for k, x in chosen if k.endswith((".name", ".learning_rate")))
            log.info("%s: chose %s.", self.mode, ", ".join(named))
        length = f"{'up to ' * bool(self.settings.early_stopping)}{schedule.total:,}"
        log.info("%s: training for %s %ss.", self.mode, length, schedule.unit)
        inputs = Inputs.of(self.config)
        if overwrite:
            self.folder.remove()  # Only now, so that no refusal costs the old run.
        self.folder.begin(inputs, self.manifest, self.search, backend.NAME)
        if secret := self.trainer.secret:
            self.folder.write_key(secret.key)
        for name, content in start.sources.items():
            self.folder.write_versioned(name, content)
        if start.sources:
            loop.save()  # From here on, a resume does without them.

    def _result(self, loop: Loop) -> dict[str, Any]:
        unit, stopping = self.schedule.unit, self.settings.early_stopping
        result: dict[str, Any] = {"mode": self.mode, f"{unit}s": loop.done}
        if stopping and loop.done < self.schedule.total:
            result["stopped_early"] = {"metric": stopping.column, "patience": stopping.patience}
            enough = " enough" * bool(stopping.min_delta or stopping.min_share)
            log.info(
                "%s: stopped early at %s %s, as %s had not improved%s in %d evaluations.",
                *(self.mode, unit, f"{loop.done:,}", stopping.column, enough, stopping.patience),
            )
        if self.search:
            chosen, trials = _by_key(self.search["chosen"]), self.search["trials"]
            result["search"] = {"chosen": list(chosen), "trials": len(trials)}
            if self.search.get("converged"):
                result["search"]["converged"] = True
        kind, step, state = run_folder.CHECKPOINTS, loop.done, loop.state
        if best := loop.best():
            kind, (step, state) = run_folder.BEST, best
            metric = next(iter(self.settings.watched.values())).column
            result["best"] = {"metric": metric, unit: step}
            log.info("%s: the result is that of %s %s, the best.", self.mode, unit, f"{step:,}")
        result = {
            **result,
            "checkpoint": f"{kind}/{folder_name(step)}",
            "weights_sha256": trees.sha256(served.of_state(state)),
            **self.scores(state, ["validation", "test"]),
            **self.trainer.result(self.folder.read_metrics()),
            "seconds": round(loop.seconds, 6),
            "backend": backend.NAME,
            "devices": list(self.devices),
            "versions": _versions(),
        }
        return self._with_findings(result, state)

    def _with_findings(self, result: dict[str, Any], state: trees.Tree) -> dict[str, Any]:
        for find in (self.task.findings, *self.task.audits):
            entries, figures = find(served.of_state(state))
            splits = {name: own for name, own in entries.items() if name in result.keys() & SPLITS}
            for name, own in splits.items():
                result[name] |= naming.apart(own, result[name])
            others = {name: value for name, value in entries.items() if name not in splits}
            result |= naming.apart(others, {*result, *_RESERVED})
            for name, image in self.showable(figures).items():
                path = self.folder.write_figure(name, summaries.png(image))
                result.setdefault("figures", []).append(path)
        return result


def _by_key(chosen: dict[str, Any]) -> dict[str, Any]:
    """Returns chosen values by key. Those of an optimizer each have their own, with a dot."""
    flat: dict[str, Any] = {}
    for key, value in chosen.items():
        is_optimizer = key.endswith("optimizer")
        flat |= {f"{key}.{name}": x for name, x in value.items()} if is_optimizer else {key: value}
    return flat


def _versions() -> dict[str, str]:
    versions = {"python": platform.python_version()}
    with contextlib.suppress(importlib.metadata.PackageNotFoundError):
        versions["fedbeam"] = importlib.metadata.version("fedbeam")
    return versions | backend.VERSIONS | {"keras": keras.__version__, "numpy": np.__version__}
