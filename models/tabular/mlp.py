"""Builds a multilayer perceptron, by default the 2NN of McMahan et al. 2017."""

from typing import Literal

import keras
from keras import layers

from models.layers.towers import tower
from models.spec import Spec
from pipeline.schema import Count, OneOrMore, ShareBelowOne


def build(
    spec: Spec,
    *,
    hidden: OneOrMore[Count] = [200, 200],  # noqa: B006 - it is only read.
    activation: Literal["relu", "gelu", "silu", "tanh", "elu"] = "relu",
    dropout: ShareBelowOne = 0.0,
    embedding_size: Count = 16,
) -> keras.Model:
    """
    Args:
        hidden: Units of each hidden layer.
        activation: That of the hidden layers.
        dropout: The share of units dropped in training.
        embedding_size: Width of an embedding.
    """
    x = spec.block_vector(embedding_size=embedding_size)
    x = tower(x, hidden, "hidden", dropout, activation)
    return spec.block_model(layers.Dense(spec.outputs, name="output")(x))
