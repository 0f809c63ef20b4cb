"""Picks a model's weights by pattern, and finds or makes the ones that never change."""

import fnmatch
from collections.abc import Collection, Iterable

import keras

from pipeline.errors import InputError, suggest


def matching(patterns: Iterable[str], names: Collection[str], key: str) -> set[str]:
    """Returns the `names` that the config's `key` gives in full, by their layer or with `*`."""
    chosen: set[str] = set()
    for pattern in patterns:
        hits = [n for n in names if fnmatch.fnmatchcase(n, pattern) or n.startswith(f"{pattern}/")]
        if not hits:
            raise InputError(
                f"{key}: the model has no variable '{pattern}'. {suggest(pattern, names)}"
            )
        chosen.update(hits)
    return chosen


def freeze(model: keras.Model, ids: Collection[int]) -> None:
    """Freezes the weights with these ids, and each layer that has no others.

    The second part is what makes a batch norm use its moving statistics in training too.
    """
    for weight in model.weights:
        weight.trainable = weight.trainable and id(weight) not in ids
    for layer in layers_of(model):
        if layer.weights and all(id(weight) in ids for weight in layer.weights):
            layer.trainable = False


def in_frozen_layers(model: keras.Model) -> set[int]:
    """Returns the ids of the weights of all layers that are untrainable through and through."""
    return {
        id(weight)
        for layer in layers_of(model)
        if not any(part.trainable for part in layers_of(layer))
        for weight in layer.weights
        if not weight.trainable
    }


def layers_of(layer: keras.Layer) -> list[keras.Layer]:
    """Lists a layer and all within it. Keras has no public way to reach a custom layer's."""
    return layer._flatten_layers()
