"""Defines the base of `multi` and `text`, whose several values become a fixed number of ids."""

import json
from collections import Counter
from collections.abc import Iterable
from typing import Annotated, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pydantic

from pipeline import schema
from pipeline.features import public
from pipeline.features.categorical import SMALL_SHARE, Categorical
from pipeline.prepared.manifest import Coverage, FeatureInfo

MAX_LENGTH = 16_384
#: Padding every example to this length costs any model little.
CHEAP_LENGTH = 256


class Sequence(Categorical):
    """Maps several items to ids. Records keep them all; a model sees the first `max_length`.

    Attributes:
        max_length: How many items a model sees. If absent, the most in a row, outliers aside.
    """

    max_length: Annotated[schema.Count, pydantic.Field(le=MAX_LENGTH)] | None = None

    def items(self, stored: pa.Array) -> pa.ListArray:
        raise NotImplementedError

    def summarize(self, stored: pa.Array) -> pa.Table:
        lists = self.items(stored)
        lengths = json.dumps(list(histogram(pc.list_value_length(lists).drop_null()).items()))
        return super().summarize(lists.flatten()).replace_schema_metadata({"lengths": lengths})

    def lengths(self, summaries: Iterable[pa.Table], known: list[str] | None) -> Counter[int]:
        """Counts the examples by their number of ids, under the vocabulary `known`."""
        counts = Counter[int]()
        for summary in summaries:
            counts.update(dict(json.loads(summary.schema.metadata[b"lengths"])))
        return counts

    def length(self, summaries: Iterable[pa.Table], known: list[str] | None) -> int:
        """Returns `max_length`, from all splits' summaries, so that held-out rows fit too."""
        return self.max_length or _fitting(self.lengths(summaries, known))

    def coverage(self, summaries: Iterable[pa.Table], info: FeatureInfo) -> Coverage:
        lengths, most = self.lengths(summaries, info.vocabulary), info.max_length or 0
        longer = {length: rows for length, rows in lengths.items() if length > most}
        return Coverage(
            rows=lengths.total(),
            values=sum(length * rows for length, rows in lengths.items()),
            unknown=self.unknown(summaries, info.vocabulary),
            cut_rows=sum(longer.values()),
            cut_values=sum((length - most) * rows for length, rows in longer.items()),
        )

    def left_to_train(self) -> list[str]:
        return [*super().left_to_train(), *public.absent(self, "max_length")]


def histogram(lengths: Any) -> Counter[int]:
    """Counts the examples by length.

    Empty ones are left out, lest a feature that is seldom there seem to be all outliers.
    """
    distinct, rows = np.unique(np.asarray(lengths, np.int64), return_counts=True)
    return Counter({n: k for n, k in zip(distinct.tolist(), rows.tolist(), strict=True) if n})


def _fitting(lengths: Counter[int]) -> int:
    """Returns the longest length but for outliers, as every example is padded to it."""
    if not lengths:
        return 1
    rising = sorted(lengths)
    longer = lengths.total() - np.cumsum([lengths[length] for length in rising])
    usual = rising[np.argmax(longer <= SMALL_SHARE * lengths.total())]
    return min(max(n for n in rising if n <= max(2 * usual, CHEAP_LENGTH)), MAX_LENGTH)
