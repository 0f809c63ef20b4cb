"""Defines a model that ignores its features, and gives train's class shares or its mean."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from federated.evaluation.block_scorers import Predict
from models.heads import BinaryHead, ClassHead, Head, NumberHead
from models.task import Task
from pipeline.prepared.manifest import Manifest
from pipeline.reader import Reader


def fit_constant(task: Task, reader: Reader) -> Predict | None:
    """Returns the model, or None if the task has no such answer."""
    answer = _best_constant(task.head, reader.prepared)
    if answer is None:
        return None

    def outputs(features: Mapping[str, Any]) -> np.ndarray:
        return np.tile(answer.astype(np.float32), (len(next(iter(features.values()))), 1))

    return outputs


def _best_constant(head: Head, manifest: Manifest) -> np.ndarray | None:
    """Returns the best constant outputs, or None for a user's head, whose outputs are its own."""
    if type(head) is NumberHead:
        # After a warm start or under privacy, the label is standardized by another mean.
        own, used = manifest.label, head.label.statistics
        assert own and own.statistics and used
        return np.array([(own.statistics.mean - used.mean) / (used.std or 1)])
    if type(head) not in (ClassHead, BinaryHead) or not (manifest.label and manifest.label.counts):
        return None
    counts = manifest.label.counts
    if type(head) is ClassHead:  # A private run may know only some of the classes.
        by_name = dict(zip(manifest.label.vocabulary or (), counts, strict=True))
        counts = [by_name.get(name, 0) for name in head.classes]
    # Half an example keeps the loss finite on a class that train lacks.
    logits = np.log(np.maximum(counts, 0.5))
    return logits if type(head) is ClassHead else logits[1:] - logits[:1]
