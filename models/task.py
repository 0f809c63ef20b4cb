"""A task: all that a trainer knows of a model. Its methods are pure functions of the weights."""

import collections
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, Literal, NamedTuple

import keras
import numpy as np
from keras import ops

from models import freezing
from models.heads import Head, Sums
from models.layers import tables
from models.media import Findings, Media
from models.metrics import naming
from models.recipe import Recipe
from pipeline.encoders.base import Encoder
from pipeline.errors import InputError
from pipeline.preprocess import Batch
from pipeline.reader import Reader

#: Tensors by variable name.
Weights = dict[str, Any]

#: What a model may declare itself unfit for.
Use = Literal["xla", "tff", "tflite", "saved_model", "predict"]
_REFUSALS: Mapping[Use, tuple[str, str]] = {
    "xla": ("be compiled with XLA", "Train it on CPUs or GPUs, with xla: auto"),
    "tff": ("run in TensorFlow Federated", "Use engine: compiled"),
    "tflite": ("be converted to TFLite", "Export a saved_model"),
    "saved_model": ("be exported", "Use fedbeam predict or fedbeam evaluate"),
    "predict": ("predict from files", "Prepare them as a dataset, and use fedbeam evaluate"),
}


class Loss(NamedTuple):
    """What one batch costs in training.

    Attributes:
        total: The sum of each example's loss times its weight.
        penalty: The model's regularization losses, which count once a step.
        state: The new values of the `untrained` weights, such as batch-norm statistics.
    """

    total: Any
    penalty: Any
    state: Weights


