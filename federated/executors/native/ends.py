"""Implements a step's two ends: from packed rows to inputs, and from outputs to loss and deltas."""

import math
from typing import Any

import numpy as np

from federated.executors.native.layout import NUMBERS, PIXELS
from federated.executors.native.pointers import Pointer, at, clear, native

CLASS, BINARY, NUMBER = range(3)
HEADS = {"class": CLASS, "binary": BINARY, "number": NUMBER}
# A smaller delta moves no weight, and its products would be subnormal, which is very slow.
_NEGLIGIBLE = 2.0**-70


@native
def load(inputs: Pointer, run: Any, pixels: Pointer, numbers: Pointer, ids: Pointer) -> None:
    """Writes a run of one example's `inputs`, from its row of each matrix."""
    target, column, count = at(inputs, run.target), run.column, run.length
    if run.kind == PIXELS:
        for n in range(count):
            target[n] = np.float32(pixels[column + n]) * np.float32(1 / 255)
    elif run.kind == NUMBERS:
        for n in range(count):
            target[n] = numbers[column + n]
    else:
        clear(target, count)
        if 0 <= ids[column] < count:
            target[ids[column]] = 1


@native
def score(
    outputs: Pointer, deltas: Pointer, width: int, head: int, label: float, factor: float
) -> float:
    """Returns an example's loss, as in `models.heads`. `deltas` get its gradient times `factor`."""
    if head == CLASS:
        loss = _softmax(outputs, deltas, width, int(label))
    elif head == BINARY:
        sign = 1 - 2 * label
        against = sign * outputs[0]
        loss = max(against, 0.0) + math.log1p(math.exp(-abs(against)))
        deltas[0] = sign * math.exp(against - loss)
    else:
        loss, deltas[0] = (outputs[0] - label) ** 2, 2 * (outputs[0] - label)
    for n in range(width):
        delta = factor * deltas[n]
        deltas[n] = 0.0 if abs(delta) < _NEGLIGIBLE else delta
    return float(np.float32(loss))  # It overflows where TensorFlow's does.


@native
def _softmax(outputs: Pointer, deltas: Pointer, width: int, label: int) -> float:
    most = least = outputs[0]
    for n in range(width):
        most, least = max(most, outputs[n]), min(least, outputs[n])
    total = 0.0
    for n in range(width):
        deltas[n] = math.exp(outputs[n] - most)
        total += deltas[n]
    is_known = 0 <= label < width
    for n in range(width):
        deltas[n] = deltas[n] / total - (n == label) if is_known else 0.0
    return math.log(total) + (most - (outputs[label] if is_known else least))
