"""Fits LightGBM's gradient-boosted trees on the pooled train split, as a baseline for tables."""

import logging
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from federated.evaluation import tree_inputs
from federated.evaluation.tree_inputs import TreeInputs
from models.heads import BinaryHead, ClassHead, Head, NumberHead
from models.task import Task
from pipeline.encoders.ops import NUMPY
from pipeline.preprocess import Batch, map_batches
from pipeline.reader import Reader

log = logging.getLogger("fedbeam")

#: The trees see at most this many rows of a split, and fewer where these would hold more numbers.
MOST_ROWS, MOST_CELLS = 1_000_000, 32_000_000
#: Each round adds a tree, or one for each of three or more classes.
MOST_ROUNDS, MOST_TREES, MOST_CLASSES = 1000, 10_000, 100
_PATIENCE = 20
#: Where there is no validation split, one in this many rows of train stands in for it.
_HELD_OUT_EVERY = 5
#: Below this many cells, threads spend longer on waiting for one another than they save.
_CELLS_FOR_THREADS = 4_000_000

#: All else is the library's default.
_PARAMETERS = {
    # Without it, the leaves of a rare class take steps so long that the loss diverges.
    "lambda_l2": 1.0,
    "seed": 0,
    # Together, these make the trees the same for any number of threads.
    "deterministic": True,
    "force_col_wise": True,
    "verbosity": -1,
}


class _Rows(NamedTuple):
    """Holds examples under the names that `lightgbm.Dataset` gives its arguments."""

    data: np.ndarray
    label: np.ndarray
    weight: np.ndarray

    def where(self, mask: np.ndarray) -> "_Rows":
        return _Rows(*(array[mask] for array in self))


def fit_trees(task: Task, reader: Reader) -> Callable[[Mapping[str, Any]], np.ndarray] | None:
    """Returns a function from a NumPy batch's features to outputs like those of the task's model.

    It returns None where the data is no table, the task predicts no plain class or number, or
    there are more than `MOST_CLASSES` classes or too few rows. It never reads the test split.
    """
    head, encoders = task.head, reader.preprocessor.features
    objective = _objective(head)
    is_plain = type(task).sums_by is Task.sums_by
    if not (objective and is_plain and tree_inputs.is_table(reader.manifest)):
        return None
    # For each output, the library keeps a score, a gradient and a second derivative.
    most = min(MOST_ROWS, MOST_CELLS // (tree_inputs.most_columns(encoders) + 3 * head.width))

    def by_name(features: Mapping[str, Any]) -> dict[str, Any]:
        return task.layout.by_name({k: np.asarray(x) for k, x in features.items()}, NUMPY)

    def rows_of(batch: Batch) -> _Rows:
        weight = batch.features[task.example_weight] if task.example_weight else batch.weight
        rows = _Rows(inputs(by_name(batch.features)), batch.label, weight)
        is_known = batch.label >= 0 if type(head) is ClassHead else True
        return rows.where(is_known & (weight > 0))

    if (first := _read(reader, "train", most)) is None:
        return None
    inputs = TreeInputs(encoders, by_name(first.features))
    train, later = rows_of(first), _read(reader, "validation", most // 4)
    del first
    if len(train.label) < _HELD_OUT_EVERY:
        return None
    booster = _boost(objective, inputs.categorical, train, rows_of(later) if later else None)
    if booster is None:
        return None

    def outputs(features: Mapping[str, Any]) -> np.ndarray:
        matrix = inputs(by_name(features))
        scores = booster.predict(matrix, raw_score=True, num_threads=1).reshape(len(matrix), -1)
        # Of two classes, the trees give the second one's logit against the first.
        return np.pad(scores, [(0, 0), (head.width - scores.shape[1], 0)]).astype(np.float32)

    return outputs


def _objective(head: Head) -> dict[str, Any] | None:
    """Returns the head's loss in the library's words. A subclass's outputs are its own."""
    if type(head) is NumberHead:
        return {"objective": "regression"}
    if type(head) is BinaryHead or (type(head) is ClassHead and head.width == 2):
        return {"objective": "binary"}
    if type(head) is ClassHead and 2 < head.width <= MOST_CLASSES:
        return {"objective": "multiclass", "num_class": head.width}
    return None


def _read(reader: Reader, split: str, most: int) -> Batch | None:
    """Returns a split's first rows, which are a random sample, as its shards are shuffled."""
    if not (most and reader.manifest.splits[split].examples):
        return None
    batches = reader.numpy_batches(split, batch_size=4096, num_examples=most)
    return map_batches(lambda *arrays: np.concatenate(arrays), *batches)


def _boost(
    objective: Mapping[str, Any], categorical: list[int], train: _Rows, validation: _Rows | None
) -> Any:
    """Returns the booster, cut at the round with the least loss on validation."""
    try:
        import lightgbm
    except OSError as error:
        log.warning(
            "report: the trees are left out, as LightGBM needs OpenMP (the package libgomp1 on "
            "Debian, libomp on macOS): %s",
            error,
        )
        return None
    threads = 1 if train.data.size < _CELLS_FOR_THREADS else 0  # 0 is one for each core.
    parameters = {**_PARAMETERS, **objective, "num_threads": threads}

    def dataset(rows: _Rows, reference: Any = None) -> Any:
        return lightgbm.Dataset(
            **rows._asdict(), categorical_feature=categorical, reference=reference
        )

    def stopped_early(fitted: _Rows, held_out: _Rows) -> Any:
        rounds = min(MOST_ROUNDS, MOST_TREES // objective.get("num_class", 1))
        stop, binned = lightgbm.early_stopping(_PATIENCE, verbose=False), dataset(fitted)
        watched = [dataset(held_out, binned)]
        return lightgbm.train(parameters, binned, rounds, valid_sets=watched, callbacks=[stop])

    if validation is not None and len(validation.label):
        return stopped_early(train, validation)
    is_held_out = np.arange(len(train.label)) % _HELD_OUT_EVERY == 0
    rounds = stopped_early(train.where(~is_held_out), train.where(is_held_out)).best_iteration
    return lightgbm.train(parameters, dataset(train), max(rounds, 1))
