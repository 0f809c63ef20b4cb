"""Holds a trained classifier and one batch, as an attack sees them."""

import dataclasses
from typing import Any

from keras import ops

from models.coordinates import Coordinates
from models.heads import Classifier
from models.task import Task, Weights
from pipeline.preprocess import Batch

_NEVER = -1e30


@dataclasses.dataclass(frozen=True)
class Target:
    """Evaluates the model at points that replace the batch's features among `coordinates`."""

    task: Task
    weights: Weights
    batch: Batch
    coordinates: Coordinates

    @property
    def labels(self) -> Any:
        """Returns one-hot labels. A class that train lacks is all zeros."""
        classes = ops.arange(len(self.task.head.classes), dtype="int32")
        return ops.equal(ops.cast(self.batch.label, "int32")[:, None], classes)

    def predictions(self, points: Any) -> Any:
        return ops.cast(ops.argmax(self._logits(points), axis=1), "int32")

    def log_odds(self, points: Any) -> tuple[Any, Any]:
        """Returns the log odds against the label: of all other classes, and of the likeliest.

        Cross-entropy is the softplus of the first, so has its gradient's direction. But that
        gradient rounds to zero where a model is sure, which would pass for robustness.
        """
        logits, labels = self._logits(points), self.labels
        own = ops.sum(ops.where(labels, logits, 0.0), axis=1)
        others = ops.where(labels, _NEVER, logits)
        return ops.logsumexp(others, axis=1) - own, ops.max(others, axis=1) - own

    def _logits(self, points: Any) -> Any:
        features = self.batch.features | self.coordinates.split(points)
        assert isinstance(self.task.head, Classifier)
        return self.task.head.logits(self.task.outputs(self.weights, features))
