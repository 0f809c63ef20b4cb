"""Refuses, before any training, a model that cannot be attacked."""

from keras import ops

from models.backend import Tensor
from models.coordinates import Coordinates, with_gradients
from models.heads import Classifier
from models.task import Task
from pipeline.errors import InputError
from pipeline.reader import Reader
from training import trees


def check_classifier(task: Task, key: str) -> None:
    if not isinstance(task.head, Classifier) or len(task.head.classes) < 2:
        raise InputError(
            f"{key}: it needs a classifier, which predicts a data.label of type class or binary. "
            "Remove it."
        )


def check_gradient(task: Task, reader: Reader, coordinates: Coordinates, key: str) -> None:
    spec = reader.preprocessor.example_spec.features
    features = trees.map_leaves(lambda x: ops.zeros([1, *x.shape], x.dtype), spec)

    def outputs(points: Tensor) -> Tensor:
        return task.outputs(task.initial_weights(), features | coordinates.split(points))

    try:
        with_gradients(outputs, coordinates.join(features))
    except LookupError as error:  # What TensorFlow raises for an op that has no gradient.
        raise InputError(
            f"{key}: it needs the gradient of the model by its inputs, but: {error}. Build the "
            "model without that op, or remove this key."
        ) from error
