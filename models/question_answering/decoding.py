"""Decodes logits into each window's best spans, and those of all windows back into text."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from keras import ops

from models.metrics.joining import Answers
from pipeline.questions.windows import Window

#: The logit of a place where no answer can start or end. Float16 holds the sum of two.
EXCLUDED = -1e4


class Candidate(NamedTuple):
    """Holds an answer, at `start` in the context. No answer has no text and no start."""

    text: str
    start: int | None
    probability: float


def best_spans(logits: Any, count: int, longest: int) -> dict[str, Any]:
    """Returns the `count` spans of up to `longest` tokens with the highest sum of two logits.

    Args:
        logits: [windows, length, 2], for the start and the end. Place 0 stands for no answer.
    """
    length = logits.shape[1]
    first, last = np.indices((length, min(longest, length))).reshape(2, -1).astype(np.int32)
    last += first
    first, last = (places[(first > 0) & (last < length)] for places in (first, last))
    scores = ops.take(logits[:, :, 0], first, axis=1) + ops.take(logits[:, :, 1], last, axis=1)
    scores, chosen = ops.top_k(scores, min(count, len(first)))
    return {
        "first_tokens": ops.take(first, chosen),
        "last_tokens": ops.take(last, chosen),
        "scores": scores,
        "null_score": logits[:, 0, 0] + logits[:, 0, 1],
    }


def n_best(
    context: str, windows: Sequence[Window], spans: Answers, null_threshold: float | None
) -> list[Candidate]:
    """Returns a question's distinct answers, best first, with a softmax over their scores.

    No answer is among them if there is a `null_threshold`. It scores that much less than [CLS] does
    in the window that is surest of having an answer, since every other window may rightly lack one.
    """
    scores = spans["scores"]
    by_text: dict[str, tuple[int | None, float]] = {}
    for place in np.argsort(-scores, axis=None, kind="stable"):
        window, rank = divmod(int(place), scores.shape[1])
        if len(by_text) == scores.shape[1] or not scores[window, rank] > EXCLUDED / 2:
            break
        tokens = spans["first_tokens"][window, rank], spans["last_tokens"][window, rank]
        part = windows[window].characters(*tokens)
        by_text.setdefault(context[part], (part.start, float(scores[window, rank])))
    if null_threshold is not None or not by_text:
        by_text[""] = None, float(spans["null_score"].min()) - (null_threshold or 0)
    ranked = sorted(by_text.items(), key=lambda item: -item[1][1])
    weights = np.exp([score - ranked[0][1][1] for _, (_, score) in ranked])
    return [
        Candidate(text, start, float(probability))
        for (text, (start, _)), probability in zip(ranked, weights / weights.sum(), strict=True)
    ]
