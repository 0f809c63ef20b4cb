"""The area under the ROC curve, from histograms that can be summed over batches and replicas."""

import math
from typing import Any

import numpy as np
from keras import ops

# Bins are even in asinh(logit): 0.0006 wide around 0, and still apart at logits in the hundreds,
# where bins of probability would all be one.
_BINS = 1 << 15
_LIMIT = math.asinh(1e4)


def histogram(positive: Any, logits: Any, weights: Any) -> Any:
    """The weight in each bin of score: first for the negatives, then for the positives."""
    place = (ops.arcsinh(logits) / _LIMIT + 1.0) * (_BINS / 2)
    bins = ops.cast(ops.clip(ops.where(ops.isnan(place), 0.0, place), 0, _BINS - 1), "int32")
    return ops.segment_sum(weights, bins + _BINS * ops.cast(positive, "int32"), 2 * _BINS)


def area(counts: np.ndarray) -> float | None:
    """The chance that a positive outscores a negative; None unless there are both."""
    negatives, positives = counts.reshape(2, _BINS)
    pairs = negatives.sum() * positives.sum()
    outscored = np.cumsum(negatives) - negatives / 2  # A tie counts half.
    return float(positives @ outscored / pairs) if pairs else None
