"""Computes the area under the ROC curve from counts that add up over batches and clients.

Any fixed bins tie the scores that lie close together. So a score's 32 bits are a path in a tree
whose leaves are single floats. The first level is counted exactly, and each further one in a
count-min sketch. Only nodes that hold many pairs of a positive and a negative need to be opened,
and those are the ones that a sketch counts well.
"""

from typing import Any

import numpy as np
from keras import ops

from models import backend

_TOP_BITS, _BITS, _LEVELS = 12, 4, 5
_TOP, _CHILDREN = 1 << _TOP_BITS, 1 << _BITS
#: A level has a table with each of these numbers of rows, and a node's children are in the row of
#: its number modulo that. They are coprime, so nodes that meet in one table part in the others.
_ROWS = np.array([97, 127, 149, 179])
#: A node with a smaller share of all pairs counts as a tie. That bounds a level's work to
#: share ** -0.5 nodes, and what it leaves undecided to share ** 0.5 of the pairs.
_NEGLIGIBLE = 1e-7

# For each table, from the top: the low bits that it ignores, its cells, and its first cell's place.
_SHIFTS = np.repeat(_BITS * np.arange(_LEVELS, -1, -1), [1, *[len(_ROWS)] * _LEVELS])
_SIZES = np.array([_TOP, *np.tile(_CHILDREN * _ROWS, _LEVELS)])
_STARTS = np.cumsum(_SIZES) - _SIZES
_CELLS = int(_SIZES.sum())


def histogram(positive: Any, scores: Any, weights: Any) -> Any:
    """Returns the weight in each cell of the tables: the negatives', and then the positives'."""
    shifts, sizes, starts = (each.astype(np.int32) for each in (_SHIFTS, _SIZES, _STARTS))
    cells = starts + ops.right_shift(_keys(scores)[:, None], shifts) % sizes
    cells += _CELLS * ops.cast(positive, "int32")[:, None]
    return ops.segment_sum(ops.repeat(weights, len(sizes)), ops.reshape(cells, [-1]), 2 * _CELLS)


def weight(counts: np.ndarray) -> float:
    """Returns the weight of all the examples in a histogram."""
    return float(np.reshape(counts, (2, -1))[:, :_TOP].sum())


def area(counts: np.ndarray) -> float | None:
    """Returns the chance that a positive outscores a negative, or None unless there are both."""
    rows = np.reshape(counts, (2, -1, _CHILDREN))
    nodes = np.arange(-_TOP // 2, _TOP // 2)
    masses = np.roll(rows.reshape(2, -1)[:, :_TOP], _TOP // 2, axis=1).astype(np.float64)
    pairs = masses.sum(axis=1).prod()
    if not pairs:
        return None
    concordance = _concordance(masses)
    for first_rows in _STARTS[1:].reshape(_LEVELS, -1, 1) // _CHILDREN:
        (mixed,) = np.nonzero(masses[0] * masses[1] > _NEGLIGIBLE * pairs)
        if not len(mixed):
            break
        nodes = nodes[mixed, None]
        most = rows[:, first_rows + nodes.T % _ROWS[:, None]].min(axis=1)
        children = _projected(most, masses[:, mixed, None])
        concordance += _concordance(children)
        nodes, masses = (_CHILDREN * nodes + np.arange(_CHILDREN)).ravel(), children.reshape(2, -1)
    return float(np.clip((1 + concordance / pairs) / 2, 0, 1))


def _keys(scores: Any) -> Any:
    """Maps scores to integers of the same order. Both zeros get 0, and NaN that of -inf."""
    scores = ops.cast(scores, "float32")
    bits = backend.bitcast(ops.where(ops.isnan(scores), -np.inf, scores), "int32")
    magnitudes = ops.bitwise_and(bits, 0x7FFFFFFF)
    return ops.where(bits < 0, -magnitudes, magnitudes)


def _concordance(masses: np.ndarray) -> float:
    """Counts the concordant less the discordant pairs between siblings, along the last axis."""
    negatives, positives = masses
    below = np.cumsum(negatives, axis=-1)
    return float(np.sum(positives * (2 * below - negatives - below[..., -1:])))


def _projected(most: np.ndarray, totals: np.ndarray) -> np.ndarray:
    """Returns the nearest non-negative counts that add up to `totals` along the last axis.

    Other nodes in a row add about as much to each of its cells. To take the same amount off each
    keeps a cluster's shape, which scaling would flatten.
    """
    largest = np.cumsum(np.sort(most)[..., ::-1], axis=-1)
    excess = np.max((largest - totals) / np.arange(1, _CHILDREN + 1), axis=-1, keepdims=True)
    return np.maximum(most - excess, 0)
