"""Simulates what a faulty client does wrong. Nothing changes unless `faulty` is 1."""

from keras import ops

from federated.config import Faults
from models.backend import Tensor
from models.task import Task
from pipeline.preprocess import Batch
from training import trees
from training.trees import Tree


def mirror(faults: Faults | None, task: Task) -> int | None:
    """Returns m, where a flipped label is m - label. That mirrors a number about its mean."""
    if not faults or faults.type != "flipped_labels":
        return None
    label = task.head.label
    return {"class": len(label.vocabulary or []) - 1, "binary": 1, "number": 0}[label.type]


def on_batch(faults: Faults | None, faulty: Tensor, batch: Batch, task: Task) -> Batch:
    if (last := mirror(faults, task)) is None:
        return batch
    return batch._replace(label=ops.where(faulty == 1, last - batch.label, batch.label))


def on_update(faults: Faults | None, faulty: Tensor, update: Tree) -> Tree:
    if not faults or faults.type != "scaled_updates":
        return update
    return trees.scale(update, ops.where(faulty == 1, faults.scale, 1.0))
