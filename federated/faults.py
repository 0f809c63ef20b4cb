"""What a faulty client does wrong. Each function changes nothing unless `faulty` is 1."""

import tensorflow as tf

from federated.config import Faults
from models.task import Task
from pipeline.preprocess import Batch
from training import trees
from training.trees import Tree


def on_batch(faults: Faults | None, faulty: tf.Tensor, batch: Batch, task: Task) -> Batch:
    """Reverses the order of the classes, or mirrors a number about its mean."""
    if not faults or faults.type != "flipped_labels":
        return batch
    label = task.head.label
    last = {"class": len(label.vocabulary or []) - 1, "binary": 1, "number": 0}[label.type]
    return batch._replace(label=tf.where(faulty == 1, last - batch.label, batch.label))


def on_update(faults: Faults | None, faulty: tf.Tensor, update: Tree) -> Tree:
    if not faults or faults.type != "scaled_updates":
        return update
    return trees.scale(update, tf.where(faulty == 1, faults.scale, 1.0))
