"""Linear or logistic regression, whichever the label calls for."""

import keras
from keras import layers

from models.layers.towers import Bias
from models.spec import Spec


def build(spec: Spec) -> keras.Model:
    # A table with a column for each output is the same map as one-hot ids times a matrix.
    embedded = spec.embedded
    terms = [spec.pool(name, spec.outputs, "zeros") for name in embedded]
    rest = {name: x for name, x in spec.inputs.items() if name not in embedded}
    if rest:
        dense = layers.Dense(spec.outputs, kernel_initializer="zeros", name="output")
        terms.append(dense(spec.vector(rest)))
    output = terms[0] if len(terms) == 1 else layers.Add()(terms)
    return keras.Model(spec.inputs, output if rest else Bias(name="output")(output))
