"""Builds the dense parts that several families are made of."""

from collections.abc import Sequence
from typing import Any

from keras import layers


def tower(
    x: Any, hidden: Sequence[int], name: str, dropout: float = 0.0, activation: str = "relu"
) -> Any:
    """Applies dense layers, called `name`_1, `name`_2 and so on."""
    for number, units in enumerate(hidden, 1):
        x = dropped(layers.Dense(units, activation, name=f"{name}_{number}")(x), dropout)
    return x


def dropped(x: Any, rate: float) -> Any:
    return layers.Dropout(rate)(x) if rate else x


def joined(parts: Sequence[Any]) -> Any:
    return parts[0] if len(parts) == 1 else layers.Concatenate()(list(parts))


class Bias(layers.Layer):
    def build(self, shape: tuple[int, ...]) -> None:
        self.bias = self.add_weight(shape=shape[-1:], initializer="zeros", name="bias")

    def call(self, x: Any) -> Any:
        return x + self.bias
