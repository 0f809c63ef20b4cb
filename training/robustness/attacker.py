"""Runs one attack against a task's weights, training its generator first if it has one."""

import functools
import itertools
import logging
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from keras import ops

from models import backend
from models.attacks.ascent import ascend
from models.attacks.ball import Ball, movable
from models.attacks.config import Attack
from models.attacks.generator import Generator
from models.attacks.target import Target
from models.backend import Tensor
from models.coordinates import with_gradients
from models.task import Task, Weights
from pipeline.preprocess import Batch
from pipeline.reader import Reader
from training.optimizers import OptState
from training.optimizers.adam import Adam
from training.robustness.checks import check_gradient
from training.trees import Tree

log = logging.getLogger("fedbeam")

_GENERATOR_BATCH, _SHUFFLE_WINDOW = 64, 16384


class AttackResult(NamedTuple):
    """Holds each example's perturbed `features`, and the class that the model then predicts.

    Attributes:
        is_flat: Whether the attack follows a gradient, and found none there.
    """

    features: dict[str, Tensor]
    prediction: Tensor
    is_flat: Tensor


class Attacker:
    def __init__(self, attack: Attack, task: Task, reader: Reader, seed: int, key: str) -> None:
        self.attack, self.coordinates = attack, movable(attack, reader.manifest, key)
        if attack.epsilon:
            check_gradient(task, reader, self.coordinates, key)
        self._task, self._reader, self._seed = task, reader, seed
        self._outcome = backend.jit(self._attack_batch)
        self._train_step = backend.jit(self._step)

    def against(self, weights: Weights) -> Callable[[Batch, Tensor], AttackResult]:
        """Returns a function that attacks a batch, given a seed."""
        own = self._train_generator(weights) if self.attack.name == "generator" else {}
        return functools.partial(self._outcome, weights, own)

    def _attack_batch(
        self, weights: Weights, own: Weights, batch: Batch, seed: Tensor
    ) -> AttackResult:
        attack, target = self.attack, Target(self._task, weights, batch, self.coordinates)
        is_flat = ops.zeros_like(batch.weight, "bool")

        def objective(points: Tensor) -> tuple[Tensor, Tensor]:
            odds, margin = target.log_odds(points)
            return margin if attack.loss == "margin" else odds, margin

        if attack.name == "semantic":  # Hosseini et al. 2017, arXiv:1703.06857.
            points = 1 - self.coordinates.join(batch.features)
        elif attack.name == "generator":
            points = self._generator.perturb(own, target)
        else:
            points = ascend(attack, Ball(attack, self.coordinates, batch.features), objective, seed)
            is_flat = ops.all(with_gradients(objective, points)[1] == 0, axis=1)
        return AttackResult(self.coordinates.split(points), target.predictions(points), is_flat)

    @functools.cached_property
    def _generator(self) -> Generator:
        seed = int(np.random.SeedSequence([self._seed, 8]).generate_state(1)[0] >> 2)
        return Generator(self.attack, self.coordinates.size, len(self._task.head.classes), seed)

    def _train_generator(self, weights: Weights) -> Weights:
        """Trains on the train split alone, so that held-out examples are new to it too."""
        log.info("robustness: training the generator for %s steps.", f"{self.attack.steps:,}")
        own = self._generator.initial_weights()
        state = Adam().initialize(own)
        batches = self._reader.numpy_batches(
            batch_size=_GENERATOR_BATCH,
            epochs=None,
            shuffle_window=_SHUFFLE_WINDOW,
            seed=self._seed,
        )
        for batch in itertools.islice(batches, self.attack.steps):
            state, own = self._train_step(weights, state, own, batch)
        return own

    def _step(
        self, weights: Weights, state: OptState, own: Weights, batch: Batch
    ) -> tuple[OptState, Tree]:
        target = Target(self._task, weights, batch, self.coordinates)

        def loss(own: Weights) -> tuple[Tensor, None]:
            return ops.mean(self._generator.losses(own, target)), None

        return Adam().apply(state, own, backend.value_and_grad(loss, own)[1])
