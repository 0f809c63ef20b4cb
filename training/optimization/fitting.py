"""Applies the optimization keys to a dataset and a model, and refuses those that do not fit."""

import numpy as np
from keras import ops

from models import freezing, recipe
from models.recipe import Recipe
from models.task import Task
from pipeline.errors import InputError
from pipeline.prepared.manifest import Manifest
from pipeline.reader import Reader
from training import trees
from training.config import CentralConfig, TrainerConfig
from training.optimizers import OPTIMIZERS
from training.optimizers.plateau import Plateau
from training.tables import plan


def recipe_of(settings: TrainerConfig, manifest: Manifest) -> Recipe:
    section, label, weights = _section(settings), manifest.label, None
    for key in ("class_weights", "label_smoothing"):
        if getattr(settings, key) and (label is None or label.type == "number"):
            raise InputError(
                f"{section}.{key}: this key needs a data.label of type class or binary. Remove it."
            )
    if label and settings.class_weights:
        weights = recipe.class_weights(settings.class_weights, label, f"{section}.class_weights")
    return Recipe(settings.precision, settings.micro_batches, weights, settings.label_smoothing)


def check_uses(settings: TrainerConfig, task: Task) -> None:
    """Refuses the keys that ask for what the model has declared itself unfit for."""
    section = _section(settings)
    for key in ("class_weights", "label_smoothing"):
        if getattr(settings, key) and not task.head.classes:
            raise InputError(f"{section}.{key}: this model predicts no classes. Remove this key.")
    if settings.xla is True:
        task.require("xla", f"{section}.xla")
    if getattr(settings, "strategy", None) == "tpu":
        task.require("xla", f"{section}.strategy")
    if getattr(settings, "engine", None) == "tff":
        task.require("tff", f"{section}.engine")
    for name in task.directories:
        key = f"data.features.{task.tables[name].features[0]}.dynamic"
        if getattr(settings, "privacy", None):
            cause = "a row that is made for one client's id would void federated.privacy"
        elif section == "federated":
            cause = "only central training gives ids their rows"
        elif getattr(settings, "strategy", None) == "tpu":
            cause = "making rows takes shapes that change, which a TPU cannot run"
        else:
            continue
        raise InputError(f"{key}: {cause}. Use hash_buckets in its place, and prepare again.")


def freeze(settings: TrainerConfig, task: Task) -> None:
    key, every = f"{_section(settings)}.freeze", task.trainable + task.untrained + task.frozen
    task.freeze(freezing.matching(settings.freeze, every, key))
    if settings.freeze and not task.trainable:
        raise InputError(f"{key}: this leaves nothing to train. Name fewer weights.")


def check_optimizer(settings: TrainerConfig, task: Task, reader: Reader) -> None:
    """Checks the optimizer that moves the run's own weights, which for rounds is the server's."""
    name = "optimizer" if isinstance(settings, CentralConfig) else "server_optimizer"
    key = f"{_section(settings)}.{name}"
    optimizer = OPTIMIZERS.bind(getattr(settings, name), key)()
    if optimizer.lookahead and getattr(settings, "strategy", None) == "parameter_server":
        raise InputError(
            f"{key}.lookahead: under parameter_server, several workers could each take the same "
            "step back. Remove it, or use multi_worker."
        )
    _check_plateau(optimizer.plateau, f"{key}.plateau", settings, task, reader)
    if choice := getattr(settings, "embedding_optimizer", None):
        key = "central.embedding_optimizer.plateau"
        _check_plateau(plan.bound(choice)().plateau, key, settings, task, reader)


def _check_plateau(
    plateau: Plateau | None, key: str, settings: TrainerConfig, task: Task, reader: Reader
) -> None:
    if not plateau:
        return
    if not reader.manifest.splits["validation"].examples:
        raise InputError(f"{key}: the validation split is empty. Set data.split.validation.")
    if "validation" not in settings.evaluate_on:
        raise InputError(f"{key}: it goes by the validation split. Add that to evaluate_on.")
    plateau.check(key, _metric_names(task, reader))


def _section(settings: TrainerConfig) -> str:
    return "central" if isinstance(settings, CentralConfig) else "federated"


def _metric_names(task: Task, reader: Reader) -> list[str]:
    spec = reader.preprocessor.example_spec
    batch = trees.map_leaves(lambda x: ops.zeros((1, *x.shape), x.dtype), spec)
    # With every count at 1, no metric is left out for want of a class.
    sums = trees.map_leaves(np.ones_like, task.metric_sums(task.initial_weights(), batch))
    metrics = task.metrics(sums).items()
    return [name for name, value in metrics if name != "examples" and np.ndim(value) == 0]
