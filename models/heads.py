"""A head holds what follows from the label: a model's outputs, loss, metrics and predictions."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from keras import ops

from models import losses
from models.metrics import auc
from models.metrics.confusion import Confusion
from pipeline.encoders.base import scale_of
from pipeline.errors import InputError
from pipeline.prepared.manifest import LabelInfo

Sums = Mapping[str, np.ndarray]


class Head:
    """Interprets the `width` numbers that a model gives for each example.

    Attributes:
        classes: As the user spelt them, if it predicts one.
    """

    width: int = 1
    classes: Sequence[str] = ()

    def __init__(self, label: LabelInfo) -> None:
        self.label = label

    def loss(self, labels: Any, outputs: Any) -> Any:
        """Returns each example's loss, in the shape `[batch]`."""
        raise NotImplementedError

    def uniform_loss(self, outputs: Any) -> Any:
        """Returns the mean of `loss` over all classes, which label smoothing mixes in."""
        raise NotImplementedError

    def sums(self, labels: Any, outputs: Any, weights: Any) -> dict[str, Any]:
        """Returns a batch's metric states, which add up over batches and replicas."""
        return {}

    def metrics(self, sums: Sums, examples: float) -> dict[str, float]:
        return {}

    def detail_sums(self, labels: Any, outputs: Any, weights: Any) -> dict[str, Any]:
        """Returns the states of metrics that only `evaluate` gives, as they would crowd a row."""
        return {}

    def details(self, sums: Sums) -> dict[str, Any]:
        return {}

    def interpret(self, outputs: Any) -> dict[str, Any]:
        """Returns the predictions as tensors. With `classes`, `prediction` is an index there."""
        raise InputError("model: its head has no `interpret`, which predict and an export need.")

    def describe(self) -> dict[str, Any]:
        """Describes what `interpret` does, for a program that has only the outputs."""
        return {}

    def decode(self, outputs: Any) -> dict[str, np.ndarray]:
        """Returns `prediction` as the user spelt the label, and for classes its `probability`."""
        answers = {name: np.asarray(value) for name, value in self.interpret(outputs).items()}
        if self.classes:
            answers["prediction"] = np.array(self.classes, object)[answers["prediction"]]
        return {name: values for name, values in answers.items() if values.ndim == 1}


class Classifier(Head):
    """Gives each example one of its `classes`."""

    def __init__(self, label: LabelInfo, classes: Sequence[str]) -> None:
        super().__init__(label)
        self.classes, self._confusion = classes, Confusion(classes, label.counts)

    def logits(self, outputs: Any) -> Any:
        """Returns one logit for each class."""
        return outputs

    def metrics(self, sums: Sums, examples: float) -> dict[str, float]:
        area = auc.area(sums["scores"]) if "scores" in sums else None
        accuracy = {"accuracy": float(sums["correct"]) / examples}
        return accuracy if area is None else {**accuracy, "auc": area}

    def detail_sums(self, labels: Any, outputs: Any, weights: Any) -> dict[str, Any]:
        return self._confusion.sums(ops.cast(labels, "int32"), self.logits(outputs), weights)

    def details(self, sums: Sums) -> dict[str, Any]:
        return self._confusion.metrics(sums)

    def interpret(self, outputs: Any) -> dict[str, Any]:
        logits = self.logits(outputs)
        probabilities = ops.softmax(logits)
        return {
            "prediction": ops.argmax(logits, axis=-1),
            "probability": ops.max(probabilities, axis=-1),
            "probabilities": probabilities,
        }

    def describe(self) -> dict[str, Any]:
        activation = "softmax" if self.width == len(self.classes) else "sigmoid"
        return {"classes": list(self.classes), "activation": activation}


class ClassHead(Classifier):
    """Takes one logit for each class."""

    def __init__(self, label: LabelInfo) -> None:
        super().__init__(label, label.vocabulary or [])
        self.width = len(self.classes)

    def loss(self, labels: Any, outputs: Any) -> Any:
        return losses.softmax_cross_entropy(labels, outputs)

    def metrics(self, sums: Sums, examples: float) -> dict[str, float]:
        if (
            self.label.is_partial
            and "scores" in sums
            and auc.weight(sums["scores"]) < examples - 0.5
        ):
            # Two classes of more. Their AUC would pass over the rows that the model gets wrong.
            sums = {name: x for name, x in sums.items() if name != "scores"}
        return super().metrics(sums, examples)

    def uniform_loss(self, outputs: Any) -> Any:
        return -ops.mean(ops.log_softmax(outputs), axis=-1)

    def sums(self, labels: Any, outputs: Any, weights: Any) -> dict[str, Any]:
        right = ops.argmax(outputs, axis=-1) == labels
        sums = {"correct": ops.sum(ops.where(right, weights, 0.0))}
        if self.width == 2:
            known = ops.where(labels >= 0, weights, 0.0)
            sums["scores"] = auc.histogram(labels == 1, outputs[:, 1] - outputs[:, 0], known)
        return sums


class BinaryHead(Classifier):
    """Takes one logit, for the positive class."""

    def __init__(self, label: LabelInfo) -> None:
        seen, positive = label.vocabulary or [], label.positive or []
        no, yes = ([value for value in seen if (value in positive) == side] for side in (0, 1))
        # A side that is a range of numbers, or several values, has no one spelling.
        super().__init__(label, no + yes if len(no) == len(yes) == 1 else ["0", "1"])

    def logits(self, outputs: Any) -> Any:
        return ops.concatenate([ops.zeros_like(outputs), outputs], axis=-1)

    def loss(self, labels: Any, outputs: Any) -> Any:
        return losses.sigmoid_cross_entropy(labels, outputs[:, 0])

    def uniform_loss(self, outputs: Any) -> Any:
        return (self.loss(0.0, outputs) + self.loss(1.0, outputs)) / 2

    def sums(self, labels: Any, outputs: Any, weights: Any) -> dict[str, Any]:
        logits, positive = outputs[:, 0], labels > 0.5
        return {
            "correct": ops.sum(ops.where(ops.equal(logits > 0, positive), weights, 0.0)),
            "scores": auc.histogram(positive, logits, weights),
        }


class NumberHead(Head):
    """Predicts the standardized label under a squared error. Metrics are in the label's units."""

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

    def interpret(self, outputs: Any) -> dict[str, Any]:
        return {"prediction": ops.cast(outputs[:, 0], "float64") * self._scale + self._mean}

    def describe(self) -> dict[str, Any]:
        return {"mean": self._mean, "std": self._scale}


HEADS: Mapping[str, Callable[[LabelInfo], Head]] = {
    "class": ClassHead,
    "binary": BinaryHead,
    "number": NumberHead,
}
