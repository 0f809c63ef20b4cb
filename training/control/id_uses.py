"""This module finds the features whose ids mean something to a model outside its tables."""

from typing import Any

import numpy as np

from models import backend
from models.layers.tables import places_key
from models.task import Task
from pipeline.encoders.base import FIRST_KNOWN_ID, ArraySpec
from pipeline.prepared.manifest import Manifest
from pipeline.preprocess import Preprocessor
from training import trees


def beyond_tables(task: Task, manifest: Manifest) -> set[str]:
    """Returns the features that the outputs still depend on, once every table is told its rows.

    A table with a row for each output counts too, as such a model predicts the ids themselves.
    """
    example, weights = Preprocessor(manifest).example_spec.features, task.initial_weights()
    like = {name: ArraySpec((1, *x.shape), x.dtype) for name, x in example.items()}
    for path, table in task.tables.items():
        for name in example.keys() & table.features:
            like[places_key(path, name)] = ArraySpec(like[name].shape, np.int32)
    widths: set[int] = set()

    def outputs(features: dict[str, Any]) -> Any:
        leaves = trees.leaves(task.outputs(weights, features))
        widths.update(x.shape[-1] for x in leaves if len(x.shape) > 1 and not manifest.label)
        return leaves

    used = backend.used_inputs(outputs, like, FIRST_KNOWN_ID) & example.keys()
    return used.union(*(table.features for table in task.tables.values() if table.rows in widths))
