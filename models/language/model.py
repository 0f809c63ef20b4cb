"""Looks up a text's tokens, and has a model family's network predict each next one."""

from collections.abc import Callable, Mapping
from typing import Any

import keras
import numpy as np
from keras import ops

from models.language import tokens
from models.language.softmax import NEVER, Softmax, cross_entropy
from models.layers.tables import Table
from models.spec import Spec, table_name

#: From [batch, length, n] to [batch, length, m], such that no place depends on a later one.
Network = Callable[[Any], Any]
#: An entry of the features, which asks for each text's `scores` in place of its next token.
SCORING = "\0scoring"


class LanguageModel(keras.Model):
    """Gives the logits of the token after each text, and in training each text's loss."""

    def __init__(
        self, spec: Spec, text: str, width: int, network: Network, samples: int | None
    ) -> None:
        super().__init__()
        self._text, self._size = text, spec.sizes[text]
        self._table = Table(self._size, width, [text], name=table_name(text))
        self._table.build()
        self.any_length_inputs = frozenset(spec.inputs) - {text}  # It does not read them.
        vectors = keras.Input((spec.inputs[text].shape[1], width), dtype=self.compute_dtype)
        self._network = keras.Model(vectors, network(vectors))
        self._softmax = Softmax(self._size, self._network.output.shape[-1], samples)
        self.built = True

    def call(self, features: Mapping[str, Any], training: bool = False) -> Any:
        ids = features[self._text]
        vectors = self._table(ids, feature=self._text)
        # Each place gets the token before it, and the first gets zeros.
        before = ops.pad(vectors[:, :-1], ((0, 0), (1, 0), (0, 0)))
        states = self._network(before, training=training)
        if training:
            return ops.sum(ops.where(tokens.counted(ids), self._softmax(states, ids), 0.0), axis=1)
        if SCORING in features:
            return scores(lambda place: self._softmax(ops.take(states, place, axis=1)), ids)
        at_end = ops.logical_and(tokens.counted(ids), ops.equal(ids, tokens.BOUNDARY))
        state = ops.sum(states * ops.expand_dims(ops.cast(at_end, states.dtype), -1), axis=1)
        # Training has seen no place beyond `max_length`, so a text that fills it can only end.
        # `PromptEncoder` shortens a prompt that should go on.
        ending = np.where(np.arange(self._size) == tokens.BOUNDARY, 0, NEVER).astype(np.float32)
        return ops.where(ops.any(at_end, axis=1, keepdims=True), self._softmax(state), ending)


def scores(logits_at: Callable[[Any], Any], ids: Any) -> Any:
    """Returns each text's full softmax loss, and how many of its tokens were the likeliest.

    It goes place by place, as all the logits of a large batch would not fit in memory.
    """
    counted = tokens.counted(ids)

    def add(place: Any, totals: Any) -> Any:
        logits, targets = logits_at(place), ops.take(ids, place, axis=1)
        right = ops.cast(ops.equal(tokens.likeliest(logits), targets), "float32")
        scored = ops.stack([cross_entropy(logits, targets), right], axis=1)
        return totals + ops.where(ops.take(counted, place, axis=1)[:, None], scored, 0.0)

    zeros = ops.zeros_like(ids[:, 0], "float32")
    return ops.fori_loop(0, ids.shape[1], add, ops.stack([zeros, zeros], axis=1))