class Task:
    """A numeric Keras model with the head that scores its outputs.

    Attributes:
        trainable: The names of the weights that an optimizer moves.
        frozen: The names of those that nothing changes.
        untrained: The names of the others, which the model itself may update.
        tables: The model's tables, by the name of their weights.
        directories: For each of those that is dynamic, the name of the weight with its keys.
        example_weight: The entry of a batch's features that weighs the loss, and is no input.
    """

    recipe: Recipe = Recipe()
    example_weight: str | None = None
    #: The names of the features that `sample` gives.
    sampled: tuple[str, ...] = ()
    #: The ways in which one client's rows shape another's training, which privacy cannot bound.
    crosstalk: Sequence[str] = ()
    #: What it cannot be used for, each with the reason as a clause: "it sorts strings".
    unfit_for: Mapping[Use, str] = {}
    #: Changes a batch before training on it, given the seed and a function from batch to losses.
    adversary: Callable[[Batch, Any, Callable[[Batch], Any]], Batch] | None = None
    #: What the config asks to have reported beside `findings`.
    audits: Sequence[Callable[[Weights], Findings]] = ()

    def __init__(self, model: keras.Model, head: Head) -> None:
        self.model, self.head = model, head
        self._names = _unique_names(model.weights)
        found = (layer for layer in freezing.layers_of(model) if isinstance(layer, tables.Table))
        self.tables = {self.name_of(table.embeddings): table for table in found}
        self.directories = {
            n: self.name_of(t.directory) for n, t in self.tables.items() if t.dynamic
        }
        self.freeze(())

    def study(self, reader: Reader) -> None:
        """Learns what training or scoring must know of a dataset. Prediction does without."""

    def serving_encoders(self) -> dict[str, Encoder]:
        """Those that `predict` and an export use in place of the dataset's, by feature."""
        return {}

    def check_start(self, reader: Reader) -> None:
        """Refuses data on which a new run would learn the wrong thing. It comes after `study`."""

    def require(self, use: Use, key: str) -> None:
        """Refuses the config's `key`, or a flag, if it asks for what the model is unfit for."""
        if reason := self.unfit_for.get(use):
            what, remedy = _REFUSALS[use]
            raise InputError(f"{key}: this model cannot {what}, as {reason}. {remedy}.")

    def media(self, weights: Weights) -> Media:
        """What TensorBoard shows at each evaluation. It runs eagerly, after `study`."""
        return {}

    def findings(self, weights: Weights) -> Findings:
        """What a run reports once, of its final weights. It runs eagerly, after `study`."""
        return Findings()

    def sample(self, batch: Batch, seed: Any) -> dict[str, Any]:
        """Features that training draws for each example, such as negatives, from no weights."""
        return {}

    def with_samples(self, batch: Batch, seed: Any) -> Batch:
        """A trainer may draw the samples ahead, to know a step's rows. They are drawn only once."""
        if all(name in batch.features for name in self.sampled):
            return batch
        return batch._replace(features=batch.features | self.sample(batch, seed))

    def freeze(self, names: Collection[str]) -> None:
        """Freezes these weights, beside those in layers that the model has made untrainable."""
        ids = {key for key, name in self._names.items() if name in names}
        freezing.freeze(self.model, ids)
        ids |= freezing.in_frozen_layers(self.model)
        ids |= {
            id(self.tables[name].directory) for name in self.directories
        }  # Only a trainer's work.
        others = self.model.non_trainable_weights
        self.trainable = [self.name_of(v) for v in self.model.trainable_weights]
        self.frozen = [self.name_of(v) for v in others if id(v) in ids]
        self.untrained = [self.name_of(v) for v in others if id(v) not in ids]

    def name_of(self, variable: keras.Variable) -> str:
        return self._names[id(variable)]

    def initial_weights(self) -> Weights:
        return {self.name_of(v): ops.convert_to_tensor(v.numpy()) for v in self.model.weights}

    def outputs(self, weights: Weights, features: Mapping[str, Any]) -> Any:
        """The model's outputs at inference."""
        return self._call(weights, features, np.zeros(2, np.int32), training=False)[0]

    def loss(self, weights: Weights, batch: Batch, seed: Any) -> Loss:
        """`seed`, two int32s, decides dropout and any other randomness in the model."""
        batch = self._perturbed(weights, self.with_samples(batch, seed), seed)
        outputs, state, penalties = self._call(weights, batch.features, seed, training=True)
        losses = batch.weight * self._losses(batch, outputs)
        if self.example_weight is not None:
            losses *= batch.features[self.example_weight]
        penalty = sum((ops.sum(ops.cast(each, "float32")) for each in penalties), ops.zeros(()))
        return Loss(ops.sum(losses), penalty, {name: state[name] for name in self.untrained})

    def metric_sums(self, weights: Weights, batch: Batch) -> dict[str, Any]:
        """A batch's metric states, which add up over batches and replicas."""
        return self.sums_by(lambda features: self.outputs(weights, features), batch)

    def sums_by(self, model: Callable[[dict[str, Any]], Any], batch: Batch) -> dict[str, Any]:
        """As `metric_sums`, for any function from features to outputs, such as an export."""
        outputs = model(batch.features)
        sums = {
            "examples": ops.sum(batch.weight),
            "loss": ops.sum(batch.weight * self.head.loss(batch.label, outputs)),
        }
        own = self.head.sums(batch.label, outputs, batch.weight)
        return sums | {f"head/{name}" if name in sums else name: x for name, x in own.items()}

    def metrics(self, sums: Sums) -> dict[str, float]:
        examples = float(sums["examples"])
        found = {"examples": round(examples), "loss": float(sums["loss"]) / examples}
        # The head finds its sums under the names that it gave them.
        hidden = {name: sums[f"head/{name}"] for name in found if f"head/{name}" in sums}
        own = self.head.metrics({**sums, **hidden}, examples)
        if np.isnan(found["loss"]):  # Outputs of NaN still pick a class, and are right by chance.
            own = {name: np.nan if isinstance(x, float) else x for name, x in own.items()}
        return found | naming.apart(own, found)

    def _perturbed(self, weights: Weights, batch: Batch, seed: Any) -> Batch:
        """The adversary meets the step's own dropout and augmentation, and changes no state."""
        if self.adversary is None:
            return batch
        fixed = {name: ops.stop_gradient(value) for name, value in weights.items()}

        def losses(tried: Batch) -> Any:
            return self._losses(tried, self._call(fixed, tried.features, seed, training=True)[0])

        return self.adversary(batch, seed, losses)

    def _losses(self, batch: Batch, outputs: Any) -> Any:
        """Each example's training loss, from what the model gives in training."""
        return self.recipe.losses(self.head, batch.label, outputs)

    def _call(
        self, weights: Weights, features: Mapping[str, Any], seed: Any, *, training: bool
    ) -> tuple[Any, Weights, list[Any]]:
        # Keras keeps each layer's random state in a variable that is not a weight. Deriving
        # those from `seed` leaves no hidden state for a resume or a retry to lose.
        scope = keras.StatelessScope(collect_losses=True)
        for number, variable in enumerate(self.model.non_trainable_variables):
            if id(variable) not in self._names:
                scope.add_update((variable, _reseeded(variable, seed, number)))
        # Unlike `stateless_call`, this lets some of a table's rows stand in for it.
        for variable in self.model.weights:
            if (name := self.name_of(variable)) not in self.directories.values():
                scope.add_update((variable, ops.convert_to_tensor(weights[name], variable.dtype)))
        for name, keys in self.directories.items():
            features = {
                **features,
                **tables.located(self.tables[name], weights.get(keys), features),
            }
        with scope, tables.placed(self.tables, features) as given:
            inputs = {k: _model_input(x) for k, x in given.items() if k != self.example_weight}
            outputs, penalties = self.model(inputs, training=training), self.model.losses
        state = {self.name_of(v): scope.get_current_value(v) for v in self.model.weights}
        return keras.tree.map_structure(lambda x: ops.cast(x, "float32"), outputs), state, penalties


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
