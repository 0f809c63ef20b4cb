"""Refuses, before any training, a model that cannot be attacked."""

import numpy as np

from models import backend
from models.backend import Tensor
from models.coordinates import Coordinates, with_gradients
from models.heads import Classifier
from models.task import Task, Weights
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
    def gradients(weights: Weights, features: dict[str, Tensor]) -> Tensor:
        def outputs(points: Tensor) -> Tensor:
            return task.outputs(weights, features | coordinates.split(points))

        return with_gradients(outputs, coordinates.join(features))[1]

    spec = reader.preprocessor.example_spec.features
    features = trees.map_leaves(lambda x: np.zeros([1, *x.shape], x.dtype), spec)
    try:
        backend.eval_shape(gradients, task.initial_weights(), features)
    except (LookupError, NotImplementedError, ValueError) as error:  # An op has no gradient.
        # Keras puts an error within a layer in bold, among that layer's arguments.
        cause = str(error).rpartition("\x1b[1m")[2].partition("\x1b[0m")[0]
        raise InputError(
            f"{key}: it needs the gradient of the model by its inputs, but: {cause}. Build the "
            "model without that op, or remove this key."
        ) from error
