"""Holds what TensorFlow's engines share: the loop over a superbatch, and what XLA gets of it."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from models import backend
from pipeline.preprocess import Batch
from training import gradients
from training.optimization.step import Step
from training.trees import Tree


def compiled(function: Callable[..., Any], *, xla: bool) -> Callable[..., Any]:
    return backend.jit(function, xla=True) if xla else function


def sampler(step: Step, *, xla: bool) -> Callable[[Tree, Batch, Any], Batch]:
    """Returns what draws a step's samples before its gradients, if they decide its table rows."""
    if step.plan.tables and step.task.sampled:
        return compiled(step.with_samples, xla=xla)
    return lambda state, batch, replica: batch


def xla_for(step: Step) -> tuple[bool, bool]:
    """Tells whether XLA compiles the gradients, and the update, which suits it for any model."""
    return gradients.use_xla(step.task, step.settings.xla), step.settings.xla is not False


def batch_at(superbatch: Batch, number: tf.Tensor) -> Batch:
    return tf.nest.map_structure(lambda column: tf.gather(column, number), superbatch)


def loop(
    take_step: Callable[[tf.Tensor], tf.Tensor], steps: int, first: tf.Tensor, last: tf.Tensor
) -> tf.Tensor:
    """Takes steps `first` up to `last` of a superbatch, and returns a loss for each of `steps`.

    The bounds are tensors and nothing is summed, so that where a loop or a resume cuts a superbatch
    changes neither the program nor a bit of its result.
    """

    def body(number: tf.Tensor, losses: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        return number + 1, tf.where(tf.equal(tf.range(steps), number), take_step(number), losses)

    start = first, tf.zeros([steps])
    return tf.while_loop(lambda number, _: number < last, body, start, parallel_iterations=1)[1]
