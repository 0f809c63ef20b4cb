"""A task is all that a trainer knows of a model. Its methods are pure functions of the weights."""

import collections
import dataclasses
import functools
import inspect
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, Literal, NamedTuple

import keras
import numpy as np
from keras import ops

from models import backend, freezing, functional
from models.heads import Head, Sums
from models.layers import batch_norm, tables
from models.layers.columns import KERAS
from models.media import Findings, Media
from models.metrics import naming
from models.recipe import Recipe
from models.scope import CallScope
from pipeline.encoders.base import Encoder
from pipeline.encoders.layout import BY_NAME, BlockLayout
from pipeline.errors import InputError
from pipeline.preprocess import Batch, map_batches
from pipeline.reader import Reader

#: Tensors by variable name.
Weights = dict[str, Any]

#: What a model may declare itself unfit for.
Use = Literal["xla", "tff", "tflite", "saved_model", "predict"]
_MAX_POOLING = keras.layers.MaxPooling1D, keras.layers.MaxPooling2D, keras.layers.MaxPooling3D
_REFUSALS: Mapping[Use, tuple[str, str]] = {
    "xla": ("be compiled with XLA", "Train it on CPUs or GPUs, with xla: auto"),
    "tff": ("run in TensorFlow Federated", "Use engine: compiled"),
    "tflite": ("be converted to TFLite", "Export a saved_model"),
    "saved_model": ("be exported", "Use fedbeam predict or fedbeam evaluate"),
    "predict": ("predict from files", "Prepare them as a dataset, and use fedbeam evaluate"),
}
#: The methods of a task that are given a batch's features.
_GIVEN_FEATURES = (
    *("sample", "with_samples", "loss", "_losses", "_perturbed"),
    *("outputs", "apply", "metric_sums", "sums_by"),
)


class Loss(NamedTuple):
    """Holds what one batch costs in training.

    Attributes:
        total: The sum of each example's loss times its weight.
        penalty: The model's penalties on its weights, and those that are a mean over the batch.
        state: The new values of the task's `assigned` weights, such as batch-norm statistics.
        summed_penalty: The model's penalties that are a sum over the batch.
    """

    total: Any
    penalty: Any
    state: Weights
    summed_penalty: Any = 0.0

    def objective(self, rows: Any, examples: Any) -> Any:
        """Returns the part that this batch's real `rows` have in a step on so many `examples`."""
        mean = ops.divide_no_nan(self.total + rows * self.penalty, examples)
        return mean + ops.where(rows > 0, self.summed_penalty, 0.0)


@dataclasses.dataclass(frozen=True)
class Behaviour:
    """Says what a model does beyond mapping each row to outputs, as `models.probing` finds it.

    Attributes:
        assigned: The weights that it assigns to in training, or None if it was not probed.
        mixes_rows: Whether a row's part in training depends on others, beyond batch norm.
        summed_penalties: The places in `model.losses` of those that grow with the batch.
        is_separable: Whether a batch's penalties and gradients follow from those of its parts.
        variances: The untrained weights that must not go below 0, whatever they are called.
        whole_tables: The tables that it needs more of than the rows of a batch's ids.
        unfit_for: What it cannot be used for, beside the uses that its task names.
        refusal: Why it would not train as under Keras's `fit`, if so.
    """

    assigned: frozenset[str] | None = None
    mixes_rows: bool = False
    summed_penalties: frozenset[int] = frozenset()
    is_separable: bool = True
    variances: frozenset[str] = frozenset()
    whole_tables: frozenset[str] = frozenset()
    unfit_for: Mapping[Use, str] = dataclasses.field(default_factory=dict)
    refusal: str | None = None


