"""What follows from the label: a model's outputs, its loss, its metrics and its predictions."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from keras import ops

from models import auc, losses
from pipeline.encoders.base import scale_of
from pipeline.manifest import LabelInfo

Sums = Mapping[str, np.ndarray]


class Head:
    """Interprets the `width` numbers that a model gives for each example."""

    width: int = 1

    def __init__(self, label: LabelInfo) -> None:
        self.label = label

    def loss(self, labels: Any, outputs: Any) -> Any:
        """One loss an example."""
        raise NotImplementedError

    def sums(self, labels: Any, outputs: Any, weights: Any) -> dict[str, Any]:
        """A batch's metric states, which add up over batches and replicas."""
        raise NotImplementedError

    def metrics(self, sums: Sums, examples: float) -> dict[str, float]:
        raise NotImplementedError

    def decode(self, outputs: Any) -> dict[str, np.ndarray]:
        """`prediction`, as the user spelt the label, and for classes its `probability`."""
        raise NotImplementedError


class _Classifier(Head):
    def metrics(self, sums: Sums, examples: float) -> dict[str, float]:
        area = auc.area(sums["scores"]) if "scores" in sums else None
        accuracy = {"accuracy": float(sums["correct"]) / examples}
        return accuracy if area is None else {**accuracy, "auc": area}


class ClassHead(_Classifier):
    """One logit a class."""

    def __init__(self, label: LabelInfo) -> None:
        super().__init__(label)
        self._classes = np.array(label.vocabulary or [], object)
        self.width = len(self._classes)

    def loss(self, labels: Any, outputs: Any) -> Any:
        return losses.softmax_cross_entropy(labels, outputs)

    def sums(self, labels: Any, outputs: Any, weights: Any) -> dict[str, Any]:
        right = ops.argmax(outputs, axis=-1) == labels
        sums = {"correct": ops.sum(ops.where(right, weights, 0.0))}
        if self.width == 2:
            known = ops.where(labels >= 0, weights, 0.0)
            sums["scores"] = auc.histogram(labels == 1, outputs[:, 1] - outputs[:, 0], known)
        return sums

    def decode(self, outputs: Any) -> dict[str, np.ndarray]:
        probabilities = np.asarray(ops.softmax(outputs))
        best = probabilities.argmax(axis=-1)
        return {"prediction": self._classes[best], "probability": probabilities.max(axis=-1)}


class BinaryHead(_Classifier):
    """One logit, for the positive class."""

    def loss(self, labels: Any, outputs: Any) -> Any:
        return losses.sigmoid_cross_entropy(labels, outputs[:, 0])

    def sums(self, labels: Any, outputs: Any, weights: Any) -> dict[str, Any]:
        logits, positive = outputs[:, 0], labels > 0.5
        return {
            "correct": ops.sum(ops.where(ops.equal(logits > 0, positive), weights, 0.0)),
            "scores": auc.histogram(positive, logits, weights),
        }

    def decode(self, outputs: Any) -> dict[str, np.ndarray]:
        logits = np.asarray(outputs)[:, 0]
        seen, positive = self.label.vocabulary or [], self.label.positive or []
        no, yes = ([value for value in seen if (value in positive) == side] for side in (0, 1))
        # A side that is a range of numbers, or several values, has no one spelling.
        names = np.array(no + yes if len(no) == len(yes) == 1 else ["0", "1"], object)
        probability = np.asarray(ops.sigmoid(np.abs(logits)))
        return {"prediction": names[(logits > 0).astype(int)], "probability": probability}


class NumberHead(Head):
    """The standardized label, under a squared error. Metrics are in the label's own units."""

    def __init__(self, label: LabelInfo) -> None:
        super().__init__(label)
        assert label.statistics is not None
        self._mean, self._scale = label.statistics.mean, scale_of(label.statistics)

    def loss(self, labels: Any, outputs: Any) -> Any:
        return ops.square(outputs[:, 0] - labels)

    def sums(self, labels: Any, outputs: Any, weights: Any) -> dict[str, Any]:
        error = ops.abs(outputs[:, 0] - labels)
        return {"absolute": ops.sum(weights * error), "squared": ops.sum(weights * error * error)}

    def metrics(self, sums: Sums, examples: float) -> dict[str, float]:
        return {
            "rmse": self._scale * math.sqrt(sums["squared"] / examples),
            "mae": self._scale * float(sums["absolute"]) / examples,
        }

    def decode(self, outputs: Any) -> dict[str, np.ndarray]:
        return {"prediction": np.asarray(outputs, np.float64)[:, 0] * self._scale + self._mean}


HEADS: Mapping[str, type[Head]] = {"class": ClassHead, "binary": BinaryHead, "number": NumberHead}
