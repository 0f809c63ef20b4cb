"""Builds a linear or a logistic regression, whichever the label calls for."""

import keras
from keras import layers

from models.layers.towers import Bias
from models.spec import Spec


def build(spec: Spec) -> keras.Model:
    # A table with a column for each output is the same map as one-hot ids times a matrix.
    embedded = spec.embedded
    terms = [spec.pool(name, spec.outputs, "zeros") for name in embedded]
    rest = [name for name in spec.shapes if name not in embedded]
    if rest:
        dense = layers.Dense(spec.outputs, kernel_initializer="zeros", name="output")
        terms.append(dense(spec.block_vector(rest)))
    output = terms[0] if len(terms) == 1 else layers.Add()(terms)
    return spec.block_model(output if rest else Bias(name="output")(output))
