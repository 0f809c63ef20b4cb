"""Adversarial training minimizes the loss at the worst nearby point that a step can find."""

import dataclasses
from collections.abc import Callable
from typing import Any

from keras import ops

from models import backend
from models.attacks.ascent import ascend, salted
from models.attacks.ball import Ball
from models.attacks.config import Adversarial
from models.coordinates import Coordinates
from pipeline.preprocess import Batch


@dataclasses.dataclass(frozen=True)
class Adversary:
    attack: Adversarial
    coordinates: Coordinates

    def __call__(self, batch: Batch, seed: Any, losses: Callable[[Batch], Any]) -> Batch:
        """Returns the batch to train on. No gradient flows back through the search."""
        attack, clean = self.attack, self.coordinates.join(batch.features)

        def at(points: Any) -> Batch:
            return batch._replace(features=batch.features | self.coordinates.split(points))

        def objective(points: Any) -> tuple[Any, Any]:
            values = losses(at(points))
            return values, values

        if attack.name == "semantic":
            points = 1 - clean
        else:
            points = ascend(attack, Ball(attack, self.coordinates, batch.features), objective, seed)
        if attack.share < 1:
            draws = backend.uniform(salted(seed, 0), (ops.shape(clean)[0], 1))
            points = ops.where(draws < attack.share, points, clean)
        return at(ops.stop_gradient(points))
