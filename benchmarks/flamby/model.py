"""Builds a logistic regression that starts from the weights which PyTorch draws for a seed."""

import keras
import numpy as np

from models.spec import Spec


def build(spec: Spec, *, torch_seed: int) -> keras.Model:
    inputs = [spec.inputs[name] for name in sorted(spec.inputs)]
    # PyTorch and NumPy share the Mersenne Twister, and PyTorch makes a float of a draw's low 24
    # bits. Its linear layer is uniform within 1 / sqrt(inputs), and draws its bias last.
    draws = np.random.RandomState(torch_seed).randint(2**32, size=len(inputs) + 1, dtype=np.uint32)
    values = (2 * (draws % 2**24) / 2**24 - 1) / np.sqrt(len(inputs))
    dense = keras.layers.Dense(1)
    model = keras.Model(spec.inputs, dense(keras.layers.Concatenate()(inputs)))
    dense.set_weights([values[:-1, None], values[-1:]])
    return model
