"""Scores a model that ignores its features, and gives train's shares of the classes or its mean."""

import numpy as np
from keras import ops

from models.heads import BinaryHead, ClassHead, Head, NumberHead
from models.task import Task
from pipeline.prepared.manifest import Manifest
from pipeline.preprocess import Batch
from pipeline.reader import Reader
from training import trees

_BATCH_BYTES, _MOST_ROWS = 16 << 20, 8192


def trivial_scores(task: Task, reader: Reader, split: str) -> dict[str, float] | None:
    """Returns the task's metrics on a split that is not empty, or None with no such answer."""
    answer = _best_constant(task.head, reader.prepared)
    if answer is None:
        return None

    def sums_of(batch: Batch) -> trees.Tree:
        outputs = np.tile(answer.astype(np.float32), (len(batch.weight), 1))
        sums = task.sums_by(lambda _: ops.convert_to_tensor(outputs), batch)
        return {name: np.asarray(value, np.float64) for name, value in sums.items()}

    row_bytes = reader.preprocessor.example_bytes + 4 * len(answer)
    size = min(_MOST_ROWS, max(_BATCH_BYTES // row_bytes, 1))
    total: trees.Tree = {}
    for batch in reader.numpy_batches(split, batch_size=size):
        total = {name: total.get(name, 0) + sums for name, sums in sums_of(batch).items()}
    return task.metrics(total)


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
