"""Builds an autoencoder, dense or convolutional, whose reconstruction error scores anomalies."""

import functools
import math
from collections.abc import Mapping, Sequence
from typing import Any

import keras
import numpy as np
from keras import layers, ops

from models.heads import Head, Sums
from models.layers.towers import joined, tower
from models.media import Findings, Histogram, Image, Media
from models.metrics import auc
from models.spec import Spec
from models.task import Task, Weights
from pipeline.encoders.base import FIRST_KNOWN_ID, MAX_ONE_HOT
from pipeline.errors import InputError
from pipeline.preprocess import Batch
from pipeline.reader import Reader
from pipeline.schema import Count, OneOrMore

_SHOWN, _MOST_SCORED, _SCORED_BYTES = 10, 256, 1 << 20


def build(
    spec: Spec,
    *,
    filters: OneOrMore[Count] = [],  # noqa: B006 - it is only read.
    hidden: OneOrMore[Count] = [128],  # noqa: B006
    code_size: Count = 16,
    normal_only: bool = False,
) -> Task:
    """With `filters`, each image has convolutions of its own around the dense layers.

    Args:
        filters: Channels of each convolution.
        hidden: Units of each hidden layer.
        code_size: Numbers in the code.
        normal_only: Never learns to copy the positives of a binary label.
    """
    has_anomalies = spec.manifest.label is not None and spec.manifest.label.type == "binary"
    _check(spec, filters, needs_label=normal_only and not has_anomalies)
    targets = {n: x if n in spec.images else spec.vector({n: x}) for n, x in spec.inputs.items()}
    encoded = {n: _shrink(x, filters) if n in spec.images else x for n, x in targets.items()}
    x = tower(joined([layers.Flatten()(x) for x in encoded.values()]), hidden, "encoder")
    x = tower(layers.Dense(code_size, name="code")(x), hidden[::-1], "decoder")
    copies = {}
    for number, (name, target) in enumerate(targets.items(), 1):
        shape = encoded[name].shape[1:]
        copy = layers.Reshape(shape)(layers.Dense(math.prod(shape), name=f"output_{number}")(x))
        copies[name] = _grow(copy, filters, target.shape) if name in spec.images else copy
    error = _MeanSquare()(list(targets.values()), list(copies.values()))
    model = keras.Model(spec.inputs, [error, *(copies[name] for name in spec.images)])
    return _Reconstruction(model, _ErrorHead(has_anomalies, normal_only), list(spec.images))


def _check(spec: Spec, filters: Sequence[int], *, needs_label: bool) -> None:
    for name in spec.embedded:
        raise InputError(
            f"data.features.{name}: `autoencoder` cannot reconstruct a list, or one of over "
            f"{MAX_ONE_HOT} ids. Remove the feature, or give a categorical a max_size of at most "
            f"{MAX_ONE_HOT - FIRST_KNOWN_ID}."
        )
    if filters and not spec.images:
        raise InputError("model.filters: convolutions need a feature of type image. Remove it.")
    if needs_label:
        raise InputError(
            "model.normal_only: it needs a binary data.label, whose positives are the anomalies. "
            "Set one, or remove this key."
        )


def _shrink(x: Any, filters: Sequence[int]) -> Any:
    for count in filters:
        x = layers.Conv2D(count, 3, strides=2, padding="same", activation="relu")(x)
    return x


def _grow(x: Any, filters: Sequence[int], shape: tuple[int, ...]) -> Any:
    _, height, width, channels = shape
    for count in reversed([channels, *filters][:-1]):
        x = layers.Conv2DTranspose(count, 3, strides=2, padding="same")(layers.ReLU()(x))
    return ops.sigmoid(x[:, :height, :width])  # Halving an odd side has rounded it up.


class _MeanSquare(layers.Layer):
    """Takes the mean squared difference over all of an example's numbers, as [batch, 1]."""

    def __init__(self) -> None:
        super().__init__(dtype="float32")

    def call(self, targets: Sequence[Any], copies: Sequence[Any]) -> Any:
        pairs = zip(targets, copies, strict=True)
        gaps = [ops.reshape(copy - x, (-1, math.prod(x.shape[1:]))) for x, copy in pairs]
        return ops.mean(ops.square(ops.concatenate(gaps, axis=1)), axis=1, keepdims=True)


class _ErrorHead(Head):
    """The one output is the error. A binary label's positives are the anomalies."""

    def __init__(self, has_anomalies: bool, normal_only: bool) -> None:
        self._has_anomalies, self._normal_only = has_anomalies, normal_only

    def loss(self, labels: Any, outputs: Any) -> Any:
        return outputs[:, 0] * (1 - labels) if self._normal_only else outputs[:, 0]

    def sums(self, labels: Any, outputs: Any, weights: Any) -> dict[str, Any]:
        sums = {"squared": ops.sum(weights * outputs[:, 0])}
        if self._has_anomalies:
            sums["scores"] = auc.histogram(labels > 0.5, outputs[:, 0], weights)
        return sums

    def metrics(self, sums: Sums, examples: float) -> dict[str, float]:
        area = auc.area(sums["scores"]) if self._has_anomalies else None
        rmse = {"rmse": math.sqrt(sums["squared"] / examples)}
        return rmse if area is None else {**rmse, "auc": area}

    def interpret(self, outputs: Any) -> dict[str, Any]:
        return {"prediction": outputs[:, 0]}

    def describe(self) -> dict[str, Any]:
        return {"score": "the mean squared reconstruction error: the higher, the more anomalous"}


class _Reconstruction(Task):
    """The model gives the error, and then its copy of each of the `images`."""

    def __init__(self, model: keras.Model, head: Head, images: Sequence[str]) -> None:
        super().__init__(model, head)
        self._images = images

    def study(self, reader: Reader) -> None:
        self._reader = reader

    def outputs(self, weights: Weights, features: Mapping[str, Any]) -> Any:
        return keras.tree.flatten(super().outputs(weights, features))[0]

    def media(self, weights: Weights) -> Media:
        errors, images = self._reconstruct(weights)
        return {"reconstruction_error": Histogram(errors), **images}

    def findings(self, weights: Weights) -> Findings:
        return Findings(figures=self._reconstruct(weights)[1] if self._images else {})

    def _losses(self, batch: Batch, outputs: Any) -> Any:
        return self.head.loss(batch.label, keras.tree.flatten(outputs)[0])

    @functools.cached_property
    def _sample(self) -> dict[str, Any]:
        splits, size = self._reader.manifest.splits, self._reader.preprocessor.example_bytes
        split = next(name for name in ("validation", "test", "train") if splits[name].examples)
        count = min(max(_SCORED_BYTES // size, _SHOWN), _MOST_SCORED)
        return next(self._reader.numpy_batches(split, batch_size=count)).features

    def _reconstruct(self, weights: Weights) -> tuple[np.ndarray, dict[str, Image]]:
        """Returns the sample's errors, and for each image feature a row above their copies."""
        errors, *copies = map(
            np.asarray, keras.tree.flatten(super().outputs(weights, self._sample))
        )
        images = {}
        for number, (name, copy) in enumerate(zip(self._images, copies, strict=True), 1):
            rows = np.asarray(self._sample[name][:_SHOWN]) / 255, copy[:_SHOWN]
            tag = f"reconstructions_{number}" if number > 1 else "reconstructions"
            images[tag] = Image(np.vstack([np.hstack(list(row)) for row in rows]))
        return errors[:, 0], images
