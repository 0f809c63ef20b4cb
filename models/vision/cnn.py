"""Builds the convolutional network of McMahan et al. 2017: 5x5x32, pool, 5x5x64, pool, 512.

"Communication-Efficient Learning of Deep Networks from Decentralized Data", arXiv:1602.05629.
"""

import keras
from keras import layers

from models.layers.towers import dropped
from models.spec import Spec
from models.vision.augmentation import Augment, augmented
from pipeline.errors import InputError
from pipeline.schema import Count, OneOrMore, ShareBelowOne


def build(
    spec: Spec,
    *,
    filters: OneOrMore[Count] = [32, 64],  # noqa: B006 - it is only read.
    kernel_size: Count = 5,
    hidden: Count = 512,
    dropout: ShareBelowOne = 0.0,
    augment: Augment | None = None,
) -> keras.Model:
    """Each image has convolutions of its own; other features join at the dense layer.

    Args:
        filters: Channels of each convolution.
        kernel_size: The convolutions' height and width.
        hidden: Units of the dense layer.
        dropout: The share of units dropped in training.
        augment: Random resizing, crops and flips.
    """
    if not spec.images:
        raise InputError("model: `cnn` needs a feature of type image. For a table, use `mlp`.")
    parts = dict(spec.inputs)
    for name, x in spec.images.items():
        x = augmented(x, augment)
        for count in filters:
            x = layers.Conv2D(count, kernel_size, padding="same", activation="relu")(x)
            x = layers.MaxPooling2D(padding="same")(x)
        parts[name] = x
    x = dropped(layers.Dense(hidden, "relu", name="hidden")(spec.vector(parts)), dropout)
    return keras.Model(spec.inputs, layers.Dense(spec.outputs, name="output")(x))
