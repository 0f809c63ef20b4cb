"""Scores the checkpoints that a run's folder holds, and keeps each one's metrics beside them."""

import contextlib
import copy
import hashlib
import json
import logging
import os
from collections.abc import Mapping
from typing import Any

from models import backend
from models.attacks.config import Robustness
from models.metrics import naming
from models.task import Task, Weights
from pipeline import schema, storage
from pipeline.errors import InputError
from pipeline.prepared import dataset
from pipeline.prepared.manifest import Manifest
from pipeline.preprocess import Batch
from training import trees
from training.distribution import devices
from training.robustness.audit import Audit
from training.runs import run_folder, served
from training.runs.checkpoints import Checkpoints, DamagedCheckpointError
from training.runs.run_folder import RunFolder
from training.serving.trained import Trained

log = logging.getLogger("fedbeam")

#: Goes up when a metric is worked out anew, so that no stored score is taken for the new one.
_METHOD = 2

Scores = dict[str, Any]


class Follower:
    """Keeps up with a folder whose checkpoints come and go, and whose run may be replaced."""

    def __init__(
        self,
        folder: RunFolder,
        data: str | os.PathLike[str],
        split: str,
        new_client: bool,
        robustness: Mapping[str, Any],
    ) -> None:
        self._robustness = robustness
        self._folder, self._data, self._split, self._new_client = folder, data, split, new_client
        self._scorer: _Scorer | None = None
        self._seen: set[int] = set()
        self._damaged: set[int] = set()
        self.scored: dict[int, tuple[str, Scores]] = {}

    def catch_up(self, *, again: bool = False) -> None:
        present = self._checkpoints()
        # Starting again with --overwrite clears what was written.
        self.scored = {step: x for step, x in self.scored.items() if storage.exists(x[0])}
        self._seen = (
            set() if again else self._seen & present.keys() & {*self.scored, *self._damaged}
        )
        if again and not present:
            self._current()  # It may be no run at all.
        for step in sorted(present.keys() - self._seen):
            scorer, checkpoints = self._current(), present[step]
            try:
                weights = served.of_leaves(checkpoints.load(step))
            except DamagedCheckpointError as error:
                if step not in self._damaged and step in checkpoints.steps():
                    self._damaged.add(step)
                    log.warning("%s is damaged: %s. Skipping it.", checkpoints.path(step), error)
            else:
                if not scorer.is_current():
                    continue
                self.scored[step] = scorer(step, weights)
            self._seen.add(step)

    def _current(self) -> "_Scorer":
        if not (self._scorer and self._scorer.is_current()):
            try:
                trained = Trained.open(self._folder.path, new_client=self._new_client)
            except InputError:
                if self._scorer and not storage.exists(self._folder / run_folder.CONFIG):
                    return self._scorer  # The folder is being cleared.
                raise
            robustness = _robustness(trained, self._robustness)
            self._scorer, self.scored = _Scorer(trained, self._data, self._split, robustness), {}
            self._seen.clear()
        return self._scorer

    def _checkpoints(self) -> dict[int, Checkpoints]:
        present: dict[int, Checkpoints] = {}
        for name in (run_folder.BEST, run_folder.CHECKPOINTS):
            checkpoints = Checkpoints(self._folder / name)
            present |= dict.fromkeys(checkpoints.steps(), checkpoints)
        return present


class _Scorer:
    def __init__(
        self,
        trained: Trained,
        data: str | os.PathLike[str],
        split: str,
        robustness: Robustness | None,
    ) -> None:
        self._trained, self._split, reader = trained, split, trained.reader(data, split)
        self._reader = reader
        size = trained.batch_size(reader.preprocessor.example_bytes)
        self._evaluator = devices.one().evaluator(_detailed(trained), reader, size)
        is_private = bool(trained.manifest.release)
        theirs, ours = (
            _digest(x, is_private) for x in (reader.manifest, trained.folder.read_manifest())
        )
        name = split if theirs == ours else f"{split}-{theirs[:8]}"
        self._folder = f"{run_folder.EVALUATIONS}/{name}"
        model = json.dumps(trained.config["model"], sort_keys=True)
        self._setup = hashlib.sha256(f"{theirs}{ours}{model}{_METHOD}".encode()).hexdigest()
        seed = trained.config["seed"]
        self._audit = robustness and Audit(robustness, trained.task, reader, seed, "robustness")
        self._attacks = robustness and robustness.model_dump(mode="json", exclude_none=True)

    def is_current(self) -> bool:
        trained = self._trained
        try:
            now = trained.folder.read_config(), trained.folder.read_encodings()
        except InputError:
            return False
        return now == (trained.config, trained.manifest)

    def __call__(self, step: int, arrays: Weights) -> tuple[str, Scores]:
        """Returns the path and the content of a checkpoint's JSON, which may be there already."""
        trained, task = self._trained, self._trained.task
        name = f"{self._folder}/{step:010d}.json"
        path = trained.folder / name
        header = {
            "format_version": run_folder.FORMAT_VERSION,
            **trained.origin(step),
            "split": self._split,
            "weights_sha256": trees.sha256(arrays),
            "setup_sha256": self._setup,
            **({"robustness": self._attacks} if self._attacks else {}),
        }
        with contextlib.suppress(ValueError, AttributeError):
            done = json.loads(storage.read_if_present(path) or b"")
            is_same = header.items() <= done.items() and done.get("robustness") == self._attacks
            if is_same and "metrics" in done:
                return path, done
        weights = trained.fitting(arrays)
        with self._reader.unchanged():
            sums = self._evaluator.sums(weights, self._split)
            metrics = task.metrics(sums)
            metrics |= naming.apart(task.head.details(sums), metrics)
            if self._audit:
                metrics |= self._audit(weights, [self._split]).entries[self._split]
        scores = trained.folder.write_versioned(
            name, {**header, "backend": backend.NAME, "metrics": metrics}
        )
        log.info("evaluate: wrote %s, with a loss of %.4g.", path, metrics["loss"])
        return path, scores


def _robustness(trained: Trained, given: Mapping[str, Any]) -> Robustness | None:
    """Returns the run's own section, with the `given` keys replaced."""
    section = {**(trained.config[trained.mode].get("robustness") or {}), **given}
    if section.get("attacks"):
        return schema.validate(Robustness, section, "robustness")
    if "examples" in given:
        raise InputError("--attack_examples: there is no attack to limit. Give one with --attack.")
    return None


def _detailed(trained: Trained) -> Task:
    """Returns the task as it is served, with the states of its head's details among its own."""
    task: Any = copy.copy(trained.task)
    task.outputs = trained.outputs

    def metric_sums(weights: Weights, batch: Batch) -> dict[str, Any]:
        outputs = task.outputs(weights, batch.features)  # The graph's optimizer merges the two.
        details = task.head.detail_sums(batch.label, outputs, batch.weight)
        return details | task.metric_sums(weights, batch)

    detailed = copy.copy(task)
    detailed.metric_sums = metric_sums
    return detailed


def _digest(manifest: Manifest, without_cells: bool) -> str:
    content = json.dumps(dataset.content_of(manifest, without_cells=without_cells), sort_keys=True)
    return hashlib.sha256(content.encode()).hexdigest()
