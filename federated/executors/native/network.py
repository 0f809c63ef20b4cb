"""Recognises the models that native code can train: convolution blocks, and then dense layers."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import keras
from keras import activations, layers

from models.functional import Source, arguments, producer
from models.heads import HEADS
from models.layers.columns import Columns
from models.recipe import Recipe
from models.task import Task

_ONE_HOT = type(producer(keras.ops.one_hot(keras.Input((), dtype="int32"), 1)))
_LAST = {"use_bias": True, "activation": activations.linear}
_HIDDEN = {"use_bias": True, "activation": activations.relu}
_PLAIN_CONVOLUTION = {
    **_HIDDEN,
    "strides": (1, 1),
    "dilation_rate": (1, 1),
    "groups": 1,
    "data_format": "channels_last",
}
_PLAIN_ONE_HOT = {"axis": -1, "dtype": "float32", "sparse": False}
_PLAIN_POOLING = {"pool_size": (2, 2), "strides": (2, 2), "data_format": "channels_last"}


class InputFeature(NamedTuple):
    """The feature fills `size` of the first layer's inputs: as it is, or as a `one_hot` id."""

    feature: str
    shape: tuple[int, ...]
    size: int
    one_hot: bool = False


class ConvBlock(NamedTuple):
    """A block is a convolution with ReLU, and the maximum of each 2 by 2 of its outputs."""

    convolution: layers.Conv2D
    pooled_shape: tuple[int, int, int]
    input_shape: tuple[int, int, int]


class Network(NamedTuple):
    """Blocks have one source, an image. Every dense layer but the last has ReLU."""

    sources: list[InputFeature]
    blocks: list[ConvBlock]
    dense: list[layers.Dense]


def recognise(task: Task) -> Network | None:
    """Returns the task's network, or None if there is anything more to its model or its loss.

    Types must match exactly, as a subclass may compute anything.
    """
    model = task.block_model
    if model is None or not _has_plain_loss(task, model.graph):
        return None
    x = model.graph.outputs[0]
    dense: list[layers.Dense] = []
    blocks: list[ConvBlock] = []
    while _has(layer := producer(x), layers.Dense, _HIDDEN if dense else _LAST):
        dense.insert(0, layer)
        x = _argument(x)
    if not dense or len(x.shape) != 2 or dense[-1].units != task.head.width:
        return None
    x = _unflattened(x)
    while _has(producer(x), layers.MaxPooling2D, _PLAIN_POOLING):
        pooled, layer = x, producer(convolved := _argument(x))
        if not _has(layer, layers.Conv2D, _PLAIN_CONVOLUTION):
            return None
        x = _argument(convolved)
        blocks.insert(0, ConvBlock(layer, pooled.shape[1:], x.shape[1:]))
    is_joined = not blocks and len(x.shape) == 2 and type(producer(x)) is layers.Concatenate
    parts, given = arguments(x) if is_joined else [x], model.sources
    sources = [source for part in parts for source in _features(part, given)]
    weighted = [*(block.convolution for block in blocks), *dense]
    # No layer is used twice, and each has a kernel and a bias that train, and nothing else.
    is_whole = len(task.trainable) == len(task.model.weights) == 2 * len(weighted)
    if None in sources or not is_whole or any(len(layer.weights) != 2 for layer in weighted):
        return None
    return Network([source for source in sources if source], blocks, dense)


def _has_plain_loss(task: Task, model: keras.Model) -> bool:
    return (
        type(task) is Task
        and type(task.head) in HEADS.values()
        and type(task.head) is HEADS[task.head.label.type]
        and task.recipe == Recipe()
        and task.adversary is None
        and task.example_weight is None
        and len(model.outputs) == 1
        and all(map(_is_unadorned, model.layers))
    )


def _is_unadorned(layer: keras.Layer) -> bool:
    return (
        layer.dtype_policy.name == "float32"
        and layer.activity_regularizer is None
        and all(
            weight.regularizer is None and weight.constraint is None for weight in layer.weights
        )
    )


def _features(x: Any, sources: Mapping[int, Source]) -> list[InputFeature | None]:
    """Returns the features that make up `x`, with None for anything else."""
    x = _unflattened(x)
    one_hot = producer(x) if _has(producer(x), _ONE_HOT, _PLAIN_ONE_HOT) else None
    given = _argument(x) if one_hot else x
    source = sources.get(id(given))
    if isinstance(source, Columns) and not one_hot:
        columns = zip(source.features, source.widths.tolist(), source.is_one_hot, strict=True)
        return [
            InputFeature(name, () if is_id else (width,), width, bool(is_id))
            for name, width, is_id in columns
        ]
    if isinstance(source, str) and one_hot and given.dtype == "int32" and len(given.shape) == 1:
        return [InputFeature(source, (), one_hot.num_classes, one_hot=True)]
    if isinstance(source, str) and not one_hot and given.dtype == "float32":
        return [InputFeature(source, given.shape[1:], math.prod(given.shape[1:]))]
    return [None]


def _unflattened(x: Any) -> Any:
    is_flat = _has(producer(x), layers.Flatten, {"data_format": "channels_last"})
    return _argument(x) if is_flat else x


def _has(operation: Any, kind: type, settings: dict[str, Any]) -> bool:
    return type(operation) is kind and all(getattr(operation, k) == v for k, v in settings.items())


def _argument(x: Any) -> Any:
    return arguments(x)[0]
