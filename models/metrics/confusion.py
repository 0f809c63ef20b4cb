"""Computes precision, recall, top-k accuracy and the confusion matrix from summable states.

No state grows faster than the number of classes.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from keras import ops

#: The most classes that have a row and a column of the matrix to themselves.
MAX_MATRIX_CLASSES = 100
TOP_K = (3, 5, 10)


class Confusion:
    """Counts confusions. `counts` of train's examples decide which classes the matrix names."""

    def __init__(self, classes: Sequence[str], counts: Sequence[int] | None) -> None:
        self._classes = classes
        commonest = np.argsort(np.negative(counts or [0] * len(classes)), kind="stable")
        self._named = np.sort(commonest[:MAX_MATRIX_CLASSES])
        # Each class's row. The last row is for all others, and for a label that train lacks.
        self._rows = np.full(len(classes) + 1, len(self._named), np.int32)
        self._rows[self._named] = np.arange(len(self._named))

    def sums(self, labels: Any, logits: Any, weights: Any) -> dict[str, Any]:
        """Returns a batch's states. `labels` index the columns of `logits`, or are -1."""
        count, side = len(self._classes), len(self._named) + 1
        actual = ops.where(labels < 0, count, labels)
        predicted = ops.cast(ops.argmax(logits, axis=-1), "int32")
        cells = side * ops.take(self._rows, actual) + ops.take(self._rows, predicted)
        hits, ranks = ops.where(actual == predicted, weights, 0.0), _ranks(actual, logits)
        return {
            "actual": ops.segment_sum(weights, actual, count + 1),
            "predicted": ops.segment_sum(weights, predicted, count),
            "hits": ops.segment_sum(hits, predicted, count),
            "top": ops.stack([ops.sum(ops.where(ranks < k, weights, 0.0)) for k in TOP_K]),
            "matrix": ops.segment_sum(weights, cells, side * side),
        }

    def metrics(self, sums: Mapping[str, np.ndarray]) -> dict[str, Any]:
        hits, predicted, actual = sums["hits"], sums["predicted"], sums["actual"][:-1]
        precision, recall = (hits / np.where(each, each, 1) for each in (predicted, actual))
        present = np.flatnonzero(predicted + actual)
        averaged = [1] if len(self._classes) == 2 else present
        top = zip(TOP_K, (sums["top"] / sums["actual"].sum()).tolist(), strict=True)
        return {
            "precision": float(precision[averaged].mean()),
            "recall": float(recall[averaged].mean()),
            **{f"top_{k}_accuracy": share for k, share in top if k < len(self._classes)},
            "classes": [
                {
                    "label": self._classes[place],
                    "examples": round(actual[place]),
                    "precision": float(precision[place]),
                    "recall": float(recall[place]),
                }
                for place in present.tolist()
            ],
            "confusion": self._matrix(sums["matrix"]),
        }

    def _matrix(self, cells: np.ndarray) -> dict[str, Any]:
        labels = [*(self._classes[place] for place in self._named), None]
        counts = np.rint(cells).astype(np.int64).reshape(len(labels), -1)
        if not (counts[-1].any() or counts[:, -1].any()):
            labels, counts = labels[:-1], counts[:-1, :-1]
        return {"labels": labels, "counts": counts.tolist()}


def _ranks(actual: Any, logits: Any) -> Any:
    """Counts the classes ranked above the actual one. As for `argmax`, the first wins a tie."""
    places, actual = ops.arange(logits.shape[-1], dtype="int32"), ops.expand_dims(actual, -1)
    # For a label that train lacks, every class does.
    own = ops.max(ops.where(places == actual, logits, -np.inf), axis=-1, keepdims=True)
    behind = ops.where(places < actual, logits < own, logits <= own)
    return ops.sum(ops.cast(ops.logical_not(behind), "int32"), axis=-1)
