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
from models.recommenders.slots import SlotKeys, Slots, projected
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
    if not spec.sizes or len(spec.shapes) < 2:
        raise InputError("model: `dlrm` needs a feature of ids, and one other. Use `mlp`.")
    tables = Slots(spec, embedding_size, combiner, slots)
    ids = {name: spec.input(name) for name in spec.sizes}
    vectors = [projected(tables.vector(name, ids), embedding_size) for name in ids]
    numbers = [name for name in spec.shapes if name not in ids]
    widths = [*bottom, embedding_size]
    dense = [tower(spec.block_vector(numbers), widths, "bottom")] if numbers else []
    x = tower(joined([*dense, _PairwiseDots()([*dense, *vectors])]), top, "top", dropout)
    return spec.block_model(layers.Dense(spec.outputs, name="output")(x))


class _PairwiseDots(layers.Layer):
    def call(self, vectors: list[Any]) -> Any:
        count, stacked = len(vectors), ops.stack(vectors, axis=1)
        dots = ops.reshape(ops.matmul(stacked, ops.swapaxes(stacked, 1, 2)), (-1, count * count))
        return ops.take(dots, np.flatnonzero(np.tri(count, k=-1)).astype(np.int32), axis=1)
