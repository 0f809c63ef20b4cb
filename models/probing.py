"""Calls a user's model on made-up rows, to find out what it does beyond mapping rows to outputs.

Keras lets any layer assign to weights, add penalties and look across a batch, and declares none
of it. The rows are seeded noise, so that nothing about a run's setup depends on its data.
"""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from models import backend, freezing
from models.heads import BinaryHead, ClassHead
from models.layers import batch_norm
from models.layers.tables import places_key
from models.task import Behaviour, Task, Use, Weights
from pipeline.encoders.base import MISSING_ID
from pipeline.preprocess import Batch

_ROWS = 4
_ALL, _HALF = np.ones(_ROWS, bool), np.arange(_ROWS) < _ROWS // 2
#: A penalty is compared on so many copies of the rows and on twice as many, to average out noise.
_COPIES = 4
_SEED, _OTHER_SEED = np.array([[1, 2], [3, 4]], np.int32)
#: Outputs that stay between 0 and 1 under so many draws of large weights are probabilities.
_DRAWS = 20
_Features = dict[str, Any]

_HIDDEN_STATE = (
    "it has state that is not in its weights, so a run could not be repeated or resumed. Draw with "
    "keras.random, not with tf.random or NumPy, and keep state in weights from add_weight."
)
_BYPASSED = (
    "it does not read its weights anew in each call, so they would not train. Remove @tf.function "
    "from its methods, as fedbeam compiles the whole step, and keep no weight's `.value`."
)


def probe(task: Task, example: Batch, sizes: Mapping[str, int]) -> Behaviour:
    """`example` has the specs of one example, and `sizes` the number of ids of each feature."""
    probes = _Probes(task, example, sizes)
    if refusal := probes.impurity():
        return Behaviour(refusal=refusal)
    outputs, state, penalties = probes.train(probes.rows)
    behaviour = Behaviour(
        frozenset(state),
        variances=probes.variances(state),
        whole_tables=probes.whole_tables(),
        unfit_for=probes.unfit_for(),
        refusal=probes.refusal(),
    )
    # Where a layer such as batch norm mixes rows, the size of a part bears on the result anyway.
    has_batch_norm = any(name.endswith("moving_mean") for name in state)
    mixes_rows = has_batch_norm or probes.mixes_rows(outputs, training=True)
    adds_up = mixes_rows or probes.gradients_add_up()
    # Keras lists the penalties on weights last.
    added = len(penalties) - sum(v.regularizer is not None for v in task.model.trainable_weights)
    if not added:
        mixes_rows = not (probes.ignores_padding() if mixes_rows else adds_up)
        return dataclasses.replace(behaviour, mixes_rows=mixes_rows, is_separable=adds_up)
    summed, is_proportional = probes.summed_penalties()
    is_known = is_proportional and all(penalties[:added])
    is_separable = mixes_rows or (adds_up and is_known and probes.penalties_add_up())
    return dataclasses.replace(
        behaviour, mixes_rows=True, summed_penalties=summed, is_separable=is_separable
    )


