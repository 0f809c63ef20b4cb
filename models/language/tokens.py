"""Handles a text as a language model takes it: padding's id also marks the start and the end."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from keras import ops

from models.heads import Head, Sums
from pipeline.encoders.base import MISSING_ID
from pipeline.prepared.manifest import FeatureInfo
from pipeline.tokenizers import wordpiece

BOUNDARY = MISSING_ID
_NAMES = (wordpiece.UNKNOWN, "[END]")


def counted(ids: Any) -> Any:
    """Marks what is predicted: a text's tokens, and its end unless it fills `max_length`."""
    ends = ops.cast(ops.equal(ids, BOUNDARY), "int32")
    return ops.equal(ops.cumsum(ends, axis=1), ends)


def likeliest(logits: Any) -> Any:
    """Returns the likeliest token but for the unknown one (id 0), which is of no use to anyone."""
    return 1 + ops.argmax(logits[..., 1:], axis=-1)


class TokenHead(Head):
    """Takes a logit for each token that may follow the text."""

    def __init__(self, info: FeatureInfo) -> None:
        self.classes: Sequence[str] = [*_NAMES, *(info.vocabulary or ())]
        self.width, self._tokenizer = len(self.classes), info.tokenizer

    def metrics(self, sums: Sums, examples: float) -> dict[str, float]:
        tokens = float(sums["tokens"])
        losses = {"perplexity": "loss", "bigram_perplexity": "bigram_loss"}
        with np.errstate(over="ignore"):
            metrics = {
                n: float(np.exp(sums[key] / tokens)) for n, key in losses.items() if key in sums
            }
        return metrics | {"accuracy": float(sums["correct"]) / tokens}

    def interpret(self, outputs: Any) -> dict[str, Any]:
        probabilities = ops.softmax(outputs)
        return {
            "prediction": likeliest(outputs),
            "probability": ops.max(probabilities[:, 1:], axis=-1),
            "probabilities": probabilities,
        }

    def describe(self) -> dict[str, Any]:
        return {"classes": list(self.classes), "activation": "softmax"}

    def spell(self, ids: Iterable[int]) -> str:
        tokens = (self.classes[id] for id in ids if id != BOUNDARY)
        if self._tokenizer == "character":
            return "".join(tokens)
        return " ".join(tokens).replace(f" {wordpiece.CONTINUES}", "")
