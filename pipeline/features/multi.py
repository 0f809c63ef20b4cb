"""Defines `multi` features: a list of categories, in its order and with its repeats."""

import dataclasses

import pyarrow as pa

from pipeline.features.base import Separator
from pipeline.features.sequence import Sequence
from pipeline.sources.base import Column


class Multi(Sequence):
    """Maps a list of categories to a list of ids.

    Attributes:
        separator: What parts the items in a cell. Detected if absent.
    """

    kind = "texts"

    separator: Separator | None = None

    def column(self, name: str) -> Column:
        return dataclasses.replace(super().column(name), separator=self.separator)

    def items(self, stored: pa.Array) -> pa.ListArray:
        return stored
