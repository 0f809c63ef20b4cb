"""Trains a network to perturb: it takes one pass an example, and then needs no gradient.

After Baluja and Fischer 2017, "Adversarial Transformation Networks", arXiv:1703.09387, with the
bounded output of Poursaeed et al. 2018, "Generative Adversarial Perturbations", arXiv:1712.02328.
"""

from typing import Any

import keras
from keras import layers, ops

from models.attacks.ball import Ball
from models.attacks.config import Attack
from models.attacks.target import Target
from models.task import Weights


class Generator:
    """Maps an example and its class to a point of its ball, through two hidden layers."""

    def __init__(self, attack: Attack, size: int, classes: int, seed: int) -> None:
        self._attack, self._size = attack, size

        def dense(number: int, units: int | None, activation: str | None) -> layers.Dense:
            start = keras.initializers.GlorotUniform(seed + number)
            return layers.Dense(units, activation, kernel_initializer=start, dtype="float32")

        stack = [dense(n, attack.hidden, "relu") for n in range(2)] + [dense(2, size, None)]
        self._network = keras.Sequential([keras.Input((size + classes,)), *stack])

    def initial_weights(self) -> Weights:
        return {str(n): ops.convert_to_tensor(v) for n, v in enumerate(self._network.get_weights())}

    def perturb(self, weights: Weights, target: Target) -> Any:
        ball = Ball(self._attack, target.coordinates, target.batch.features)
        # Scaled so that the class weighs about as much as all of the example.
        inputs = ops.hstack([ball.centre, ops.cast(target.labels, "float32") * self._size**0.5])
        values = [weights[str(n)] for n in range(len(weights))]
        outputs, _ = self._network.stateless_call(values, [], inputs)
        return ball.place(ball.radius * ops.tanh(outputs))

    def losses(self, weights: Weights, target: Target) -> Any:
        """Returns -log(1 - p(label)), which leaves alone an example that is already misread."""
        return ops.softplus(-target.log_odds(self.perturb(weights, target))[0])
