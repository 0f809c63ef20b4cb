"""Lays a batch's features out as the matrix that decision trees split."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from pipeline.encoders.base import MISSING_ID, Encoder, IdEncoder, ListEncoder
from pipeline.encoders.numbers import BucketEncoder
from pipeline.prepared.manifest import Manifest

_TABLE_TYPES = {"numeric", "integer", "categorical", "multi", "vector", "date"}
#: A list becomes a column for each of its commonest items.
_LIST_ITEMS = 64


def is_table(manifest: Manifest) -> bool:
    """Says whether there are features, and none of them is a text or an image."""
    types = {info.type for info in manifest.features.values()}
    return bool(types) and types <= _TABLE_TYPES


def most_columns(encoders: Mapping[str, Encoder]) -> int:
    """Returns a bound on the numbers in a row, both in a batch and in the matrix."""
    return sum(
        max(each.spec.size, _LIST_ITEMS) if isinstance(each, ListEncoder) else each.spec.size
        for each in encoders.values()
    )


class TreeInputs:
    """Keeps numbers and buckets in their order, and numbers the categories that `train` has.

    Attributes:
        categorical: The columns whose values have no order.
    """

    def __init__(self, encoders: Mapping[str, Encoder], train: Mapping[str, np.ndarray]) -> None:
        self._encoders = encoders
        self._known: dict[str, np.ndarray] = {}
        self.categorical: list[int] = []
        width = 0
        for name, encoder in encoders.items():
            if isinstance(encoder, ListEncoder):
                items = train[name][train[name] != encoder.padding]
                ids, counts = np.unique(items, return_counts=True)
                self._known[name] = ids[np.argsort(-counts, kind="stable")[:_LIST_ITEMS]]
            elif isinstance(encoder, IdEncoder) and not isinstance(encoder, BucketEncoder):
                self._known[name] = np.unique(train[name])
                self.categorical.append(width)
            width += self._columns(name, train[name][:1]).shape[1]

    def __call__(self, features: Mapping[str, Any]) -> np.ndarray:
        parts = [self._columns(name, np.asarray(features[name])) for name in self._encoders]
        return np.concatenate(parts, axis=1, dtype=np.float32)

    def _columns(self, name: str, values: np.ndarray) -> np.ndarray:
        encoder = self._encoders[name]
        if isinstance(encoder, BucketEncoder):
            return np.where(values == MISSING_ID, np.nan, values)[:, None]
        if (known := self._known.get(name)) is None:
            return values
        if isinstance(encoder, ListEncoder):
            held = [(values == item).any(axis=1) for item in known]
            return np.stack([*held, (values != encoder.padding).sum(axis=1)], axis=1)
        places = np.searchsorted(known, values).clip(max=len(known) - 1)
        return np.where(known[places] == values, places, np.nan)[:, None]
