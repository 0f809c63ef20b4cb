"""Builds the small network of pfl's CIFAR-10 benchmark, as a user's own model."""

import keras
from keras import layers

from models.spec import Spec


def build(
    spec: Spec, *, filters: list[int], kernel_size: int, hidden: int, dropout: list[float]
) -> keras.Model:
    x = spec.inputs["image"]
    for count in filters:
        x = layers.Conv2D(count, kernel_size, activation="relu")(x)
    x = layers.Flatten()(layers.Dropout(dropout[0])(layers.MaxPooling2D()(x)))
    x = layers.Dropout(dropout[1])(layers.Dense(hidden, "relu")(x))
    return keras.Model(spec.inputs, layers.Dense(spec.outputs)(x))
