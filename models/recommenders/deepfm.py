"""Guo et al. 2017, "DeepFM: A Factorization-Machine based Neural Network", arXiv:1703.04247.

Each feature is a field, with a vector and a weight of the first order. The output adds up the
weights, the dot products of all pairs of vectors, and a tower on the same vectors. Its loss and
metrics are the label's.
"""

import keras
from keras import layers, ops

from models.layers.pooling import Combiner
from models.layers.towers import joined, tower
from models.recommenders.slots import SlotKeys, Slots, flat, projected
from models.spec import Spec
from pipeline.schema import Count, OneOrMore, ShareBelowOne


def build(
    spec: Spec,
    *,
    embedding_size: Count = 16,
    hidden: OneOrMore[Count] = [64, 32],  # noqa: B006 - it is only read.
    dropout: ShareBelowOne = 0.0,
    combiner: Combiner = "sqrtn",
    slots: SlotKeys = None,
) -> keras.Model:
    """
    Args:
        embedding_size: Width of an embedding.
        hidden: Units of each hidden layer.
        dropout: The share of units dropped in training.
        combiner: How a list's vectors become one.
        slots: Settings for single features, by name.
    """
    spec.need_one_output("deepfm")
    tables = Slots(spec, embedding_size, combiner, slots, extra=1)
    fields = [
        tables.vector(name, spec.inputs)
        if name in spec.sizes
        else layers.Dense(embedding_size + 1, use_bias=False, kernel_initializer="uniform")(flat(x))
        for name, x in spec.inputs.items()
    ]
    first = ops.sum(joined([field[:, -1:] for field in fields]), axis=1, keepdims=True)
    x = joined([projected(field[:, :-1], embedding_size) for field in fields])
    v = layers.Reshape((len(fields), embedding_size))(x)
    # Rendle's identity gives the sum over all pairs in linear time.
    twice = ops.square(ops.sum(v, axis=1)) - ops.sum(ops.square(v), axis=1)
    second = ops.sum(twice, axis=1, keepdims=True) / 2
    deep = layers.Dense(1, name="output")(tower(x, hidden, "hidden", dropout))
    return keras.Model(spec.inputs, layers.Add()([first, second, deep]))
