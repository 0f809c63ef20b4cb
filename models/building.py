"""Builds the config's model for a dataset, and checks one that a user wrote."""

import contextlib
import dataclasses
import warnings
from collections.abc import Iterator
from typing import Any

import keras
import numpy as np

from models import backend, freezing, probing
from models.functional import BlockModel
from models.recipe import Recipe
from models.spec import Spec, table_name
from models.task import Behaviour, Task
from pipeline.encoders.base import IdEncoder
from pipeline.encoders.layout import BlockLayout
from pipeline.errors import InputError
from pipeline.plugins.registry import Plugin, user_code_error
from pipeline.prepared.manifest import Manifest
from pipeline.preprocess import Preprocessor

_PLAIN = Recipe()
#: `fit`, `evaluate` and `predict` call these methods of a model, and fedbeam does not.
_STEPS = ("compute_loss", "train_step", "test_step", "predict_step")


def build_task(
    model: Plugin,
    manifest: Manifest,
    preprocessor: Preprocessor,
    seed: int,
    recipe: Recipe = _PLAIN,
) -> Task:
    """Builds the config's model for a dataset. Its names and weights depend on `seed` alone."""
    keras.backend.clear_session(free_memory=False)  # Restarts the numbers in layer names.
    # cuDNN's attention adds in any order, so a resume would differ. A TPU's can take the first
    # row's mask for all rows.
    keras.config.disable_flash_attention()
    # Each layer keeps the policy under which it was made, so nothing needs it afterwards.
    policy = keras.config.dtype_policy()
    keras.config.set_dtype_policy(recipe.precision)
    try:
        with backend.building(int(np.random.SeedSequence(seed).generate_state(1)[0] >> 1)):
            task = _built(model, Spec(manifest, preprocessor))
            task.recipe, task.example_weight = recipe, manifest.example_weight
            if _is_users(model):
                with _blaming(model):
                    task.build_lazy_layers(preprocessor.example_spec)
    finally:
        keras.config.set_dtype_policy(policy)
    if not task.trainable:
        raise InputError("model: the model has no trainable weights.")
    _check_dynamic(task, manifest)
    _avoid_cudnn(task.model)
    if task.takes_blocks:
        looked_up = {name for table in task.tables.values() for name in table.features}
        features = {n: each for n, each in preprocessor.features.items() if n not in looked_up}
        task.layout = BlockLayout.for_model(features)
    return task


def probe(task: Task, model: Plugin, preprocessor: Preprocessor) -> None:
    """Finds out the behaviour of a user's model, once it has studied its data and been frozen."""
    if not _is_users(model):
        return
    sizes = {n: e.size for n, e in preprocessor.features.items() if isinstance(e, IdEncoder)}
    try:
        # The probes take a difference beyond float32's rounding for an effect.
        with _blaming(model), backend.exact_products():
            behaviour = probing.probe(task, preprocessor.example_spec, sizes)
    except InputError as error:  # Only training is refused, so that a stored run still opens.
        behaviour = Behaviour(refusal=str(error).removeprefix("model: "))
    task.behaviour = dataclasses.replace(
        behaviour, refusal=task.behaviour.refusal or behaviour.refusal
    )


def _is_users(model: Plugin) -> bool:
    return ":" in model.name


def _avoid_cudnn(model: keras.Model) -> None:
    """JAX cannot map cuDNN's recurrent layers over clients, which a GPU would otherwise take."""
    for layer in freezing.layers_of(model) if backend.NAME == "jax" else ():
        if getattr(layer, "use_cudnn", False):
            layer.use_cudnn = False


def _check_dynamic(task: Task, manifest: Manifest) -> None:
    """Only its directory can make ids of a feature's keys, and two would give different ones."""
    for name, info in manifest.features.items():
        count = sum(name in task.tables[table].features for table in task.directories)
        if info.dynamic and count != 1:
            raise InputError(
                f"model: '{name}' is dynamic, so exactly one table must look it up, and {count} "
                f"do. Use spec.embed('{name}', WIDTH) once, or remove the feature."
            )


def _built(model: Plugin, spec: Spec) -> Task:
    with _blaming(model), _explaining_repeats(spec), warnings.catch_warnings():
        # A column's name may be a layer's too, or hold a slash, so inputs do not bear it.
        warnings.filterwarnings("ignore", "When providing `inputs` as a dict")
        built = model(spec)
        task = built if isinstance(built, Task) else Task(_checked(built, spec), spec.head)
        task.behaviour = Behaviour(refusal=_ignored(task.model if built is task else built, task))
        return task


