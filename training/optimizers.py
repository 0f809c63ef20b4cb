"""Optimizers as pure functions, for the central trainer, for clients and for the server.

Keras's own keep their state in variables, which a compiled loop over many clients cannot reset.
Where Keras has the same optimizer, ours has its keys, defaults and arithmetic.
"""

import dataclasses

import tensorflow as tf

from pipeline.plugins import Registry
from pipeline.schema import NonNegative, Positive, ShareBelowOne
from training.schedules import RateSchedule
from training.trees import Tree

OPTIMIZERS = Registry(
    "optimizer",
    {
        name.lower(): f"{__name__}:{name}"
        for name in (
            *("SGD", "Momentum", "RMSprop", "Adagrad", "Adam", "AdamW", "Yogi"),
            *("FedAdam", "FedYogi", "FedAdagrad"),
        )
    },
)

Slots = dict[str, tf.Tensor]
_CONSTANT = RateSchedule()


@dataclasses.dataclass(frozen=True, kw_only=True)
class Optimizer:
    """A subclass gives the slots of one variable, and the direction to move it against."""

    learning_rate: NonNegative = 0.001
    schedule: RateSchedule = _CONSTANT

    def slots(self, value: tf.Tensor) -> Slots:
        return {}

    def direction(
        self, value: tf.Tensor, gradient: tf.Tensor, slots: Slots, step: tf.Tensor
    ) -> tuple[tf.Tensor, Slots]:
        """`step` counts from 1."""
        raise NotImplementedError

    def initialize(self, weights: Tree) -> Tree:
        slots = {name: self.slots(value) for name, value in weights.items()}
        return {"step": tf.zeros([], tf.int64), "slots": slots}

    def apply(
        self, state: Tree, weights: Tree, gradients: Tree, round: tf.Tensor | None = None
    ) -> tuple[Tree, Tree]:
        """The next state, and `weights` with those that have a gradient moved.

        The schedule goes by `round` if that is given, and else by the optimizer's own steps.
        """
        step = state["step"] + 1
        rate = self.learning_rate * self.schedule.factor(step if round is None else round)
        moved, slots = dict(weights), {}
        for name, gradient in gradients.items():
            direction, slots[name] = self.direction(
                weights[name], gradient, state["slots"][name], tf.cast(step, tf.float32)
            )
            moved[name] = weights[name] - rate * direction
        return {"step": step, "slots": slots}, moved


@dataclasses.dataclass(frozen=True, kw_only=True)
class SGD(Optimizer):
    learning_rate: NonNegative = 0.01
    momentum: ShareBelowOne = 0.0
    nesterov: bool = False

    def slots(self, value: tf.Tensor) -> Slots:
        return {"velocity": tf.zeros_like(value)} if self.momentum else {}

    def direction(
        self, value: tf.Tensor, gradient: tf.Tensor, slots: Slots, step: tf.Tensor
    ) -> tuple[tf.Tensor, Slots]:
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
    rho: ShareBelowOne = 0.9
    epsilon: Positive = 1e-7

    def slots(self, value: tf.Tensor) -> Slots:
        return {"v": tf.zeros_like(value)}

    def direction(
        self, value: tf.Tensor, gradient: tf.Tensor, slots: Slots, step: tf.Tensor
    ) -> tuple[tf.Tensor, Slots]:
        v = self.rho * slots["v"] + (1 - self.rho) * tf.square(gradient)
        return gradient / tf.sqrt(v + self.epsilon), {"v": v}


@dataclasses.dataclass(frozen=True, kw_only=True)
class Adagrad(Optimizer):
    initial_accumulator_value: NonNegative = 0.1
    epsilon: Positive = 1e-7

    def slots(self, value: tf.Tensor) -> Slots:
        return {"v": tf.zeros_like(value) + self.initial_accumulator_value}

    def direction(
        self, value: tf.Tensor, gradient: tf.Tensor, slots: Slots, step: tf.Tensor
    ) -> tuple[tf.Tensor, Slots]:
        v = slots["v"] + tf.square(gradient)
        return gradient / tf.sqrt(v + self.epsilon), {"v": v}


