"""Implements gradient descent: plain, with momentum, and with a rate for each entry."""

import dataclasses

from keras import ops

from models.backend import Tensor
from pipeline.schema import NonNegative, Positive, ShareBelowOne
from training.optimizers.base import Optimizer, Slots


@dataclasses.dataclass(frozen=True, kw_only=True)
class SGD(Optimizer):
    """
    Attributes:
        momentum: The share of the last step that the next one keeps.
        nesterov: Uses Nesterov's form of momentum.
        weight_decay: Adds this times each weight to its gradient, but for vectors, such as biases.
    """

    learning_rate: NonNegative = 0.01
    momentum: ShareBelowOne = 0.0
    nesterov: bool = False
    weight_decay: NonNegative | None = None

    def slots(self, value: Tensor) -> Slots:
        return {"velocity": ops.zeros_like(value)} if self.momentum else {}

    def direction(
        self, value: Tensor, gradient: Tensor, slots: Slots, step: Tensor
    ) -> tuple[Tensor, Slots]:
        if self.weight_decay and value.ndim > 1:
            gradient = gradient + self.weight_decay * value
        if not self.momentum:
            return gradient, slots
        velocity = self.momentum * slots["velocity"] + gradient
        ahead = self.momentum * velocity + gradient if self.nesterov else velocity
        return ahead, {"velocity": velocity}


@dataclasses.dataclass(frozen=True, kw_only=True)
class Momentum(SGD):
    momentum: ShareBelowOne = 0.9


@dataclasses.dataclass(frozen=True, kw_only=True)
class RMSprop(Optimizer):
    """
    Attributes:
        rho: The decay of the mean squared gradient.
        epsilon: Keeps the denominator above 0.
    """

    rho: ShareBelowOne = 0.9
    epsilon: Positive = 1e-7

    def slots(self, value: Tensor) -> Slots:
        return {"v": ops.zeros_like(value)}

    def direction(
        self, value: Tensor, gradient: Tensor, slots: Slots, step: Tensor
    ) -> tuple[Tensor, Slots]:
        v = self.rho * slots["v"] + (1 - self.rho) * ops.square(gradient)
        return gradient / ops.sqrt(v + self.epsilon), {"v": v}


@dataclasses.dataclass(frozen=True, kw_only=True)
class Adagrad(Optimizer):
    """
    Attributes:
        initial_accumulator_value: Where the accumulator of squared gradients begins.
        epsilon: Keeps the denominator above 0.
    """

    initial_accumulator_value: NonNegative = 0.1
    epsilon: Positive = 1e-7

    def slots(self, value: Tensor) -> Slots:
        return {"v": ops.zeros_like(value) + self.initial_accumulator_value}

    def direction(
        self, value: Tensor, gradient: Tensor, slots: Slots, step: Tensor
    ) -> tuple[Tensor, Slots]:
        v = slots["v"] + ops.square(gradient)
        return gradient / ops.sqrt(v + self.epsilon), {"v": v}