@contextlib.contextmanager
def _blaming(model: Plugin) -> Iterator[None]:
    """Restates an error in a user's model with the line of their file."""
    # Keras's filter would add each layer's arguments to the message, with a terminal's escapes.
    was_filtering = keras.config.is_traceback_filtering_enabled()
    keras.config.disable_traceback_filtering()
    try:
        yield
    except Exception as error:
        if not (path := model.name.rpartition(":")[0]) or isinstance(error, InputError):
            raise
        raise user_code_error(error, path, "model") from error
    finally:
        if was_filtering:
            keras.config.enable_traceback_filtering()


@contextlib.contextmanager
def _explaining_repeats(spec: Spec) -> Iterator[None]:
    """Restates Keras's error for a model that has two tables of one feature, and so of one name."""
    try:
        yield
    except ValueError as error:
        for name, count in spec.tables_made.items():
            if count > 1 and f'"{table_name(name)}"' in str(error):
                raise InputError(
                    f"model: it has {count} tables for '{name}', as each call of spec.embed, "
                    "spec.pool or spec.vector makes one. Make one call and use its vectors again, "
                    "and give spec.vector a dict of only the other inputs."
                ) from error
        raise


def _ignored(model: keras.Model, task: Task) -> str | None:
    """Describes what Keras's `fit` would heed of this model, and fedbeam would not."""
    remedy = "For a loss of your own, return a models.task.Task, or call add_loss in a layer."
    for method in _STEPS:
        if getattr(getattr(model, method), "__func__", None) is not getattr(keras.Model, method):
            return f"it has its own `{method}`, which fedbeam would never call. {remedy}"
    if not task.is_standard or not getattr(model, "loss", None):
        return None
    if not _has_heads_loss(model, task):
        return f"it was compiled with another loss than that of the label. {remedy}"
    if set(keras.tree.flatten(model.get_compile_config()["loss_weights"])) - {None, 1}:
        return f"it was compiled with loss_weights, which fedbeam would not apply. {remedy}"
    return None


def _has_heads_loss(model: keras.Model, task: Task) -> bool:
    head, labels = task.head, np.array([0, 1, 1]) % max(len(task.head.classes), 1)
    outputs = np.random.default_rng(0).normal(size=(3, head.width)).astype(np.float32)
    labels = labels.astype(np.int32 if head.width > 1 else np.float32)
    ours = np.mean(head.loss(*map(keras.ops.convert_to_tensor, (labels, outputs))))
    for form in (labels[:, None], np.eye(head.width)[labels.astype(int) % head.width]):
        with contextlib.suppress(Exception):  # Its loss takes labels in another form, if any.
            if np.isclose(np.mean(keras.losses.get(model.loss)(form, outputs)), ours, rtol=1e-4):
                return True
    return False


def _checked(model: Any, spec: Spec) -> keras.Model:
    if not isinstance(model, keras.Model):
        raise InputError(f"model: the function returned {type(model).__name__}, not a keras.Model.")
    model = _taking_all_features(model, spec)
    # The call also builds a subclass.
    output = model.graph.output if isinstance(model, BlockModel) else model(spec.inputs)
    if keras.tree.is_nested(output):
        raise InputError("model: it gives a list or a dict of outputs. Have it give one tensor.")
    if (shape := output.shape) != (None, spec.outputs):
        raise InputError(
            f"model: the model gives {shape}, but the label needs {(None, spec.outputs)}. "
            "End it with keras.layers.Dense(spec.outputs)."
        )
    return model


def _taking_all_features(model: keras.Model, spec: Spec) -> keras.Model:
    """Returns the same model on a dict of every feature, whichever inputs it lists."""
    if isinstance(model, keras.Sequential):
        raise InputError(
            "model: a Sequential does not say which features it takes. "
            "Return keras.Model(spec.inputs, sequential(spec.vector()))."
        )
    if not isinstance(model, keras.Function):  # A subclass, which picks from the dict itself.
        return model
    if not set(map(id, model.inputs)) <= set(map(id, spec.inputs.values())):
        raise InputError(
            "model: it has an input that is not one of spec.inputs, so no feature would reach it. "
            "Build it on spec.inputs[NAME] or spec.vector(), in place of keras.Input."
        )
    given = model.input if isinstance(model.input, dict) else {}
    if all(given.get(name) is x for name, x in spec.inputs.items()):
        return model
    return keras.Model(spec.inputs, model.output)
