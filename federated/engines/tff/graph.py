"""Exports the task's loss as a SavedModel with no variables, for TFF's older TensorFlow."""

import tempfile
from pathlib import Path

import numpy as np
import tensorflow as tf

from federated import faults
from federated.algorithms.base import Algorithm
from federated.config import Faults
from federated.packing import Packing
from models import backend
from pipeline.preprocess import Batch
from training import gradients

#: What a batch holds before its rows: how many are real, then the client's seed, the step's
#: number, and whether the client is faulty.
LEADING = [tf.TensorSpec([], tf.int32), tf.TensorSpec([4], tf.int32)]


def batch_specs(packing: Packing, batch_size: int) -> list[tf.TensorSpec]:
    return [*LEADING, *(tf.TensorSpec([batch_size, *s.shape], s.dtype) for s in packing.specs)]


def export(
    algorithm: Algorithm, packing: Packing, batch_size: int, fault: Faults | None
) -> dict[str, np.ndarray]:
    """Returns the SavedModel's files by path.

    Its `training` and `scoring` take the trainable weights, the frozen ones and a batch, and give
    the batch's objective and its summed loss. `client_rate` takes the number of rounds done.
    """
    task, optimizer = algorithm.task, algorithm.client_optimizer
    names, first = [*task.trainable, *task.frozen], task.initial_weights()
    specs = [tf.TensorSpec(first[name].shape, first[name].dtype) for name in names]
    specs += batch_specs(packing, batch_size)

    def objective(training: bool, *inputs: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        weights = dict(zip(names, inputs, strict=False))
        count, info, *rows = inputs[len(names) :]
        batch, examples = packing.unpack(rows, count), tf.cast(count, tf.float32)
        if not training:
            total = task.metric_sums(weights, batch)["loss"]
            return total / examples, total

        def of_batch(batch: Batch) -> tuple[tf.Tensor, tf.Tensor]:
            loss = task.loss(weights, batch, backend.fold_in(info[:2], info[2]))
            return loss.objective(examples, examples), loss.total

        batch = faults.on_batch(fault, info[3], batch, task)
        return gradients.on_real_rows(of_batch, batch) if task.mixes_rows else of_batch(batch)

    def client_rate(done: tf.Tensor) -> tf.Tensor:
        return tf.convert_to_tensor(optimizer.rate({}, done + 1), tf.float32)

    module = tf.Module()
    module.training = tf.function(lambda *x: objective(True, *x), specs, autograph=False)
    module.scoring = tf.function(lambda *x: objective(False, *x), specs, autograph=False)
    module.client_rate = tf.function(client_rate, [LEADING[0]], autograph=False)
    with tempfile.TemporaryDirectory() as folder:
        tf.saved_model.save(module, folder, signatures={})
        files = (path for path in Path(folder).rglob("*") if path.is_file())
        return {str(path.relative_to(folder)): np.fromfile(path, np.uint8) for path in files}
