"""Writes text with a language model, a token at a time."""

from collections.abc import Callable

import numpy as np

from models.language.config import Samples
from models.language.tokens import BOUNDARY
from pipeline.encoders.base import UNKNOWN_ID


def continued(
    logits_after: Callable[[np.ndarray], np.ndarray], prompts: np.ndarray, keys: Samples
) -> np.ndarray:
    """Fills the padding of each row of ids with drawn tokens, until the model ends it.

    The draws are the same at every call, so that texts differ only where the model has changed.
    """
    ids, rng = prompts.copy(), np.random.default_rng(0)
    lengths = np.sum(ids != BOUNDARY, axis=1)
    going = lengths < ids.shape[1]
    while going.any():
        logits = np.array(logits_after(ids), np.float64)
        logits[:, UNKNOWN_ID] = -np.inf
        if keys.top_k:
            np.put_along_axis(logits, np.argsort(-logits)[:, keys.top_k :], -np.inf, axis=1)
        # The greatest of logits plus Gumbel's noise is a draw from their softmax.
        drawn = np.argmax(logits + keys.temperature * rng.gumbel(size=logits.shape), axis=1)
        ids[going, lengths[going]] = drawn[going]
        lengths += going
        going &= (drawn != BOUNDARY) & (lengths < ids.shape[1])
    return ids
