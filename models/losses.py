"""Computes per-example losses, from logits."""

from typing import Any

from keras import ops


def sigmoid_cross_entropy(labels: Any, logits: Any) -> Any:
    """Returns -log p(label) for labels of 0 or 1.

    The usual max(x, 0) - x y + log(1 + exp(-|x|)) has kinks at x = 0, where automatic
    differentiation then misses the true gradient of +-0.5. Softplus is as stable, and smooth.
    """
    return ops.softplus((1.0 - 2.0 * labels) * logits)


def softmax_cross_entropy(labels: Any, logits: Any) -> Any:
    """Returns -log p(label). A label of -1, unseen in train, scores as the least likely class."""
    log_probabilities = ops.log_softmax(logits)
    chosen = ops.expand_dims(labels, -1) == ops.arange(logits.shape[-1], dtype="int32")
    known = ops.sum(ops.where(chosen, log_probabilities, 0.0), axis=-1)
    least = ops.stop_gradient(ops.min(log_probabilities, axis=-1))
    return -ops.where(labels < 0, least, known)
