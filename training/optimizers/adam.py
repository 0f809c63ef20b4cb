"""Implements Adam and its descendants."""

import dataclasses

from keras import ops

from models.backend import Tensor
from pipeline.schema import NonNegative, Positive, ShareBelowOne
from training import trees
from training.optimizers.base import Optimizer, Slots


@dataclasses.dataclass(frozen=True, kw_only=True)
class Adam(Optimizer):
    """Follows Kingma and Ba 2015, arXiv:1412.6980, with both bias corrections in one factor.

    Attributes:
        beta_1: The decay of the mean gradient.
        beta_2: The decay of the mean squared gradient.
        epsilon: Keeps the denominator above 0.
    """

    beta_1: ShareBelowOne = 0.9
    beta_2: ShareBelowOne = 0.999
    epsilon: Positive = 1e-7

    def slots(self, value: Tensor) -> Slots:
        return {"m": ops.zeros_like(value), "v": ops.zeros_like(value)}

    def second_moment(self, v: Tensor, square: Tensor) -> Tensor:
        return v + (1 - self.beta_2) * (square - v)

    def moments(self, gradient: Tensor, slots: Slots) -> Slots:
        m = slots["m"] + (1 - self.beta_1) * (gradient - slots["m"])
        return {"m": m, "v": self.second_moment(slots["v"], ops.square(gradient))}

    def direction(
        self, value: Tensor, gradient: Tensor, slots: Slots, step: Tensor
    ) -> tuple[Tensor, Slots]:
        slots = self.moments(gradient, slots)
        correction = ops.sqrt(1 - self.beta_2**step) / (1 - self.beta_1**step)
        return correction * slots["m"] / (ops.sqrt(slots["v"]) + self.epsilon), slots


@dataclasses.dataclass(frozen=True, kw_only=True)
class AdamW(Adam):
    """Follows Loshchilov and Hutter 2019, arXiv:1711.05101. Biases and norms do not decay.

    Attributes:
        weight_decay: The decay of all weights but vectors, such as biases.
    """

    weight_decay: NonNegative = 0.004

    def direction(
        self, value: Tensor, gradient: Tensor, slots: Slots, step: Tensor
    ) -> tuple[Tensor, Slots]:
        direction, slots = super().direction(value, gradient, slots, step)
        return direction + self.weight_decay * value if value.ndim > 1 else direction, slots


@dataclasses.dataclass(frozen=True, kw_only=True)
class Yogi(Adam):
    """Limits the change of Adam's second moment to a share of g squared (Zaheer et al. 2018).

    Attributes:
        initial_accumulator_value: Where the accumulator of squared gradients begins.
    """

    learning_rate: NonNegative = 0.01
    epsilon: Positive = 1e-3
    initial_accumulator_value: NonNegative = 1e-6

    def slots(self, value: Tensor) -> Slots:
        zeros = ops.zeros_like(value)
        return {"m": zeros, "v": zeros + self.initial_accumulator_value}

    def second_moment(self, v: Tensor, square: Tensor) -> Tensor:
        return v + (1 - self.beta_2) * ops.sign(square - v) * square


@dataclasses.dataclass(frozen=True, kw_only=True)
class Nadam(Adam):
    """Adds Nesterov momentum to Adam (Dozat 2016). Unlike in Keras, `beta_1` has no warm-up."""

    def direction(
        self, value: Tensor, gradient: Tensor, slots: Slots, step: Tensor
    ) -> tuple[Tensor, Slots]:
        slots, beta = self.moments(gradient, slots), self.beta_1
        ahead = beta / (1 - beta ** (step + 1)) * slots["m"]
        ahead += (1 - beta) / (1 - beta**step) * gradient
        return ahead / (ops.sqrt(slots["v"] / (1 - self.beta_2**step)) + self.epsilon), slots


@dataclasses.dataclass(frozen=True, kw_only=True)
class LAMB(Adam):
    """Moves each matrix by the rate times its own norm (You et al. 2020, arXiv:1904.00962).

    Unlike in Keras, the decay is part of that move, and vectors take Adam's plain step: a bias that
    starts at zero could hardly grow otherwise.

    Attributes:
        weight_decay: The decay of all weights but vectors, such as biases.
    """

    weight_decay: NonNegative = 0.0

    def direction(
        self, value: Tensor, gradient: Tensor, slots: Slots, step: Tensor
    ) -> tuple[Tensor, Slots]:
        slots = self.moments(gradient, slots)
        m, v = slots["m"] / (1 - self.beta_1**step), slots["v"] / (1 - self.beta_2**step)
        direction = m / (ops.sqrt(v) + self.epsilon)
        if value.ndim < 2:
            return direction, slots
        direction += self.weight_decay * value
        trust = ops.divide_no_nan(trees.norm(value), trees.norm(direction))
        return ops.where(trust > 0, trust, 1.0) * direction, slots
