"""Keeps the rows that pad a batch out of batch norm's statistics, with no change of shapes.

Keras's layer takes a mask, but only from the layer before it. This hands it one for whole rows.
"""

import contextlib
import contextvars
import functools
from collections.abc import Iterator
from typing import Any

import keras
from keras import ops

from models.freezing import layers_of

_rows: contextvars.ContextVar[tuple[Any, list[str]]] = contextvars.ContextVar("rows")


def make_maskable(model: keras.Model) -> list[keras.Variable]:
    """Has the model's batch norms heed `only_rows`, and returns their weights."""
    norms = [x for x in layers_of(model) if type(x) is keras.layers.BatchNormalization]
    for layer in norms:
        layer.call = functools.partial(_call, layer)
    return [weight for layer in norms for weight in layer.weights]


@contextlib.contextmanager
def only_rows(is_real: Any) -> Iterator[list[str]]:
    """Within this, batch norms go by the rows for which `is_real` is true.

    Yields a list that fills with the names of those whose input has another number of rows. A
    model with any must not be masked, since at some batch size the numbers would agree by chance.
    """
    unmasked: list[str] = []
    token = _rows.set((is_real, unmasked))
    try:
        yield unmasked
    finally:
        _rows.reset(token)


def _call(layer: keras.Layer, inputs: Any, training: Any = None, mask: Any = None) -> Any:
    is_real, unmasked = _rows.get((None, []))
    if is_real is not None and inputs.shape[0] == is_real.shape[0]:
        rows = ops.reshape(is_real, (-1, *[1] * (len(inputs.shape) - 2)))
        mask = rows if mask is None else ops.logical_and(rows, mask)
    elif training and layer.trainable:
        unmasked.append(layer.name)
    return type(layer).call(layer, inputs, training=training, mask=mask)