@dataclasses.dataclass(frozen=True, kw_only=True)
class Adam(Optimizer):
    """Kingma and Ba 2015, arXiv:1412.6980, with both bias corrections folded into one factor."""

    beta_1: ShareBelowOne = 0.9
    beta_2: ShareBelowOne = 0.999
    epsilon: Positive = 1e-7

    def slots(self, value: tf.Tensor) -> Slots:
        return {"m": tf.zeros_like(value), "v": tf.zeros_like(value)}

    def second_moment(self, v: tf.Tensor, square: tf.Tensor) -> tf.Tensor:
        return v + (1 - self.beta_2) * (square - v)

    def direction(
        self, value: tf.Tensor, gradient: tf.Tensor, slots: Slots, step: tf.Tensor
    ) -> tuple[tf.Tensor, Slots]:
        m = slots["m"] + (1 - self.beta_1) * (gradient - slots["m"])
        v = self.second_moment(slots["v"], tf.square(gradient))
        correction = tf.sqrt(1 - self.beta_2**step) / (1 - self.beta_1**step)
        return correction * m / (tf.sqrt(v) + self.epsilon), {"m": m, "v": v}


@dataclasses.dataclass(frozen=True, kw_only=True)
class AdamW(Adam):
    """Loshchilov and Hutter 2019, arXiv:1711.05101. Vectors, so biases and norms, do not decay."""

    weight_decay: NonNegative = 0.004

    def direction(
        self, value: tf.Tensor, gradient: tf.Tensor, slots: Slots, step: tf.Tensor
    ) -> tuple[tf.Tensor, Slots]:
        direction, slots = super().direction(value, gradient, slots, step)
        return direction + self.weight_decay * value if value.shape.rank > 1 else direction, slots


@dataclasses.dataclass(frozen=True, kw_only=True)
class Yogi(Adam):
    """Zaheer et al. 2018: Adam, with a second moment that moves by at most a share of g squared."""

    learning_rate: NonNegative = 0.01
    epsilon: Positive = 1e-3
    initial_accumulator_value: NonNegative = 1e-6

    def slots(self, value: tf.Tensor) -> Slots:
        zeros = tf.zeros_like(value)
        return {"m": zeros, "v": zeros + self.initial_accumulator_value}

    def second_moment(self, v: tf.Tensor, square: tf.Tensor) -> tf.Tensor:
        return v + (1 - self.beta_2) * tf.sign(square - v) * square


@dataclasses.dataclass(frozen=True, kw_only=True)
class _ServerAdaptive(Optimizer):
    """Reddi et al. 2021, "Adaptive Federated Optimization", arXiv:2003.00295, algorithm 2.

    Unlike their namesakes, these correct no bias, and their second moment starts at `tau` squared.
    """

    learning_rate: NonNegative = 0.01
    beta_1: ShareBelowOne = 0.9
    tau: Positive = 1e-3

    def slots(self, value: tf.Tensor) -> Slots:
        zeros = tf.zeros_like(value)
        return {"m": zeros, "v": zeros + self.tau**2}

    def second_moment(self, v: tf.Tensor, square: tf.Tensor) -> tf.Tensor:
        raise NotImplementedError

    def direction(
        self, value: tf.Tensor, gradient: tf.Tensor, slots: Slots, step: tf.Tensor
    ) -> tuple[tf.Tensor, Slots]:
        m = slots["m"] + (1 - self.beta_1) * (gradient - slots["m"])
        v = self.second_moment(slots["v"], tf.square(gradient))
        return m / (tf.sqrt(v) + self.tau), {"m": m, "v": v}


@dataclasses.dataclass(frozen=True, kw_only=True)
class FedAdam(_ServerAdaptive):
    beta_2: ShareBelowOne = 0.99

    def second_moment(self, v: tf.Tensor, square: tf.Tensor) -> tf.Tensor:
        return v + (1 - self.beta_2) * (square - v)


@dataclasses.dataclass(frozen=True, kw_only=True)
class FedYogi(FedAdam):
    def second_moment(self, v: tf.Tensor, square: tf.Tensor) -> tf.Tensor:
        return v + (1 - self.beta_2) * tf.sign(square - v) * square


@dataclasses.dataclass(frozen=True, kw_only=True)
class FedAdagrad(_ServerAdaptive):
    beta_1: ShareBelowOne = 0.0

    def second_moment(self, v: tf.Tensor, square: tf.Tensor) -> tf.Tensor:
        return v + square
