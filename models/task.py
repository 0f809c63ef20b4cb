"""A task: all that a trainer knows of a model. Its methods are pure functions of the weights."""

import collections
import warnings
from collections.abc import Mapping
from typing import Any, NamedTuple

import keras
import numpy as np
from keras import ops

from models.heads import Head, Sums
from models.spec import Spec
from pipeline.errors import InputError
from pipeline.manifest import Manifest
from pipeline.plugins import Plugin, user_code_error
from pipeline.preprocess import Batch, Preprocessor

#: Tensors by variable name.
Weights = dict[str, Any]


class Loss(NamedTuple):
    """What one batch costs in training.

    Attributes:
        total: The sum of each example's loss times its weight.
        penalty: The model's regularization losses, which count once a step.
        state: The new values of the weights that are not trained, such as batch-norm statistics.
    """

    total: Any
    penalty: Any
    state: Weights


class Task:
    """A numeric Keras model with the head that scores its outputs.

    Attributes:
        trainable: The names of the weights that an optimizer moves.
        untrained: The names of the others.
    """

    def __init__(self, model: keras.Model, head: Head) -> None:
        self.model, self.head = model, head
        self._names = _unique_names(model.weights)
        self.trainable = [self._names[id(v)] for v in model.trainable_weights]
        self.untrained = [self._names[id(v)] for v in model.non_trainable_weights]

    def initial_weights(self) -> Weights:
        return {self._names[id(v)]: ops.convert_to_tensor(v.numpy()) for v in self.model.weights}

    def outputs(self, weights: Weights, features: Mapping[str, Any]) -> Any:
        """The model's outputs at inference."""
        return self._call(weights, features, np.zeros(2, np.int32), training=False)[0]

    def loss(self, weights: Weights, batch: Batch, seed: Any) -> Loss:
        """`seed`, two int32s, decides dropout and any other randomness in the model."""
        outputs, state, penalties = self._call(weights, batch.features, seed, training=True)
        total = ops.sum(batch.weight * self.head.loss(batch.label, outputs))
        return Loss(total, sum(map(ops.sum, penalties), ops.zeros(())), state)

    def metric_sums(self, weights: Weights, batch: Batch) -> dict[str, Any]:
        """A batch's metric states, which add up over batches and replicas."""
        outputs = self.outputs(weights, batch.features)
        return {
            "examples": ops.sum(batch.weight),
            "loss": ops.sum(batch.weight * self.head.loss(batch.label, outputs)),
            **self.head.sums(batch.label, outputs, batch.weight),
        }

    def metrics(self, sums: Sums) -> dict[str, float]:
        examples = float(sums["examples"])
        return {
            "examples": round(examples),
            "loss": float(sums["loss"]) / examples,
            **self.head.metrics(sums, examples),
        }

    def _call(
        self, weights: Weights, features: Mapping[str, Any], seed: Any, *, training: bool
    ) -> tuple[Any, Weights, list[Any]]:
        # Keras keeps each layer's random state in a variable that is not a weight. Deriving
        # those from `seed` leaves no hidden state for a resume or a retry to lose.
        others = self.model.non_trainable_variables
        values = [
            weights[self._names[id(v)]] if id(v) in self._names else _reseeded(v, seed, number)
            for number, v in enumerate(others)
        ]
        inputs = {name: _model_input(value) for name, value in features.items()}
        outputs, values, penalties = self.model.stateless_call(
            [weights[name] for name in self.trainable],
            values,
            inputs,
            training=training,
            return_losses=True,
        )
        pairs = zip(others, values, strict=True)
        state = {self._names[id(v)]: value for v, value in pairs if id(v) in self._names}
        return ops.cast(outputs, "float32"), state, penalties


def _model_input(value: Any) -> Any:
    is_image = keras.backend.standardize_dtype(value.dtype) == "uint8"
    return ops.cast(value, "float32") * (1 / 255) if is_image else value


def _reseeded(variable: keras.Variable, seed: Any, number: int) -> Any:
    if variable.name != "seed_generator_state":
        return ops.zeros(variable.shape, variable.dtype)  # The state of a metric, unused here.
    return ops.cast(ops.bitwise_xor(seed, np.array([number, 0], np.int32)), variable.dtype)


def _unique_names(variables: list[keras.Variable]) -> dict[int, str]:
    seen: collections.Counter[str] = collections.Counter()
    names = {}
    for variable in variables:
        seen[variable.path] += 1
        repeat = f"_{seen[variable.path]}" if seen[variable.path] > 1 else ""
        names[id(variable)] = variable.path + repeat
    return names


def build_task(model: Plugin, manifest: Manifest, preprocessor: Preprocessor, seed: int) -> Task:
    """Builds the config's model for a dataset. Its names and weights depend on `seed` alone."""
    keras.backend.clear_session(free_memory=False)  # Restarts the numbers in layer names.
    keras.utils.set_random_seed(int(np.random.SeedSequence(seed).generate_state(1)[0] >> 1))
    spec = Spec(manifest, preprocessor)
    path = model.name.rpartition(":")[0]
    try:
        with warnings.catch_warnings():
            # A column's name may be a layer's too, or hold a slash, so inputs do not bear it.
            warnings.filterwarnings("ignore", "When providing `inputs` as a dict")
            built = model(spec)
            return built if isinstance(built, Task) else Task(_checked(built, spec), spec.head)
    except Exception as error:
        if not path or isinstance(error, InputError):
            raise
        raise user_code_error(error, path, "model") from error


def _checked(model: Any, spec: Spec) -> keras.Model:
    if not isinstance(model, keras.Model):
        raise InputError(f"model: the function returned {type(model).__name__}, not a keras.Model.")
    model = _taking_all_features(model, spec)
    shape = getattr(model(spec.inputs), "shape", "several outputs")  # Also builds a subclass.
    if shape != (None, spec.outputs):
        raise InputError(
            f"model: the model gives {shape}, but the label needs {(None, spec.outputs)}. "
            "End it with keras.layers.Dense(spec.outputs)."
        )
    if not model.trainable_weights:
        raise InputError("model: the model has no trainable weights.")
    activation = _last_activation(model)
    if activation in ("softmax", "sigmoid") and spec.head.label.type != "number":
        raise InputError(f"model: it ends in a {activation}, but must give logits. Remove that.")
    return model


def _taking_all_features(model: keras.Model, spec: Spec) -> keras.Model:
    """The same model, to be called with a dict of every feature, whichever inputs it lists."""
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


def _last_activation(step: Any) -> str:
    """The name of the activation, or else of the layer or operation, that gives the outputs."""
    while isinstance(step, keras.Model) and step.layers:
        step = step.operations[-1] if isinstance(step, keras.Function) else step.layers[-1]
    return getattr(getattr(step, "activation", None), "__name__", type(step).__name__).lower()
