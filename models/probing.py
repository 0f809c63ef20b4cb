"""Calls a user's model on made-up rows, to find out what it does beyond mapping rows to outputs.

Keras lets any layer assign to weights, add penalties and look across a batch, and declares none
of it. The rows are seeded noise, so that nothing about a run's setup depends on its data.
"""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from models import freezing
from models.layers.tables import places_key
from models.task import Behaviour, Task, Weights
from pipeline.encoders.base import MISSING_ID
from pipeline.preprocess import Batch

_ROWS = 4
#: A penalty is compared on so many copies of the rows and on twice as many, to average out noise.
_COPIES = 4
_SEED, _OTHER_SEED = np.array([[1, 2], [3, 4]], np.int32)
_Features = dict[str, Any]


def probe(task: Task, example: Batch, sizes: Mapping[str, int]) -> Behaviour:
    """`example` has the specs of one example, and `sizes` the number of ids of each feature."""
    probes = _Probes(task, example, sizes)
    (outputs, state, penalties), tables = probes.train(probes.rows), probes.whole_tables()
    behaviour = Behaviour(frozenset(state), whole_tables=tables, refusal=probes.refusal())
    mixes_rows = probes.mixes_rows(outputs, training=True)
    regularized = sum(v.regularizer is not None for v in task.model.trainable_weights)
    if len(penalties) == regularized:
        return dataclasses.replace(behaviour, mixes_rows=mixes_rows)
    summed, is_proportional = probes.summed_penalties()
    # Where a layer such as batch norm mixes rows, the size of a part bears on the result anyway.
    is_separable = mixes_rows or (is_proportional and probes.penalties_add_up())
    return dataclasses.replace(
        behaviour, mixes_rows=True, summed_penalties=summed, is_separable=is_separable
    )


class _Probes:
    """Holds weights that have moved from their start, since zeros or ones would hide effects."""

    def __init__(self, task: Task, example: Batch, sizes: Mapping[str, int]) -> None:
        self._task, self._example, self._sizes = task, example, sizes
        self._rng = np.random.default_rng(0)
        self._initial = task.initial_weights()
        self._weights = self._moved(self._initial, task.trainable)
        self.rows, self._others = self._draw(), self._draw()

    def train(self, rows: _Features, seed: Any = _SEED) -> tuple[Any, Weights, list[Any]]:
        return self._task.apply(self._weights, rows, seed, training=True)

    def refusal(self) -> str | None:
        task, model = self._task, self._task.model
        if not _same(self.train(self.rows), self.train(self.rows)):
            return (
                "it gives other results each time for the same rows and seed, so a run could not "
                "be repeated or resumed. Draw with keras.random, not with tf.random or NumPy, and "
                "keep state in weights from add_weight."
            )
        if type(task) is Task and self.mixes_rows(self._infer(self.rows), training=False):
            return (
                "outside training, its output for a row depends on the other rows of the batch. "
                "Pass `training` on to its layers, in place of training=True."
            )
        for variable in model.trainable_weights:
            if variable.overwrite_with_gradient:
                return f"{variable.path} is overwritten by its gradient, as in float8. Use float32."
        return self._masks_unknown() or self._goes_stale()

    def mixes_rows(self, outputs: Any, *, training: bool) -> bool:
        """Replaces each half of the rows in turn, and looks at the outputs of the other half."""
        halves = np.arange(_ROWS) < _ROWS // 2, np.arange(_ROWS) >= _ROWS // 2
        for kept in halves:
            rows = _merged(kept, self.rows, self._others)
            after = self.train(rows)[0] if training else self._infer(rows)
            if not _same(*(_of_rows(each, kept) for each in (outputs, after))):
                return True
        return False

    def summed_penalties(self) -> tuple[frozenset[int], bool]:
        """Returns those that double with the batch, and whether all the others stay the same."""

        def penalties(copies: int, seed: Any = _SEED) -> np.ndarray:
            rows = {name: ops.concatenate([x] * copies) for name, x in self.rows.items()}
            return np.array(self.train(rows, seed)[2])

        once, twice = penalties(_COPIES), penalties(2 * _COPIES)
        doubles = np.abs(twice) > 1.5 * np.abs(once)
        is_random = once != penalties(_COPIES, _OTHER_SEED)
        fits = is_random | np.isclose(twice, np.where(doubles, 2, 1) * once, rtol=0.01)
        return frozenset(np.flatnonzero(doubles).tolist()), bool(fits.all())

    def penalties_add_up(self) -> bool:
        """Swaps halves between two batches, which changes no sum of terms of single rows."""
        half, both = np.arange(_ROWS) < _ROWS // 2, (self.rows, self._others)
        swapped = _merged(half, *both), _merged(~half, *both)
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
            weights[name] = ops.take(weights[name], np.concatenate(ids), axis=0)
            starts = np.cumsum([0, *map(len, ids)])
            for feature, start, stop in zip(features, starts, starts[1:], strict=False):
                places = np.arange(start, stop, dtype=np.int32)
                rows[places_key(name, feature)] = ops.reshape(places, self.rows[feature].shape)
        try:
            by_rows = self._task.apply(weights, rows, _SEED, training=True)
        except Exception:  # The model relies on the table's shape, in a way of its own.
            return False
        return _same(self.train(self.rows), by_rows)

    def _masks_unknown(self) -> str | None:
        """Finds an embedding that masks the id 0, but gets padding under our id for it."""
        layers = freezing.layers_of(self._task.model)
        masking = [x for x in layers if isinstance(x, keras.layers.Embedding) and x.mask_zero]
        empty = {n: ops.full_like(x, MISSING_ID) for n, x in self.rows.items() if n in self._sizes}
        for layer in masking:
            received: list[Any] = []
            layer.compute_mask = lambda ids, mask=None, received=received: received.append(ids)
            try:
                self._infer(self.rows | empty)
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
        before = task.outputs(weights, self.rows)
        task.load(weights)
        after = task.outputs(weights, self.rows)
        task.load(self._initial)
        if _same(before, after):
            return None
        return (
            "a layer derives state from weights that train, but only when they are loaded, so an "
            "export would differ from the model that was scored. Derive it in the layer's `call`."
        )

    def _infer(self, rows: _Features) -> Any:
        return self._task.outputs(self._weights, rows)

    def _moved(self, weights: Weights, names: Sequence[str]) -> Weights:
        noise = {n: self._rng.standard_normal(weights[n].shape, np.float32) for n in names}
        return weights | {
            n: weights[n] + ops.cast(x / 20, weights[n].dtype) for n, x in noise.items()
        }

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
        batch = keras.tree.map_structure(ops.convert_to_tensor, batch)
        return self._task.with_samples(batch, ops.convert_to_tensor(_SEED)).features


def _merged(is_first: np.ndarray, first: _Features, second: _Features) -> _Features:
    """Takes each row from one of two batches."""
    picks = np.arange(_ROWS) + np.where(is_first, 0, _ROWS)
    return {n: ops.take(ops.concatenate([x, second[n]]), picks, axis=0) for n, x in first.items()}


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
