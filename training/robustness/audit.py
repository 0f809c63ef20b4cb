"""Scores a classifier under each attack of `robustness`, and under none."""

import collections
import functools
import logging
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from keras import ops

from models import backend
from models.attacks.config import NO_ATTACK, SCORE_PREFIX, Robustness
from models.media import Findings, Image
from models.task import Task, Weights
from pipeline.preprocess import Batch
from pipeline.reader import Reader
from pipeline.runtime.progress import Progress
from training import trees
from training.robustness import gallery
from training.robustness.attacker import Attacker, AttackResult
from training.robustness.checks import check_classifier

log = logging.getLogger("fedbeam")

#: Random starts go by the batch, so its size must not be a key that a run may change.
_BATCH_ROWS, _BATCH_BYTES = 125, 2 << 20
_FLAT_SHARE = 0.1


class Audit:
    """Runs the attacks. Raises InputError, naming `key`, unless they suit the task and the data."""

    def __init__(
        self, section: Robustness, task: Task, reader: Reader, seed: int, key: str
    ) -> None:
        check_classifier(task, key)
        self._task, self._reader, self._seed, self._most = task, reader, seed, section.examples
        self._attackers = {
            attack.title: Attacker(attack, task, reader, seed, f"{key}.attacks.{number}")
            for number, attack in enumerate(section.attacks)
        }
        self._predict = backend.jit(self._predictions)

    def __call__(
        self, weights: Weights, splits: Sequence[str] = ("validation", "test")
    ) -> Findings:
        """Returns the scores of each non-empty split, and a figure of the last one's images."""
        entries: dict[str, Any] = {}
        figures: dict[str, Image] = {}
        splits = [split for split in splits if self._reader.manifest.splits[split].examples]
        attacks = {name: each.against(weights) for name, each in self._attackers.items() if splits}
        for split in splits:
            entries[split], first = self._score(weights, attacks, split)
            if image := gallery.draw(*first, self._task.head.classes):
                figures["perturbations"] = image
        return Findings(entries, figures)

    def _score(
        self, weights: Weights, attacks: Mapping[str, Any], split: str
    ) -> tuple[dict[str, float], tuple[Batch, dict[str, AttackResult]]]:
        """Returns the split's scores, and its first batch with what became of it."""
        count = self._reader.manifest.splits[split].examples
        count = min(count, self._most or count)
        size = max(min(_BATCH_ROWS, _BATCH_BYTES // self._reader.preprocessor.example_bytes), 1)
        batches = self._reader.numpy_batches(split, batch_size=size, num_examples=count, pad=True)
        right: collections.Counter[str] = collections.Counter()
        flat: collections.Counter[str] = collections.Counter()
        with Progress(f"robustness: {split}", "example", count) as progress:
            for number, batch in enumerate(batches):
                draw = np.random.SeedSequence([self._seed, 7, number]).generate_state(2)
                seed = draw.view(np.int32)
                outcomes = {NO_ATTACK: self._predict(weights, batch)}
                outcomes |= {name: attack(batch, seed) for name, attack in attacks.items()}
                outcomes = trees.map_leaves(np.asarray, outcomes)
                if number == 0:
                    first = batch, outcomes
                for name, held in self._held(batch, outcomes).items():
                    right[name] += int(held.sum())
                    if name in outcomes:
                        flat[name] += int((held & outcomes[name].is_flat).sum())
                progress.update(min((number + 1) * size, count))
        for name in (name for name in flat if flat[name] > _FLAT_SHARE * right[name]):
            log.warning(
                "robustness: %s found no gradient at %s of the %s %s examples that withstood it, "
                "so its score may flatter the model. Look for rounding or saturation in the model.",
                *(name, f"{flat[name]:,}", f"{right[name]:,}", split),
            )
        scores = {f"{SCORE_PREFIX}{name}": total / count for name, total in right.items()}
        return {"attacked_examples": count, **scores}, first

    def _held(self, batch: Batch, outcomes: Mapping[str, AttackResult]) -> dict[str, np.ndarray]:
        """Marks the examples that stay correct under each attack, and under all in one ball."""
        is_real, labels = batch.weight > 0, batch.label
        held = {name: is_real & (x.prediction == labels) for name, x in outcomes.items()}
        balls = collections.defaultdict(list)
        for name, attacker in self._attackers.items():
            if ball := attacker.attack.ball:
                held[name] &= held[NO_ATTACK]  # An attacker is free to change nothing.
                balls[f"any_{ball}"].append(held[name])
        shared = {name: each for name, each in balls.items() if len(each) > 1}
        return held | {name: functools.reduce(np.logical_and, x) for name, x in shared.items()}

    def _predictions(self, weights: Weights, batch: Batch) -> AttackResult:
        answers = self._task.head.interpret(self._task.outputs(weights, batch.features))
        return AttackResult(
            batch.features, answers["prediction"], ops.zeros_like(batch.weight, "bool")
        )
