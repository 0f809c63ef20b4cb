"""Writes SavedModels of core TensorFlow ops, which need neither Keras nor fedbeam to load."""

from collections.abc import Callable
from typing import Any

import keras
import tensorflow as tf

from models.backend import exact, graphs
from models.freezing import layers_of
from models.task import Weights
from pipeline.errors import InputError
from pipeline.in_graph.raw import PREPARED, RawInputs
from training.serving.trained import Trained

Tensors = dict[str, tf.Tensor]


def save_model(trained: Trained, weights: Weights, inputs: RawInputs, folder: str) -> None:
    """Saves the function from raw values to the head's answers."""
    head = trained.task.head
    # A graph's constants may hold 2 GiB in all, which a large table of embeddings exceeds.
    variables = {name: tf.Variable(value, trainable=False) for name, value in weights.items()}

    def answer(stored: Tensors) -> Tensors:
        values = {name: variable.read_value() for name, variable in variables.items()}
        features = inputs.from_stored(stored, trained.task.layout)
        with exact.traced_for("GPU"):  # It may be served on one.
            answers = head.interpret(trained.outputs(values, features))
        if head.classes:
            answers["prediction"] = tf.gather(list(head.classes), answers["prediction"])
        if (truncated := inputs.truncated(stored)) is not None:
            answers["truncated"] = truncated
        return answers

    _save(answer, inputs, [*variables.values(), *_resources(trained.task.model)], folder)


def save_preprocessing(inputs: RawInputs, folder: str) -> None:
    """Saves the function from raw values to the inputs of the numeric model."""

    def encode(stored: Tensors) -> Tensors:
        return {inputs.names[name]: x for name, x in inputs.from_stored(stored).items()}

    _save(encode, inputs, [], folder)


def _resources(model: keras.Model) -> list[Any]:
    """Lists what layers hold beside their weights, such as the table of a lookup layer."""
    kinds = tf.saved_model.experimental.TrackableResource, tf.Variable
    return [x for layer in layers_of(model) for x in vars(layer).values() if isinstance(x, kinds)]


def _save(
    finish: Callable[[Tensors], Tensors], inputs: RawInputs, variables: list[Any], folder: str
) -> None:
    @tf.function(autograph=False)
    def from_columns(**columns: tf.Tensor) -> Tensors:
        return finish(inputs.read_columns(columns))

    @tf.function(autograph=False)
    def from_examples(examples: tf.Tensor) -> Tensors:
        return finish(inputs.read_examples(examples))

    module = tf.Module()
    module.weights, module.tables = variables, inputs.tables
    records = tf.TensorSpec([None], tf.string, "examples")
    # A record holds each feature under its column's name, which must not pass for the raw one.
    examples = "examples" + PREPARED * bool(inputs.prepared)
    signatures = {
        "serving_default": from_columns.get_concrete_function(**inputs.specs),
        examples: from_examples.get_concrete_function(records),
    }
    if graphs.calls_python(signatures[examples]):
        raise InputError(
            "--format saved_model: a layer calls Python from within the graph, which no export can "
            "hold. Write it with keras.ops, or use fedbeam predict."
        )
    try:
        tf.saved_model.save(module, folder, signatures)
    except tf.errors.ResourceExhaustedError as error:
        raise OSError(f"{folder}: {error.message.rpartition('; ')[2]}") from error
