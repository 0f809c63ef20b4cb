"""Small Keras models of the kind that native code trains, with no dataset behind them."""

import keras
import numpy as np
from keras import layers, ops

from federated.packing import Packing
from models.heads import HEADS
from models.task import Task
from pipeline.encoders.base import ArraySpec
from pipeline.prepared.manifest import LabelInfo, Statistics
from pipeline.preprocess import Batch


def task_of(inputs, outputs, label="class"):
    classes = [str(n) for n in range(outputs.shape[-1])] if label == "class" else ["no", "yes"]
    statistics = Statistics.model_construct(mean=0.0, std=1.0)
    info = LabelInfo.model_construct(
        column="y", type=label, vocabulary=classes, counts=[1] * len(classes), statistics=statistics
    )
    return Task(keras.Model(inputs, outputs), HEADS[label](info))


def build(*, label="class", outputs=3, hidden=(), image=None, blocks=(), numbers=0, ids=0):
    """A task and its packing. A block is its filters, its kernel's size and its two paddings."""
    specs, inputs, parts = {}, {}, []
    if numbers:
        specs["numbers"], inputs["numbers"] = (
            ArraySpec([numbers], np.float32),
            keras.Input([numbers], name="numbers"),
        )
        parts.append(inputs["numbers"])
    if image:
        specs["image"], inputs["image"] = (
            ArraySpec(image, np.uint8),
            keras.Input(image, name="image"),
        )
        x = inputs["image"]
        for filters, size, padding, pool_padding in blocks:
            x = layers.Conv2D(filters, size, padding=padding, activation="relu")(x)
            x = layers.MaxPooling2D(padding=pool_padding)(x)
        parts.append(layers.Flatten()(x))
    for name in ("id", "another_id") if ids else ():
        specs[name], inputs[name] = (
            ArraySpec([], np.int32),
            keras.Input([], dtype="int32", name=name),
        )
        parts.append(ops.one_hot(inputs[name], ids))
    x = parts[0] if len(parts) == 1 else layers.Concatenate()(parts)
    for units in hidden:
        x = layers.Dense(units, "relu")(x)
    task = task_of(inputs, layers.Dense(outputs if label == "class" else 1)(x), label)
    label_spec = ArraySpec([], np.int32 if label == "class" else np.float32)
    return task, Packing(Batch(specs, label_spec, None)), specs


def examples(task, packing, specs, count, rng):
    """Packed rows, in which half of all pixels and numbers are zero. One class is unknown."""

    def values(spec):
        shape = count, *spec.shape
        if spec.dtype == np.int32:
            return rng.integers(0, 7, shape, np.int32)
        drawn = rng.integers(0, 256, shape) if spec.dtype == np.uint8 else rng.normal(size=shape)
        return (drawn * rng.integers(0, 2, shape)).astype(spec.dtype)

    classes = rng.integers(0, task.head.width, count, np.int32)
    label = {
        "class": np.where(np.arange(count) == 5, np.int32(-1), classes),
        "binary": rng.integers(0, 2, count).astype(np.float32),
        "number": rng.normal(size=count).astype(np.float32),
    }[task.head.label.type]
    batch = Batch({name: values(spec) for name, spec in specs.items()}, label, None)
    return packing.pack(batch)
