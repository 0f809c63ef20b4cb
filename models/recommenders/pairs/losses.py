"""Scores an item against `count` negatives, drawn evenly from `choices` items, as a loss.

Each takes a mean over the negatives that it is given, so that evaluation can estimate the training
loss from another number of them.
"""

import math
from typing import Any

from keras import ops

from models.recommenders.pairs.config import LossName


def ranking_loss(name: LossName, scores: Any, count: int, choices: Any, items: int) -> Any:
    """Returns the loss of `scores` [batch, 1 + n], whose first is the example's own of `items`."""
    choices = ops.expand_dims(ops.cast(ops.maximum(choices, 1), "float32"), 1)
    match name:
        case "logistic":
            return _logistic(scores, count)
        case "nce":  # Gutmann and Hyvärinen 2010, for a model exp(score) / items.
            return _logistic(scores - ops.log(count * items / choices), count)
        case "softmax":
            return _softmax(scores, math.log(count))
        case "sampled_softmax":  # Jean et al. 2015: the negatives stand for all the choices.
            return _softmax(scores, ops.log(choices))


def _logistic(logits: Any, count: int) -> Any:
    return ops.softplus(-logits[:, 0]) + count * ops.mean(ops.softplus(logits[:, 1:]), axis=1)


def _softmax(scores: Any, log_count: Any) -> Any:
    others = scores[:, 1:] + (log_count - math.log(scores.shape[1] - 1))
    return -ops.log_softmax(ops.concatenate([scores[:, :1], others], axis=1))[:, 0]
