"""This module fits rounds to what a Keras model does beside its gradients, or refuses it."""

from collections.abc import Callable
from typing import Any

import numpy as np
from keras import ops

from federated.algorithms.base import Algorithm
from federated.algorithms.fedavg import FedAvg
from federated.algorithms.fedsgd import FedSGD
from federated.config import FederatedConfig
from federated.parts import Parts
from models.task import Task
from pipeline.encoders.layout import BY_NAME, BlockLayout
from pipeline.errors import InputError
from training.gradients import use_xla

#: XLA compiles a step for each number of rows of a model that must not see a batch's padding.
_MAX_XLA_ROWS = 32


def algorithm_for(task: Task, parts: Parts, settings: FederatedConfig) -> Algorithm:
    """Builds the config's algorithm, with optimizers that keep the model's constraints."""
    kind = parts.algorithm.target
    assert isinstance(kind, type)
    if task.rewritten and getattr(kind, "client_step", None) is not FedAvg.client_step:
        raise InputError(
            f"federated.algorithm: a layer assigns to {task.rewritten[0]} in training, as spectral "
            f"norm does, and the client_step of {parts.algorithm.name} would lose that. Use an "
            "algorithm with that of fedavg, such as fedprox or scaffold."
        )
    if task.counters and settings.privacy:
        raise InputError(
            f"model: it counts in {task.counters[0]}, a whole number that federated.privacy can "
            "neither clip nor noise. Remove that weight, or name it under federated.freeze."
        )
    # A mean of constrained weights can leave the constraint, so the server applies it again. One
    # that only moves part of the way would then move twice, unless clients take no step.
    on_server = task.constraints if issubclass(kind, FedSGD) else _projections(task)
    client = parts.client_optimizer().constrained(task.constraints)
    return parts.algorithm(task, client, parts.server_optimizer().constrained(on_server))


def layout_for(task: Task, parts: Parts) -> BlockLayout:
    """Returns the task's layout, unless a user's algorithm could look for a feature by its name."""
    given_batches = (getattr(parts.algorithm.target, name) for name in ("client_step", "gradients"))
    is_ours = all(method.__module__.startswith("federated.") for method in given_batches)
    return task.layout if is_ours else BY_NAME


def xla_for(task: Task, settings: FederatedConfig, batch_size: int, *, on_tpu: bool) -> bool:
    """Says whether XLA compiles the clients' steps, on batches that are padded to `batch_size`."""
    xla = (on_tpu and task.mixes_rows) or use_xla(task, settings.xla, is_padded=True)
    if xla and task.mixes_rows and batch_size > _MAX_XLA_ROWS * settings.micro_batches:
        raise InputError(
            "federated.batch_size: the model keeps state or looks across the rows of a batch, "
            "so XLA compiles a step for each size of a last batch. Set it to "
            f"{_MAX_XLA_ROWS} or less, or train on CPUs or GPUs with backend: tensorflow and "
            "xla: auto."
        )
    return xla


def _projections(task: Task) -> dict[str, Callable[[Any], Any]]:
    """Returns the constraints that change nothing when they are applied a second time."""
    shapes = {task.name_of(variable): variable.shape for variable in task.model.weights}
    rng, projections = np.random.default_rng(0), {}
    for name, constraint in task.constraints.items():
        # Both a tiny and a huge value are tried, as one of them may lie within the constraint.
        draw = ops.convert_to_tensor(rng.standard_normal(shapes[name], np.float32))
        once = [constraint(draw * size) for size in (1e-2, 1e2)]
        if all(np.allclose(constraint(x), x, rtol=1e-3, atol=0) for x in once):
            projections[name] = constraint
    return projections
