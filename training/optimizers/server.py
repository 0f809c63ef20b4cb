"""Implements the adaptive optimizers that were made for a federated server."""

import dataclasses

from keras import ops

from models.backend import Tensor
from pipeline.schema import NonNegative, Positive, ShareBelowOne
from training.optimizers.base import Optimizer, Slots


@dataclasses.dataclass(frozen=True, kw_only=True)
class _ServerAdaptive(Optimizer):
    """Follows reddi et al. 2021, "Adaptive Federated Optimization", arXiv:2003.00295, algorithm 2.

    Unlike their namesakes, these correct no bias, and their second moment starts at `tau` squared.

    Attributes:
        beta_1: The decay of the mean gradient.
        tau: Is added to the root in the denominator. The lower, the more adaptive.
    """

    learning_rate: NonNegative = 0.01
    beta_1: ShareBelowOne = 0.9
    tau: Positive = 1e-3

    def slots(self, value: Tensor) -> Slots:
        zeros = ops.zeros_like(value)
        return {"m": zeros, "v": zeros + self.tau**2}

    def second_moment(self, v: Tensor, square: Tensor) -> Tensor:
        raise NotImplementedError

    def direction(
        self, value: Tensor, gradient: Tensor, slots: Slots, step: Tensor
    ) -> tuple[Tensor, Slots]:
        m = slots["m"] + (1 - self.beta_1) * (gradient - slots["m"])
        v = self.second_moment(slots["v"], ops.square(gradient))
        return m / (ops.sqrt(v) + self.tau), {"m": m, "v": v}


@dataclasses.dataclass(frozen=True, kw_only=True)
class FedAdam(_ServerAdaptive):
    """
    Attributes:
        beta_2: The decay of the mean squared gradient.
    """

    beta_2: ShareBelowOne = 0.99

    def second_moment(self, v: Tensor, square: Tensor) -> Tensor:
        return v + (1 - self.beta_2) * (square - v)


@dataclasses.dataclass(frozen=True, kw_only=True)
class FedYogi(FedAdam):
    def second_moment(self, v: Tensor, square: Tensor) -> Tensor:
        return v + (1 - self.beta_2) * ops.sign(square - v) * square


@dataclasses.dataclass(frozen=True, kw_only=True)
class FedAdagrad(_ServerAdaptive):
    beta_1: ShareBelowOne = 0.0

    def second_moment(self, v: Tensor, square: Tensor) -> Tensor:
        return v + square
