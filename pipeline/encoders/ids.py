"""Encodes categories, and lists of them."""

from typing import Any

import numpy as np

from pipeline.encoders.base import (
    FIRST_KNOWN_ID,
    MISSING_ID,
    NO_KEY,
    UNKNOWN_ID,
    ArraySpec,
    IdEncoder,
    ListEncoder,
)
from pipeline.encoders.ops import NUMPY, Lookup, Ops
from pipeline.encoders.parsing import BYTES, Stored
from pipeline.prepared.manifest import FeatureInfo


class CategoryEncoder(IdEncoder):
    """Gives 0 for an unknown value, 1 for a missing one, then the vocabulary's or hash's ids."""

    spec = ArraySpec((), np.int32)

    def __init__(self, info: FeatureInfo) -> None:
        self._buckets, self._style = info.hash_buckets or 0, info.style
        self._vocabulary = vocabulary = info.vocabulary or []
        self.size = FIRST_KNOWN_ID + (self._buckets or len(vocabulary))
        if not self._buckets:
            ids = {value: id for id, value in enumerate(["", *vocabulary], MISSING_ID)}
            self.table = Lookup(ids, UNKNOWN_ID)

    def __call__(self, values: Any, ops: Ops = NUMPY) -> Any:
        return ops.by_value(lambda texts: self._ids(ops.in_style(texts, self._style), ops), values)

    def describe(self) -> dict[str, Any]:
        ids = {"hash_buckets": self._buckets} if self._buckets else {"vocabulary": self._vocabulary}
        return {**ids, **_describe_style(self._style)}

    def _ids(self, texts: Any, ops: Ops) -> Any:
        if self.table is not None:
            return ops.look_up(texts, self.table)
        buckets = ops.cast(ops.hash_buckets(texts, self._buckets), np.int32)
        return ops.where(ops.is_empty(texts), MISSING_ID, FIRST_KNOWN_ID + buckets)


class KeyEncoder(IdEncoder):
    """Gives the keys of a dynamic table."""

    spec = ArraySpec((), np.int64)

    def __init__(self, capacity: int, style: str | None) -> None:
        self.size, self._style = FIRST_KNOWN_ID + capacity, style

    def __call__(self, values: Any, ops: Ops = NUMPY) -> Any:
        return ops.by_value(lambda texts: keys_of(ops.in_style(texts, self._style), ops), values)

    def describe(self) -> dict[str, Any]:
        return {"dynamic": self.size - FIRST_KNOWN_ID, **_describe_style(self._style)}


def _describe_style(style: str | None) -> dict[str, str]:
    return {} if style is None else {"style": style}


def keys_of(texts: Any, ops: Ops = NUMPY) -> Any:
    """Returns each text's key: a plain whole number is its own, and any other's a hash below 0."""
    is_number, numbers = ops.to_integer(texts, "0|[1-9][0-9]{0,17}")  # 007 is not 7.
    hashes = -1 - ops.hash_buckets(texts, 2**63 - 1)
    return ops.where(is_number, numbers, ops.where(ops.is_empty(texts), np.int64(NO_KEY), hashes))


def category_encoder(info: FeatureInfo) -> IdEncoder:
    return KeyEncoder(info.capacity, info.style) if info.capacity else CategoryEncoder(info)


class MultiEncoder(ListEncoder):
    """Gives each item of a list the id of a category."""

    # Not dense, as one long list would then make every row of its batch as long.
    stored = Stored(BYTES, None)

    def __init__(self, info: FeatureInfo) -> None:
        self._item = category_encoder(info)
        self.padding = NO_KEY if info.dynamic else MISSING_ID
        self.size, self.table = self._item.size, self._item.table
        self.spec = ArraySpec([info.max_length], self._item.spec.dtype)

    def ids(self, values: Any, ops: Ops = NUMPY) -> Any:
        return values.with_values(self._item(values.values, ops))

    def describe(self) -> dict[str, Any]:
        return self._item.describe()
