"""The gradient of a task's loss on one batch, and whether to compile it with XLA."""

from typing import Any, Literal, NamedTuple

import keras
import tensorflow as tf

from models.task import Task, Weights
from pipeline.preprocess import Batch
from training import thin_products, trees

_CONVOLUTIONS = tuple(
    kind for name, kind in vars(keras.layers).items() if "Conv" in name and isinstance(kind, type)
)


class Gradients(NamedTuple):
    """`gradients` of the trainable weights, the summed `loss`, and the other weights' `state`."""

    gradients: Weights
    loss: tf.Tensor
    state: Weights


def compute(
    task: Task, weights: Weights, batch: Batch, seed: tf.Tensor, examples: Any, replicas: int = 1
) -> Gradients:
    """This batch's part of the gradient of the mean loss over `examples`, on `replicas` devices."""
    trainable = trees.select(weights, task.trainable)

    def evaluate() -> tuple[Any, tf.Tensor]:
        loss = task.loss(weights, batch, seed)
        return loss, tf.math.divide_no_nan(loss.total, examples) + loss.penalty / replicas

    if thin_products.pay_off(batch.weight.shape[0]):
        # A tape does not honour overrides.
        with tf.compat.v1.get_default_graph().gradient_override_map(thin_products.OVERRIDES):
            loss, objective = evaluate()
        leaves = tf.gradients(objective, list(trainable.values()), unconnected_gradients="zero")
        found = dict(zip(trainable, leaves, strict=True))
    else:
        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(trainable)
            loss, objective = evaluate()
        found = tape.gradient(objective, trainable, unconnected_gradients="zero")
    # Making an embedding's gradient dense sums the rows of repeated ids.
    return Gradients(trees.map_leaves(tf.convert_to_tensor, found), loss.total, loss.state)


def step_seed(seed: tf.Tensor, step: tf.Tensor) -> tf.Tensor:
    """The seed of one step, from that of a client or a run."""
    return tf.random.experimental.stateless_fold_in(seed, tf.cast(step, tf.int32))


def use_xla(task: Task, setting: bool | Literal["auto"]) -> bool:
    """`auto` takes XLA, except for convolutions on a CPU, where it is many times slower."""
    if setting != "auto":
        return setting
    layers = _layers_of(task.model)
    if not all(layer.supports_jit for layer in layers):
        return False
    accelerated = any(device.device_type != "CPU" for device in tf.config.get_visible_devices())
    return accelerated or not any(isinstance(layer, _CONVOLUTIONS) for layer in layers)


def _layers_of(model: keras.Model) -> list[keras.Layer]:
    # Keras has no public way to reach the layers inside a custom layer.
    return model._flatten_layers()
