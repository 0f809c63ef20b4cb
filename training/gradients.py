"""This module computes the gradient of a task's loss on one batch."""

import functools
from collections.abc import Callable
from typing import Any, Literal, NamedTuple, TypeVar

import keras
from keras import ops

from models import backend
from models.backend import Tensor
from models.freezing import layers_of
from models.layers import batch_norm
from models.task import Task, Weights
from pipeline.preprocess import Batch
from training import trees
from training.optimization import loss_scale

T = TypeVar("T")
Spread = Callable[[Batch], Batch]

_CONVOLUTIONS = tuple(
    kind for name, kind in vars(keras.layers).items() if "Conv" in name and isinstance(kind, type)
)
# Each attempt costs a pass, so the first is at a scale that few gradients overflow at.
_FIRST_SCALE, _BACK_OFF = 2.0**12, 16.0


class Gradients(NamedTuple):
    """Holds the result of a forward and a backward pass.

    Attributes:
        gradients: One for each trainable weight.
        loss: The sum over the batch's examples.
        state: The values that the model assigned to weights, such as batch-norm statistics.
    """

    gradients: Weights
    loss: Tensor
    state: Weights


def compute(
    task: Task,
    weights: Weights,
    batch: Batch,
    seed: Tensor,
    examples: Any,
    scale: Tensor | None = None,
    *,
    is_padded: bool = True,
    spread: Spread | None = None,
) -> Gradients:
    """Returns this batch's part of the gradient of the mean loss over so many `examples`.

    Args:
        scale: For float16, the loss scale of a caller that keeps one, and skips an overflow.
        is_padded: Whether the batch may end in rows of weight 0.
        spread: Lays the rows of the batch, or of each micro-batch, out over devices.
    """

    def at(scale: Tensor | None) -> Gradients:
        def of_part(weights: Weights, part: Batch, seed: Tensor) -> Gradients:
            part = spread(part) if spread else part
            run = functools.partial(_differentiate, task, weights, seed, examples, scale)
            if not is_padded:
                return run(part)
            # Without XLA, to cut the padding off is faster than to mask it.
            if task.mixes_rows or (task.untrained and not backend.in_xla()):
                return on_real_rows(run, part)
            with batch_norm.only_rows(part.weight > 0):
                return run(part)

        if (count := task.recipe.micro_batches) == 1:
            return of_part(weights, batch, seed)
        return _accumulated(of_part, task, weights, _divided(batch, count), seed)

    if scale is None and needs_scale(task):
        return _without_overflow(at, _nothing(task, weights))
    return at(scale)


def on_real_rows(function: Callable[[Batch], T], batch: Batch) -> T:
    """Calls `function` without the rows that pad the batch, but with one row at least.

    XLA needs static shapes, so it gets a branch for each number of rows.
    """

    def on_first(rows: Any) -> T:
        return function(trees.map_leaves(lambda x: x[:rows], batch))

    size = batch.weight.shape[0]
    last = ops.max(ops.where(batch.weight > 0, ops.arange(size, dtype="int32"), 0))
    if not backend.in_xla():
        return on_first(last + 1)
    return ops.switch(last, [functools.partial(on_first, rows + 1) for rows in range(size)])


def needs_scale(task: Task) -> bool:
    return task.recipe.precision == "mixed_float16"


def use_xla(task: Task, setting: bool | Literal["auto"], *, is_padded: bool = False) -> bool:
    """Decides on XLA. `auto` avoids it where it is slow: CPU convolutions, and `on_real_rows`."""
    if backend.NAME == "jax":  # It has no other way to compile.
        return True
    if setting != "auto":
        return setting
    layers = layers_of(task.model)
    if task.why_unfit("xla") or not all(layer.supports_jit for layer in layers):
        return False
    if is_padded and task.mixes_rows:
        return False
    return not convolves_on_cpu(task)


def convolves_on_cpu(task: Task) -> bool:
    """Inside a loop, XLA has no fast kernel for a convolution's gradient on a CPU."""
    return backend.only_cpus() and any(isinstance(x, _CONVOLUTIONS) for x in layers_of(task.model))


def _nothing(task: Task, weights: Weights) -> Gradients:
    zeros = trees.zeros_like(trees.select(weights, task.trainable))
    return Gradients(zeros, ops.zeros(()), trees.select(weights, task.assigned))


def _divided(batch: Batch, count: int) -> Batch:
    """Adds a first axis of `count` equal parts, filled up by repeated rows of weight 0."""
    if (rows := batch.weight.shape[0]) and rows % count:
        picks = ops.arange(rows + -rows % count, dtype="int32")
        batch = trees.map_leaves(lambda x: backend.gather(x, picks % rows), batch)
        batch = batch._replace(weight=ops.where(picks < rows, batch.weight, 0.0))
    return trees.map_leaves(lambda x: ops.reshape(x, (count, -1, *x.shape[1:])), batch)


def _accumulated(
    of_part: Callable[[Weights, Batch, Tensor], Gradients],
    task: Task,
    weights: Weights,
    parts: Batch,
    seed: Tensor,
) -> Gradients:
    """It is a loop and not unrolled, so that only one part's activations are ever in memory."""

    def add(number: Tensor, total: Gradients) -> Gradients:
        part = trees.map_leaves(lambda x: x[number], parts)
        grads = of_part(weights | total.state, part, backend.fold_in(seed, number))
        state = trees.where(ops.any(part.weight > 0), grads.state, total.state)
        summed = trees.add(total.gradients, grads.gradients)
        return Gradients(summed, total.loss + grads.loss, state)

    return backend.fori_loop(0, parts.weight.shape[0], add, _nothing(task, weights))


def _without_overflow(at: Callable[[Tensor], Gradients], like: Gradients) -> Gradients:
    """Tries ever lower loss scales. It is for clients, whose few steps are too dear to skip."""

    def attempt(_: Tensor, scale: Tensor, __: Gradients) -> tuple[Any, ...]:
        grads = at(scale)
        return loss_scale.overflowed(grads.gradients, scale), scale / _BACK_OFF, grads

    start = *trees.as_tensors((True, _FIRST_SCALE)), like
    return ops.while_loop(lambda again, *_: again, attempt, start)[2]


def _differentiate(
    task: Task, weights: Weights, seed: Tensor, examples: Any, scale: Tensor | None, batch: Batch
) -> Gradients:
    def evaluate(trainable: Weights) -> tuple[Tensor, Any]:
        loss = task.loss(weights | trainable, batch, seed)
        objective = loss.objective(ops.sum(batch.weight), examples)
        return objective if scale is None else objective * scale, loss

    trainable = trees.select(weights, task.trainable)
    loss, grads = backend.value_and_grad(evaluate, trainable, batch.weight.shape[0])
    grads = grads if scale is None else trees.scale(grads, 1 / scale)
    return Gradients(grads, loss.total, loss.state)