class Task:
    """Pairs a numeric Keras model with the head that scores its outputs.

    Attributes:
        block_model: The model as it is called, unless it is a subclass that needs each feature.
        trainable: The names of the weights that an optimizer moves.
        frozen: The names of those that nothing changes.
        untrained: The names of the others, which the model itself updates.
        rewritten: The trainable weights that the model assigns to as well, as spectral norm does.
        constraints: The Keras constraint of each trainable weight that has one.
        tables: The model's tables, by the name of their weights.
        directories: For each of those that is dynamic, the name of the weight with its keys.
        example_weight: The entry of a batch's features that weighs the loss, and is no input.
        layout: The blocks in which a trainer hands it features. It also takes them all by name.
    """

    recipe: Recipe = Recipe()
    behaviour: Behaviour = Behaviour()
    example_weight: str | None = None
    layout: BlockLayout = BY_NAME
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
        self.block_model = functional.on_blocks(model)
        self._list_weights()

    def build_lazy_layers(self, example: Batch) -> None:
        """Builds the layers that Keras leaves until their first call on numbers, as `fit` would."""
        if all(layer.built for layer in freezing.layers_of(self.model)):
            return
        zeros = map_batches(lambda spec: ops.zeros((2, *spec.shape), spec.dtype), example)
        features = self.with_samples(zeros, ops.zeros((2,), "int32")).features
        with keras.StatelessScope():  # No statistic may learn from these rows.
            for training in (False, True):
                self._call(features, training=training)
        self._list_weights()

    def _list_weights(self) -> None:
        model = self.model
        self._names = _unique_names(model.weights)
        self.tables = {
            self.name_of(layer.embeddings): layer
            for layer in freezing.layers_of(model)
            if isinstance(layer, tables.Table)
        }
        self.directories = {
            n: self.name_of(t.directory) for n, t in self.tables.items() if t.dynamic
        }
        self._of_batch_norms = set(map(self.name_of, batch_norm.make_maskable(model)))
        self.freeze(())

    @property
    def takes_blocks(self) -> bool:
        """Says whether no method of a subclass could look for a feature by its name."""
        return self.is_standard

    @property
    def is_standard(self) -> bool:
        """Says whether it calls its model and its head as this class does."""
        return all(getattr(type(self), name) is getattr(Task, name) for name in _GIVEN_FEATURES)

    def study(self, reader: Reader) -> None:
        """Learns what training or scoring must know of a dataset. Prediction does without."""

    def serving_encoders(self) -> dict[str, Encoder]:
        """Returns, by feature, those that `predict` and an export use in place of the dataset's."""
        return {}

    def check_start(self, reader: Reader) -> None:
        """Refuses data on which a new run would learn the wrong thing. It comes after `study`."""

    def check_trainable(self) -> None:
        """Refuses a model that would not train as under Keras. Its stored runs still open."""
        if self.behaviour.refusal:
            raise InputError(f"model: {self.behaviour.refusal}")
        if self.recipe.micro_batches > 1:
            self.check_separable("micro_batches")

    def check_separable(self, key: str) -> None:
        """Refuses a `key` that cuts batches into parts, if that would change a penalty."""
        if not self.behaviour.is_separable:
            raise InputError(
                f"{key}: the model has a penalty or a custom gradient that is neither a sum nor a "
                "mean over the examples, or a penalty that is 0 on made-up rows and so may be "
                "either. It cannot be computed on parts of a batch. Set this key to 1."
            )

    def why_unfit(self, use: Use) -> str | None:
        """Returns the reason that the task gives against a use, or that probing has found."""
        if use == "xla" and not backend.xla_trains_max_pooling():
            layers = freezing.layers_of(self.model)
            if any(isinstance(layer, _MAX_POOLING) for layer in layers):
                return "TensorFlow's XLA has no deterministic gradient of max pooling"
        return self.unfit_for.get(use) or self.behaviour.unfit_for.get(use)

    def require(self, use: Use, key: str) -> None:
        """Refuses the config's `key`, or a flag, if it asks for what the model is unfit for."""
        if reason := self.why_unfit(use):
            what, remedy = _REFUSALS[use]
            raise InputError(f"{key}: this model cannot {what}, as {reason}. {remedy}.")

    def media(self, weights: Weights) -> Media:
        """Returns what TensorBoard shows at each evaluation. It runs eagerly, after `study`."""
        return {}

    def findings(self, weights: Weights) -> Findings:
        """Returns what a run reports of its final weights. It runs eagerly, after `study`."""
        return Findings()

    def sample(self, batch: Batch, seed: Any) -> dict[str, Any]:
        """Draws features for each example in training, such as negatives, from no weights."""
        return {}

    def with_samples(self, batch: Batch, seed: Any) -> Batch:
        """Adds the samples, unless a trainer has drawn them ahead to know a step's rows."""
        if all(name in batch.features for name in self.sampled):
            return batch
        return batch._replace(features=batch.features | self.sample(batch, seed))

    def freeze(self, names: Collection[str]) -> None:
        """Freezes these weights, beside those in layers that the model has made untrainable."""
        ids = {key for key, name in self._names.items() if name in names}
        freezing.freeze(self.model, ids)
        others = [self.name_of(v) for v in self.model.non_trainable_weights]
        assigned = self.behaviour.assigned
        if assigned is None:  # In our own models, only a batch norm that trains assigns.
            fixed = {self._names[key] for key in freezing.in_frozen_layers(self.model)}
            assigned = frozenset(others) - fixed - set(self.directories.values())
        trainable = {self.name_of(v): v for v in self.model.trainable_weights}
        self.trainable = list(trainable)
        self.untrained = [name for name in others if name in assigned and name not in names]
        self.frozen = [name for name in others if name not in self.untrained]
        self.rewritten = [name for name in trainable if name in assigned]
        self.constraints = {name: v.constraint for name, v in trainable.items() if v.constraint}

    @property
    def assigned(self) -> list[str]:
        return self.untrained + self.rewritten

    @property
    def counters(self) -> list[str]:
        """Lists the untrained weights that are whole numbers or flags."""
        whole = {self.name_of(v) for v in self.model.weights if "float" not in v.dtype}
        return [name for name in self.untrained if name in whole]

    @property
    def variances(self) -> list[str]:
        """Lists the untrained weights that must not go below 0."""
        probed = self.behaviour.variances
        return [name for name in self.untrained if "moving_variance" in name or name in probed]

    @property
    def mixes_rows(self) -> bool:
        """Says whether the rows that pad a batch would bear on training, though they are masked."""
        return not self._of_batch_norms.issuperset(self.untrained) or self.behaviour.mixes_rows

    def name_of(self, variable: keras.Variable) -> str:
        return self._names[id(variable)]

    def initial_weights(self) -> Weights:
        """Returns the model's weights. Those that change are kept in float32, whatever it uses."""
        weights, frozen = {}, set(self.frozen)
        for variable in self.model.weights:
            name, value = self.name_of(variable), backend.as_tensor(variable.numpy())
            changes = "float" in variable.dtype and name not in frozen
            weights[name] = ops.cast(value, "float32") if changes else value
        return weights

    def load(self, weights: Weights) -> None:
        """Has layers derive any state from these weights, as they do when Keras loads them.

        It must come before anything is compiled, since such state is no input of a program.
        """
        for layer in self.deriving_layers:
            for variable in layer.weights:
                variable.assign(weights[self.name_of(variable)])
            stored: dict[str, Any] = {}
            layer.save_own_variables(stored)
            layer.load_own_variables(stored)
            getattr(layer, "finalize_state", lambda: None)()

    @functools.cached_property
    def deriving_layers(self) -> list[keras.Layer]:
        """Lists the layers with a hook that runs when their weights are loaded."""
        return [
            layer
            for layer in freezing.layers_of(self.model)
            if layer.weights
            and (
                hasattr(layer, "finalize_state")
                or not layer.load_own_variables.__module__.startswith("keras")
            )
        ]

    def outputs(self, weights: Weights, features: Mapping[str, Any]) -> Any:
        """Returns the model's outputs at inference."""
        return self.apply(weights, features, np.zeros(2, np.int32), training=False)[0]

    def loss(self, weights: Weights, batch: Batch, seed: Any) -> Loss:
        """Returns a batch's cost. `seed`, two int32s, decides dropout and any other randomness."""
        batch = self._perturbed(weights, self.with_samples(batch, seed), seed)
        outputs, state, penalties = self.apply(weights, batch.features, seed, training=True)
        losses = batch.weight * self._losses(batch, outputs)
        if self.example_weight is not None:
            losses *= batch.features[self.example_weight]
        summed = self.behaviour.summed_penalties
        of_mean = sum((x for n, x in enumerate(penalties) if n not in summed), ops.zeros(()))
        of_sum = sum((penalties[n] for n in sorted(summed)), ops.zeros(()))
        state = {name: state.get(name, weights[name]) for name in self.assigned}
        return Loss(ops.sum(losses), of_mean, state, of_sum)

    def metric_sums(self, weights: Weights, batch: Batch) -> dict[str, Any]:
        """Returns a batch's metric states, which add up over batches and replicas."""
        return self.sums_by(lambda features: self.outputs(weights, features), batch)

    def sums_by(self, model: Callable[[dict[str, Any]], Any], batch: Batch) -> dict[str, Any]:
        """Does `metric_sums` for any function from features to outputs, such as an export."""
        outputs = model(batch.features)
        sums = {
            "examples": ops.sum(batch.weight),
            "loss": ops.sum(batch.weight * self.head.loss(batch.label, outputs)),
        }
        if self.recipe.class_weights:  # What training lowers. The plain loss may even rise.
            weighted = self.recipe.losses(self.head, batch.label, outputs)
            sums["weighted_loss"] = ops.sum(batch.weight * weighted)
        own = self.head.sums(batch.label, outputs, batch.weight)
        return sums | {f"head/{name}" if name in sums else name: x for name, x in own.items()}

    def metrics(self, sums: Sums) -> dict[str, float]:
        examples = float(sums["examples"])
        common = {"examples": round(examples), "loss": float(sums["loss"]) / examples}
        if self.recipe.class_weights:
            common["weighted_loss"] = float(sums["weighted_loss"]) / examples
        # The head finds its sums under the names that it gave them.
        hidden = {name: sums[f"head/{name}"] for name in common if f"head/{name}" in sums}
        own = self.head.metrics({**sums, **hidden}, examples)
        if np.isnan(common["loss"]):  # Outputs of NaN still pick a class, and are right by chance.
            own = {name: np.nan if isinstance(x, float) else x for name, x in own.items()}
        return common | naming.apart(own, common)

    def _perturbed(self, weights: Weights, batch: Batch, seed: Any) -> Batch:
        """The adversary meets the step's own dropout and augmentation, and changes no state."""
        if self.adversary is None:
            return batch
        fixed = {name: ops.stop_gradient(value) for name, value in weights.items()}

        def losses(tried: Batch) -> Any:
            return self._losses(tried, self.apply(fixed, tried.features, seed, training=True)[0])

        by_name = batch._replace(features=self.layout.by_name(batch.features, KERAS))
        return self.adversary(by_name, seed, losses)

    def _losses(self, batch: Batch, outputs: Any) -> Any:
        """Returns each example's training loss, from what the model gives in training."""
        return self.recipe.losses(self.head, batch.label, outputs)

    def apply(
        self, weights: Weights, features: Mapping[str, Any], seed: Any, *, training: bool
    ) -> tuple[Any, Weights, list[Any]]:
        """Calls the model. Returns its outputs, what it assigned to weights, and its penalties."""
        # Unlike `stateless_call`, this lets some of a table's rows stand in for it.
        used = [v for v in self.model.weights if self.name_of(v) not in self.directories.values()]
        values = [(v, weights[self.name_of(v)]) for v in used]
        scope = CallScope(self.model, values, seed, training=training)
        for name, keys in self.directories.items():
            ids = tables.located(self.tables[name], weights.get(keys), features)
            features = {**features, **ids}
        with scope, tables.placed(self.tables, features) as given:
            outputs, penalties = self._call(given, training=training), self.model.losses
        state = {self._names[key]: value for key, value in scope.assigned.items()}
        return (
            keras.tree.map_structure(lambda x: ops.cast(x, "float32"), outputs),
            {name: ops.cast(value, weights[name].dtype) for name, value in state.items()},
            [ops.sum(ops.cast(each, "float32")) for each in penalties],
        )

    def _call(self, features: Mapping[str, Any], *, training: bool) -> Any:
        inputs = {k: _model_input(x) for k, x in features.items() if k != self.example_weight}
        if self.block_model:
            return self.block_model.on_blocks(inputs, self.layout, training=training)
        # As under `fit`, the layers of a model whose `call` has no such argument never train.
        takes_it = "training" in inspect.signature(self.model.call).parameters
        keys = {"training": training} if takes_it else {}
        return self.model(self.layout.by_name(inputs, KERAS), **keys)


def _model_input(value: Any) -> Any:
    value = ops.convert_to_tensor(value)
    is_image = keras.backend.standardize_dtype(value.dtype) == "uint8"
    return ops.cast(value, "float32") * (1 / 255) if is_image else value


def _unique_names(variables: list[keras.Variable]) -> dict[int, str]:
    seen: collections.Counter[str] = collections.Counter()
    names = {}
    for variable in variables:
        seen[variable.path] += 1
        repeat = f"_{seen[variable.path]}" if seen[variable.path] > 1 else ""
        names[id(variable)] = variable.path + repeat
    return names
