"""Defines a batch of rows on their way to being examples, and the tally of what became of them."""

import dataclasses
from collections import Counter

import numpy as np
import pyarrow as pa

from pipeline.sources.base import Column


@dataclasses.dataclass(frozen=True)
class RowBatch:
    """Holds some rows of one piece, in order. `numbers` are their places among its data rows."""

    columns: dict[Column, pa.Array]
    numbers: np.ndarray

    def __len__(self) -> int:
        return len(self.numbers)

    def __getitem__(self, rows: slice) -> "RowBatch":
        return RowBatch({c: values[rows] for c, values in self.columns.items()}, self.numbers[rows])

    def filter(self, kept: np.ndarray) -> "RowBatch":
        if kept.all():
            return self
        mask = pa.array(kept)
        return RowBatch({c: v.filter(mask) for c, v in self.columns.items()}, self.numbers[kept])


@dataclasses.dataclass(frozen=True)
class Tally:
    """Holds counts by their names in the manifest, and the first case of some, for warnings."""

    counts: Counter[str] = dataclasses.field(default_factory=Counter)
    firsts: dict[str, str] = dataclasses.field(default_factory=dict)

    def add(self, other: "Tally") -> None:
        """Takes in the tally of later rows."""
        self.counts.update(other.counts)
        for name, case in other.firsts.items():
            self.firsts.setdefault(name, case)
