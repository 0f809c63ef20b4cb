"""Naumov et al. 2019, "Deep Learning Recommendation Model", arXiv:1906.00091.

A bottom tower makes one vector of all numbers. The top tower takes it, and the dot product of every
pair among it and the slots' vectors. Its loss and metrics are the label's.
"""

from typing import Any

import keras
import numpy as np
from keras import layers, ops

from models.layers.pooling import Combiner
from models.layers.towers import joined, tower
from models.recommenders.slots import SlotKeys, Slots, flat, projected
from models.spec import Spec
from pipeline.errors import InputError
from pipeline.schema import Count, OneOrMore, ShareBelowOne


def build(
    spec: Spec,
    *,
    embedding_size: Count = 16,
    bottom: OneOrMore[Count] = [64],  # noqa: B006 - it is only read.
    top: OneOrMore[Count] = [64, 32],  # noqa: B006
    dropout: ShareBelowOne = 0.0,
    combiner: Combiner = "sqrtn",
    slots: SlotKeys = None,
) -> keras.Model:
    """
    Args:
        embedding_size: Width of an embedding.
        bottom: Hidden layers on the numbers.
        top: Hidden layers on the dot products.
        dropout: The share of units dropped in training.
        combiner: How a list's vectors become one.
        slots: Settings for single features, by name.
    """
    if not spec.sizes or len(spec.inputs) < 2:
        raise InputError("model: `dlrm` needs a feature of ids, and one other. Use `mlp`.")
    tables = Slots(spec, embedding_size, combiner, slots)
    vectors = [projected(tables.vector(name, spec.inputs), embedding_size) for name in spec.sizes]
    numbers = [flat(x) for name, x in spec.inputs.items() if name not in spec.sizes]
    dense = [tower(joined(numbers), [*bottom, embedding_size], "bottom")] if numbers else []
    x = tower(joined([*dense, _PairwiseDots()([*dense, *vectors])]), top, "top", dropout)
    return keras.Model(spec.inputs, layers.Dense(spec.outputs, name="output")(x))


class _PairwiseDots(layers.Layer):
    def call(self, vectors: list[Any]) -> Any:
        count, stacked = len(vectors), ops.stack(vectors, axis=1)
        dots = ops.reshape(ops.matmul(stacked, ops.swapaxes(stacked, 1, 2)), (-1, count * count))
        return ops.take(dots, np.flatnonzero(np.tri(count, k=-1)).astype(np.int32), axis=1)
