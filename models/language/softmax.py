"""Turns a network's states into the next token's probabilities, over all tokens or a sample."""

import math
from typing import Any

import keras
from keras import layers, ops

#: A logit whose probability is 0 in float32.
NEVER = -1e4


class Softmax(layers.Layer):
    """Holds a vector and a bias for each token. A step may need any, so they are no `Table`."""

    def __init__(self, tokens: int, width: int, samples: int | None) -> None:
        super().__init__(name="output")
        self._tokens, self._samples = tokens, samples
        self.kernel = self.add_weight((tokens, width), "glorot_uniform", name="kernel")
        self.bias = self.add_weight((tokens,), "zeros", name="bias")
        self._seed = keras.random.SeedGenerator() if samples else None
        self.built = True

    def call(self, states: Any, targets: Any = None) -> Any:
        """Returns the logits or, given `targets`, the training loss of each."""
        if targets is None:
            return _logits(states, self.kernel, self.bias)
        if self._samples:
            return self._sampled_loss(states, targets, self._samples)
        return cross_entropy(_logits(states, self.kernel, self.bias), targets)

    def _sampled_loss(self, states: Any, targets: Any, count: int) -> Any:
        """Jean et al. 2015: each drawn token stands for as many as it is unlikely to be drawn.

        Ids are drawn by Zipf's law, which vocabularies roughly follow and which tells nothing of
        the data. There is one draw in each of `count` equal shares, and a batch has the same ones.
        """
        span = math.log(self._tokens + 1)
        jitter = keras.random.uniform((count,), dtype="float32", seed=self._seed)
        shares = (ops.arange(count, dtype="float32") + jitter) / count
        drawn = ops.minimum(ops.cast(ops.expm1(span * shares), "int32"), self._tokens - 1)
        expected = count * ops.log1p(1 / ops.cast(drawn + 1, "float32")) / span
        others = _logits(states, *self._rows(drawn)) - ops.log(expected)
        others = ops.where(ops.equal(drawn, ops.expand_dims(targets, -1)), NEVER, others)
        kernel, bias = self._rows(targets)
        own = ops.cast(ops.sum(states * kernel, axis=-1) + bias, "float32")
        return ops.softplus(ops.logsumexp(others, axis=-1) - own)

    def _rows(self, ids: Any) -> tuple[Any, Any]:
        return ops.take(self.kernel, ids, axis=0), ops.take(self.bias, ids, axis=0)


def cross_entropy(logits: Any, targets: Any) -> Any:
    """Returns -log p(target)."""
    return ops.sparse_categorical_crossentropy(targets, logits, from_logits=True)


def _logits(states: Any, kernel: Any, bias: Any) -> Any:
    # One product of matrices: a batch of them would hold a gradient of the kernel for each text.
    rows = ops.matmul(ops.reshape(states, (-1, states.shape[-1])), ops.transpose(kernel)) + bias
    return ops.reshape(ops.cast(rows, "float32"), (-1, *states.shape[1:-1], kernel.shape[0]))
