"""Encodes categories, and lists of them."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from pipeline.encoders.base import (
    FIRST_KNOWN_ID,
    MAX_ONE_HOT,
    MISSING_ID,
    NO_KEY,
    UNKNOWN_ID,
    ArraySpec,
    Encoder,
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
        # A model has a table for each larger one, so a group would only copy its vocabulary.
        self.kind = (self._buckets, self._style) if self.size <= MAX_ONE_HOT else None

    def __call__(self, values: Any, ops: Ops = NUMPY) -> Any:
        return ops.by_value(lambda texts: self._ids(ops.in_style(texts, self._style), ops), values)

    def describe(self) -> dict[str, Any]:
        ids = {"hash_buckets": self._buckets} if self._buckets else {"vocabulary": self._vocabulary}
        return {**ids, **_describe_style(self._style)}

    @classmethod
    def for_group(cls, members: Sequence["CategoryEncoder"]) -> Encoder:
        tables = [each.table for each in members if each.table is not None]
        # Hashing takes each value alone, whatever its column.
        return _VocabularyGroup(tables, members[0]._style) if tables else members[0]

    def _ids(self, texts: Any, ops: Ops) -> Any:
        if self.table is not None:
            return ops.look_up(texts, self.table)
        buckets = ops.cast(ops.hash_buckets(texts, self._buckets), np.int32)
        return ops.where(ops.is_empty(texts), MISSING_ID, FIRST_KNOWN_ID + buckets)


class _VocabularyGroup(Encoder):
    """Numbers the values of all its columns together, and finds each id by column and number."""

    table: Lookup

    def __init__(self, tables: Sequence[Lookup], style: str | None) -> None:
        self._style, self.spec = style, ArraySpec([len(tables)], np.int32)
        values = dict.fromkeys(value for table in tables for value in table.ids)
        numbers = {value: number for number, value in enumerate(values)}
        self.table = Lookup(numbers, len(numbers))
        self._offsets = np.arange(len(tables)) * (len(numbers) + 1)
        pairs = [
            (offset + numbers[value], id)
            for offset, table in zip(self._offsets.tolist(), tables, strict=True)
            for value, id in table.ids.items()
        ]
        # A last key beyond all others leaves no search without an answer.
        self._keys, self._ids = np.array([*sorted(pairs), (np.iinfo(np.int64).max, UNKNOWN_ID)]).T

    def __call__(self, values: Any, ops: Ops = NUMPY) -> Any:
        numbers = ops.by_value(
            lambda texts: ops.look_up(ops.in_style(texts, self._style), self.table), values
        )
        keys = ops.cast(numbers, np.int64) + self._offsets
        places = ops.search(self._keys, keys)
        ids = ops.take(self._ids.astype(np.int32), places)
        return ops.where(ops.take(self._keys, places) == keys, ids, UNKNOWN_ID)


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
