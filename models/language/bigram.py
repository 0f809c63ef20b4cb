"""A language model's baseline is bigrams under interpolated, modified Kneser-Ney smoothing.

Chen and Goodman 1998, "An Empirical Study of Smoothing Techniques for Language Modeling".
"""

from collections.abc import Iterable
from typing import Any

import numpy as np
from keras import ops

from models.language.tokens import BOUNDARY, counted

#: For a corpus so small, or so regular, that its counts give no estimate.
_USUAL_DISCOUNTS = np.array([0.5, 1.0, 1.5])


class Bigram:
    """Models p(b | a) = own(a, b) + backoff(a) lower(b), from batches of ids below `size`."""

    def __init__(self, batches: Iterable[Any], size: int) -> None:
        pairs, counts = _count(batches, size)
        firsts, seconds = np.divmod(pairs, size)
        own, backoff = _discounted(counts, firsts, size)
        # A token is likely in a new context if it has followed many different ones.
        followers, contexts = np.unique(seconds, return_counts=True)
        kept, (rest,) = _discounted(contexts, np.zeros_like(followers), 1)
        lower = np.bincount(followers, kept, size) + rest / size
        starts = np.searchsorted(firsts, np.arange(size + 1))
        self._halvings = int(np.diff(starts).max()).bit_length()
        # A search may end just past the last pair.
        self._starts, self._seconds = (
            ops.convert_to_tensor(x, "int32") for x in (starts, np.append(seconds, -1))
        )
        self._own, self._backoff, self._lower = (
            ops.convert_to_tensor(x, "float32") for x in (np.append(own, 0), backoff, lower)
        )

    def cross_entropy(self, ids: Any) -> Any:
        """Returns -log p of each of the ids, [batch, length], given the one before it."""
        before = _before(ids)
        low, end = (ops.take(self._starts, before + step) for step in (0, 1))
        high = end
        for _ in range(self._halvings):
            middle = low + (high - low) // 2
            is_later = ops.logical_and(middle < high, ops.take(self._seconds, middle) < ids)
            low, high = ops.where(is_later, middle + 1, low), ops.where(is_later, high, middle)
        is_seen = ops.logical_and(low < end, ops.equal(ops.take(self._seconds, low), ids))
        own = ops.where(is_seen, ops.take(self._own, low), 0.0)
        return -ops.log(own + ops.take(self._backoff, before) * ops.take(self._lower, ids))


def _before(ids: Any) -> Any:
    return ops.pad(ids[:, :-1], ((0, 0), (1, 0)), constant_values=BOUNDARY)


def _count(batches: Iterable[Any], size: int) -> tuple[np.ndarray, np.ndarray]:
    """Returns the distinct pairs in order, each as first * size + second, and their counts."""
    parts: list[tuple[np.ndarray, np.ndarray]] = [(np.zeros(0, np.int64), np.zeros(0))]

    def total() -> tuple[np.ndarray, np.ndarray]:
        pairs, places = np.unique(np.concatenate([part[0] for part in parts]), return_inverse=True)
        return pairs, np.bincount(places, np.concatenate([part[1] for part in parts]))

    for ids in batches:
        pairs = np.asarray(_before(ids)).astype(np.int64) * size + np.asarray(ids)
        parts.append(np.unique(pairs[np.asarray(counted(ids))], return_counts=True))
        # Adding up only once the rest outgrows the total keeps time and memory linear.
        if sum(len(part[0]) for part in parts[1:]) >= len(parts[0][0]):
            parts = [total()]
    return total()


def _discounted(counts: np.ndarray, groups: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray]:
    """Returns each count's discounted share of its group, and each group's backoff weight."""
    ranks = np.arange(1, 4)
    often = np.array([np.sum(counts == count) for count in (1, 2, 3, 4)])
    discounts = _USUAL_DISCOUNTS
    if often.all():
        estimates = ranks - (ranks + 1) * often[1:] / often[:3] * often[0] / (
            often[0] + 2 * often[1]
        )
        discounts = estimates if (estimates > 0).all() else discounts
    taken = discounts[np.minimum(counts, 3).astype(int) - 1]
    totals = np.bincount(groups, counts, size)
    backoff = np.where(totals > 0, np.bincount(groups, taken, size) / np.maximum(totals, 1), 1.0)
    return (counts - taken) / totals[groups], backoff
