"""Stores and checks the weights of `data.example_weight`."""

from collections.abc import Iterator

import pyarrow as pa
import pyarrow.compute as pc

from pipeline.errors import InputError
from pipeline.prepared.manifest import FeatureInfo

_KEY = "data.example_weight"
#: Records hold float32, which loses its digits below 1e-38.
_LEAST_MEAN = 1e-30


def store(weights: pa.Array, column: str, path: str) -> pa.Array:
    """Returns `weights` as float32, and refuses a negative one. `path` names their file."""
    if (least := pc.min(weights).as_py() or 0) < 0:
        raise InputError(
            f"{_KEY}: '{column}' holds {least:g} in {path}, and a weight cannot be negative. Mend "
            "it, or drop such rows with data.filters."
        )
    return weights.cast(pa.float32())


def mean(column: str, train: FeatureInfo) -> float:
    """Returns what every weight is divided by, as only their ratios have a meaning."""
    statistics = train.scaling
    if not statistics.count:
        return 1.0
    if statistics.mean < _LEAST_MEAN:
        raise InputError(
            f"{_KEY}: '{column}' is 0, or too small to store, in all of train. Name another "
            "column, or multiply it with data.transform."
        )
    return statistics.mean


def review(column: str, train: FeatureInfo) -> Iterator[str]:
    """Yields the warnings that the train split's weights call for."""
    if train.missing:
        yield f"{_KEY}: {train.missing:,} train examples lack '{column}', and so weigh the mean."