class _Probes:
    """Holds weights that have moved from their start, since zeros or ones would hide effects."""

    def __init__(self, task: Task, example: Batch, sizes: Mapping[str, int]) -> None:
        self._task, self._example, self._sizes = task, example, sizes
        self._rng, self._run = np.random.default_rng(0), backend.eager()
        self._initial = task.initial_weights()
        self._weights = self._moved(self._initial, task.trainable)
        self.rows, self._others = self._draw(), self._draw()

    def train(self, rows: _Features, seed: Any = _SEED) -> tuple[Any, Weights, list[Any]]:
        return self._apply(self._weights, rows, seed)

    def _apply(
        self, weights: Weights, rows: _Features, seed: Any = _SEED, training: bool = True
    ) -> Any:
        return self._run(
            functools.partial(self._task.apply, training=training), weights, rows, seed
        )

    def impurity(self) -> str | None:
        """Says why the model is no function of its weights, rows and seed. It must come first."""
        result, grads = self._step(self._weights, self.rows)
        result_again, grads_again = self._step(self._weights, self.rows)
        if not _same(result, result_again):
            return _HIDDEN_STATE
        # Later probes go on from the state of this step, so that a schedule has left its start.
        _, state, _ = result
        self._weights |= {name: x for name, x in state.items() if name not in grads}
        self._effects = backend.effects(
            self._gradients, *_tensors((self._weights, self.rows, _ALL))
        )
        if self._effects.has_hidden_state:
            return _HIDDEN_STATE
        own = {id(variable.value) for variable in self._task.model.trainable_weights}
        is_read = not own & self._effects.variables and self._same_gradients(grads, grads_again)
        return None if is_read else _BYPASSED

    def unfit_for(self) -> dict[Use, str]:
        if self._effects.calls_python:
            return dict.fromkeys(("xla", "tff"), "a layer calls Python from within the graph")
        return {} if self._effects.fits_xla else {"xla": "XLA lacks one of its operations"}

    def refusal(self) -> str | None:
        task = self._task
        if task.is_standard and (refusal := self._wrong_outputs() or self._wrong_loss()):
            return refusal
        for variable in task.model.trainable_weights:
            if variable.overwrite_with_gradient:
                return f"{variable.path} is overwritten by its gradient, as in float8. Use float32."
        return self._masks_unknown() or self._goes_stale()

    def mixes_rows(self, outputs: Any, *, training: bool) -> bool:
        """Replaces each half of the rows in turn, and looks at the outputs of the other half."""
        for kept in (_HALF, ~_HALF):
            rows = _merged(kept, self.rows, self._others)
            after = self.train(rows)[0] if training else self._infer(rows)
            if not _same(*(_of_rows(each, kept) for each in (outputs, after))):
                return True
        return False

    def ignores_padding(self) -> bool:
        """Says whether it is enough to hide the last rows from the model's batch norms."""
        with batch_norm.only_rows(_tensors(np.ones(2 * _ROWS, bool))) as of_more:
            self.train(self._copies(2))
        with batch_norm.only_rows(_tensors(_HALF)) as unmasked:
            (one, grads), (other, other_grads) = (
                self._step(self._weights, _merged(_HALF, self.rows, padding), _HALF)
                for padding in (self.rows, self._others)
            )
        if of_more or unmasked:
            return False
        same_outputs = _same(_of_rows(one[0], _HALF), _of_rows(other[0], _HALF))
        return same_outputs and _same(one[1], other[1]) and self._same_gradients(grads, other_grads)

    def gradients_add_up(self) -> bool:
        """Says whether a batch's gradient is the sum of its halves', each in other company."""
        whole = self._step(self._weights, self.rows)[1]
        first, second = (
            self._step(self._weights, _merged(kept, self.rows, self._others), kept)[1]
            for kept in (_HALF, ~_HALF)
        )
        return self._same_gradients(
            whole, {name: np.add(x, second[name]) for name, x in first.items()}
        )

    def variances(self, state: Weights) -> frozenset[str]:
        """Finds the assigned weights that make the model's results NaN when they are negative."""

        state = {name: np.asarray(x) for name, x in state.items()}

        def is_finite(weights: Weights) -> bool:
            both = (self._apply(weights, self.rows, training=x) for x in (False, True))
            return all(np.isfinite(x).all() for each in both for x in keras.tree.flatten(each))

        # Batch norm's own are known, and a backbone has hundreds.
        known = (*self._task.trainable, "moving_mean", "moving_variance")
        return frozenset(
            name
            for name, x in state.items()
            if not name.endswith(known)
            and "float" in x.dtype.name
            and is_finite(self._weights | {name: np.ones_like(x)})
            and not is_finite(self._weights | {name: -np.ones_like(x)})
        )

    def summed_penalties(self) -> tuple[frozenset[int], bool]:
        """Returns those that double with the batch, and whether all the others stay the same."""

        def penalties(copies: int, seed: Any = _SEED) -> np.ndarray:
            return np.array(self.train(self._copies(copies), seed)[2])

        once, twice = penalties(_COPIES), penalties(2 * _COPIES)
        doubles = np.abs(twice) > 1.5 * np.abs(once)
        is_random = once != penalties(_COPIES, _OTHER_SEED)
        fits = is_random | np.isclose(twice, np.where(doubles, 2, 1) * once, rtol=0.01)
        return frozenset(np.flatnonzero(doubles).tolist()), bool(fits.all())

    def penalties_add_up(self) -> bool:
        """Swaps halves between two batches, which changes no sum of terms of single rows."""
        both = self.rows, self._others
        swapped = _merged(_HALF, *both), _merged(~_HALF, *both)
        before, after = (np.sum([self.train(x)[2] for x in pair], 0) for pair in (both, swapped))
        return bool(np.allclose(before, after, rtol=1e-4, atol=0, equal_nan=True))

    def whole_tables(self) -> frozenset[str]:
        tables = self._task.tables
        whole = {name for name, table in tables.items() if table.embeddings.constraint}
        if tables and not self._works_by_rows(list(tables)):
            whole |= {name for name in tables if not self._works_by_rows([name])}
        return frozenset(whole)

    def _works_by_rows(self, names: Sequence[str]) -> bool:
        """Compares a step on whole tables with one that has only a row for each lookup."""
        weights, rows = dict(self._weights), dict(self.rows)
        for name in names:
            features = [each for each in self._task.tables[name].features if each in self.rows]
            ids = [np.ravel(self.rows[feature]) for feature in features]
            weights[name] = np.asarray(weights[name])[np.concatenate(ids)]
            starts = np.cumsum([0, *map(len, ids)])
            for feature, start, stop in zip(features, starts, starts[1:], strict=False):
                places = np.arange(start, stop, dtype=np.int32)
                rows[places_key(name, feature)] = places.reshape(self.rows[feature].shape)
        try:
            by_rows = self._apply(weights, rows)
        except Exception:  # The model relies on the table's shape, in a way of its own.
            return False
        return _same(self.train(self.rows), by_rows)

    def _masks_unknown(self) -> str | None:
        """Finds an embedding that masks the id 0, but gets padding under our id for it."""
        layers = freezing.layers_of(self._task.model)
        masking = [x for x in layers if isinstance(x, keras.layers.Embedding) and x.mask_zero]
        empty = {n: np.full_like(x, MISSING_ID) for n, x in self.rows.items() if n in self._sizes}
        for layer in masking:
            received: list[Any] = []
            layer.compute_mask = lambda ids, mask=None, received=received: received.append(ids)
            try:
                self._task.outputs(self._weights, _tensors(self.rows | empty))
            except Exception:  # It needs the mask that was withheld. The ids are known by then.
                if not received:
                    raise
            finally:
                del layer.compute_mask
            if any(np.all(np.equal(ids, MISSING_ID)) for ids in received):
                return (
                    f"{layer.name} has mask_zero, but the id 0 is an unknown value, and padding "
                    f"has the id {MISSING_ID}. Use spec.embed(NAME, WIDTH, mask=True) in its place."
                )
        return None

    def _goes_stale(self) -> str | None:
        """Finds state that loading derives from weights which training changes."""
        task = self._task
        if not task.deriving_layers:
            return None
        assigned = [n for n, x in self.train(self.rows)[1].items() if "float" in x.dtype.name]
        weights = self._moved(self._weights, assigned)
        before = self._run(task.outputs, weights, self.rows)
        task.load(weights)
        after = self._run(task.outputs, weights, self.rows)
        task.load(self._initial)
        if _same(before, after):
            return None
        return (
            "a layer derives state from weights that train, but only when they are loaded, so an "
            "export would differ from the model that was scored. Derive it in the layer's `call`."
        )

    def _wrong_outputs(self) -> str | None:
        if self.mixes_rows(self._infer(self.rows), training=False):
            return (
                "outside training, its output for a row depends on the other rows of the batch. "
                "Look across a batch only if `training` is true, and pass that on to each layer."
            )
        if self._gives_probabilities():
            return (
                "its outputs always lie between 0 and 1, as after a sigmoid or a softmax, but it "
                "must give logits. End it with keras.layers.Dense(spec.outputs), and no activation."
            )
        return None

    def _wrong_loss(self) -> str | None:
        """Holds the head to one loss for each example, which depends on that example alone."""
        label = self._example.label

        def losses(labels: list[int], rows: _Features) -> np.ndarray:
            spread = np.broadcast_to(labels, (*label.shape, _ROWS)).T.astype(label.dtype)
            return np.asarray(self._run(self._task.head.loss, spread, self._infer(rows)))

        top = int(len(self._task.head.classes) != 1)
        one = losses([0, top, 0, top], self.rows)
        if one.shape != (_ROWS,):
            return (
                f"its head's `loss` has the shape {one.shape} for {_ROWS} examples. It must give "
                f"one number for each, in the shape ({_ROWS},)."
            )
        other = losses([0, top, top, top], _merged(_HALF, self.rows, self._others))
        if not _same(one[_HALF], other[_HALF]):
            return (
                "its head's `loss` of an example depends on the other examples, so a score would "
                "depend on the batches. Call add_loss in a layer for such a term."
            )
        return None

    def _gives_probabilities(self) -> bool:
        if type(self._task.head).loss not in (ClassHead.loss, BinaryHead.loss):
            return False
        lowest, highest = 1.0, 0.0
        for _ in range(_DRAWS):
            weights = self._moved(self._weights, self._task.trainable, spread=1)
            outputs = np.ravel(self._run(self._task.outputs, weights, self.rows))
            outputs = outputs[~np.isnan(outputs)]
            lowest, highest = np.min(outputs, initial=lowest), np.max(outputs, initial=highest)
            if lowest < 0 or highest > 1:
                return False
        return highest - lowest > 0.5 or lowest == highest == 1  # A softmax of one number is 1.

    def _step(self, weights: Weights, rows: _Features, kept: Any = _ALL) -> tuple[Any, Weights]:
        """Returns what training gives, and the gradient of a weighted sum of `kept` outputs."""
        return self._run(self._gradients, weights, rows, kept)

    def _gradients(self, weights: Weights, rows: _Features, kept: Any) -> tuple[Any, Weights]:
        def total(trainable: Weights) -> tuple[Any, Any]:
            result = self._task.apply(weights | trainable, rows, _SEED, training=True)
            rng, value = np.random.default_rng(0), ops.zeros(())
            for x in keras.tree.flatten(result[0]):
                if x.shape[:1] == (_ROWS,) and None not in x.shape:
                    # The factors are large, so that a layer that clips its gradient does clip.
                    factors = rng.normal(0, 100, x.shape).astype(np.float32)
                    is_kept = ops.reshape(kept, (-1, *[1] * (len(x.shape) - 1)))
                    value += ops.sum(x * ops.where(is_kept, factors, 0.0))
            return value, result

        return backend.value_and_grad(total, {name: weights[name] for name in self._task.trainable})

    def _same_gradients(self, one: Weights, other: Weights) -> bool:
        """Allows for bfloat16, and for a gradient that would be 0 but for rounding."""
        largest = {name: np.max(np.abs(x), initial=0) for name, x in one.items()}
        slack = max(largest.values()) * (1e-4 if self._task.recipe.precision == "float32" else 0.02)
        return not any(
            np.any(np.abs(np.subtract(x, other[name])) > 0.02 * largest[name] + slack)
            for name, x in one.items()
        )

    def _copies(self, count: int) -> _Features:
        return {name: np.concatenate([x] * count) for name, x in self.rows.items()}

    def _infer(self, rows: _Features) -> Any:
        return self._run(self._task.outputs, self._weights, rows)

    def _moved(self, weights: Weights, names: Sequence[str], spread: float = 0.05) -> Weights:
        noise = {n: self._rng.standard_normal(weights[n].shape, np.float32) for n in names}
        arrays = {name: np.asarray(weights[name]) for name in names}
        return weights | _tensors(
            {n: x + (spread * noise[n]).astype(x.dtype) for n, x in arrays.items()}
        )

    def _draw(self) -> _Features:
        """Numbers lie between 0 and 1, where a logarithm or a root of them is defined."""

        def column(name: str | None, spec: Any) -> Any:
            shape, dtype = (_ROWS, *spec.shape), spec.dtype.name
            if name and name in self._sizes:  # A dynamic table takes ids too, in place of its keys.
                return self._rng.integers(self._sizes[name], size=shape).astype(np.int32)
            return (self._rng.uniform(0.1, 1, shape) * (255 if dtype == "uint8" else 1)).astype(
                dtype
            )

        features = {name: column(name, spec) for name, spec in self._example.features.items()}
        batch = Batch(features, column(None, self._example.label), np.ones(_ROWS, np.float32))
        features = self._task.with_samples(*_tensors((batch, _SEED))).features
        return {name: np.asarray(x) for name, x in features.items()}


def _tensors(tree: Any) -> Any:
    return keras.tree.map_structure(backend.as_tensor, tree)


def _merged(is_first: np.ndarray, first: _Features, second: _Features) -> _Features:
    """Takes each row from one of two batches."""
    picks = np.arange(_ROWS) + np.where(is_first, 0, _ROWS)
    return {n: np.concatenate([x, second[n]])[picks] for n, x in first.items()}


def _of_rows(outputs: Any, kept: np.ndarray) -> list[np.ndarray]:
    arrays = map(np.asarray, keras.tree.flatten(outputs))
    return [x[kept] if x.shape[:1] == kept.shape else x for x in arrays]


def _same(one: Any, other: Any) -> bool:
    """Compares two trees, within the rounding of the largest finite entry of each leaf."""
    for pair in zip(keras.tree.flatten(one), keras.tree.flatten(other), strict=True):
        a, b = (np.asarray(x, np.float64) for x in pair)
        rounding = 1e-5 * np.max(np.abs(a), where=np.isfinite(a), initial=0)
        if a.shape != b.shape or not np.allclose(a, b, rtol=0, atol=rounding, equal_nan=True):
            return False
    return True
