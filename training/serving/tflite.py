"""Converts a task's numeric model to TFLite, and measures what that changes."""

import collections
import contextlib
import functools
import logging
import os
import re
import warnings
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from models.backend import exact
from models.task import Weights
from pipeline.errors import InputError
from pipeline.preprocess import Batch
from training.serving.grouping import call_by_length
from training.serving.trained import Trained

OUTPUT = "outputs"


class LiteModel:
    """Converts a model and runs it. `quantize` stores large weights as int8, and needs no data.

    Attributes:
        content: The bytes of the `.tflite` file.
        specs: Its inputs, by their names there. A list that it only pools may be wider.
    """

    def __init__(
        self, trained: Trained, weights: Weights, names: Mapping[str, str], *, quantize: bool
    ) -> None:
        self._names = names
        self.specs: dict[str, tf.TensorSpec] = {}
        arrays = {name: value.numpy() for name, value in weights.items()}

        def serve(**inputs: tf.Tensor) -> dict[str, tf.Tensor]:
            constants = {name: tf.constant(value) for name, value in arrays.items()}
            features = {feature: inputs[name] for feature, name in names.items()}
            with exact.traced_for("CPU"):  # TFLite has no product of float64s.
                return {OUTPUT: trained.task.outputs(constants, features)}

        def convert(rows: int | None) -> bytes:
            self._rows = rows
            for feature, encoder in trained.preprocessor.features.items():
                name, spec = names[feature], encoder.spec
                self.specs[name] = tf.TensorSpec([rows, *spec.shape], spec.dtype, name)
            specs = dict(self.specs)
            for name in (names[feature] for feature in trained.growing_lists):
                specs[name] = tf.TensorSpec([rows, None], specs[name].dtype, name)
            function = tf.function(serve, autograph=False).get_concrete_function(**specs)
            converter = tf.lite.TFLiteConverter.from_concrete_functions([function], tf.Module())
            converter.optimizations = [tf.lite.Optimize.DEFAULT] if quantize else []
            return converter.convert()

        with _quiet(), _naming_ops():
            try:
                self.content = convert(None)
            except Exception:  # A recurrent layer converts only with all its shapes known.
                self.content = convert(1)
            interpreter = tf.lite.Interpreter(model_content=self.content)
            interpreter.allocate_tensors()
        self._run = interpreter.get_signature_runner()

    def __call__(self, features: Mapping[str, tf.Tensor]) -> tf.Tensor:
        inputs = {name: features[feature].numpy() for feature, name in self._names.items()}
        count = len(next(iter(inputs.values())))
        step = self._rows or count
        parts = ({n: x[at : at + step] for n, x in inputs.items()} for at in range(0, count, step))
        return tf.constant(np.concatenate([self._run(**part)[OUTPUT] for part in parts]))


@contextlib.contextmanager
def _naming_ops() -> Iterator[None]:
    try:
        yield
    except Exception as error:  # The converter's own class is private.
        lacking = sorted(set(re.findall(r"'(tf\.\w+)' op", str(error))))
        if not lacking:
            raise
        raise InputError(
            f"--format tflite: the model uses {', '.join(lacking)}, which TFLite cannot run. "
            "Export a saved_model, or build the model without that."
        ) from error


@contextlib.contextmanager
def _quiet() -> Iterator[None]:
    """Silences TFLite, which writes to stderr at any log level and raises its errors as well."""
    with warnings.catch_warnings(), open(os.devnull, "wb") as sink:
        warnings.filterwarnings("ignore", r"\s*Warning: tf.lite.Interpreter is deprecated")
        stderr = os.dup(2)
        if not logging.getLogger().isEnabledFor(logging.INFO):
            os.dup2(sink.fileno(), 2)
        try:
            yield
        finally:
            os.dup2(stderr, 2)
            os.close(stderr)


def measure(
    trained: Trained, weights: Weights, lite: LiteModel, batches: Iterable[Batch]
) -> dict[str, Any]:
    """Measures how far the converted model is from the run's on `batches`."""
    task = trained.task
    original = tf.function(lambda x: trained.outputs(weights, x), autograph=False)
    converted = functools.partial(call_by_length, lite, lists=trained.growing_lists)
    examples, same, largest = 0, 0, 0.0
    totals: dict[str, Any] = collections.defaultdict(lambda: collections.defaultdict(float))
    for batch in batches:
        before, after = original(batch.features), converted(batch.features)
        examples += len(before)
        largest = float(np.maximum(largest, np.abs(after - before).max()))
        one, other = (task.head.decode(each)["prediction"] for each in (before, after))
        same += int(np.sum(one == other))
        for side, model in (("original", original), ("tflite", converted)):
            for name, value in task.sums_by(model, batch).items():
                totals[side][name] += np.asarray(value, np.float64)
    measured: dict[str, Any] = {"examples": examples, "largest_output_change": largest}
    if task.head.classes:
        measured["same_predictions"] = same / examples
    return measured | {side: task.metrics(sums) for side, sums in totals.items()}
