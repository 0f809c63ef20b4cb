"""Defines a feature type's interface: its stored form, and its statistics over the train split."""

from collections import Counter
from collections.abc import Iterable
from typing import Annotated, Any, ClassVar

import numpy as np
import pyarrow as pa
import pydantic

from pipeline import schema
from pipeline.sources.base import Column, Kind

#: What parts the items of a list that is written as text.
Separator = Annotated[str, pydantic.Field(min_length=1)]


class Feature(schema.Section):
    """Configures one entry of `data.features`. A subclass adds its type's own keys.

    Attributes:
        type: What the column holds.
    """

    short_key = "type"
    #: What to ask the source for.
    kind: ClassVar[Kind]

    type: str

    def column(self, name: str) -> Column:
        """Returns what the feature called `name` asks of the source."""
        return Column(name, self.kind, f"data.features.{name}")

    def store(self, column: pa.Array) -> pa.Array:
        """Returns the source's column as records hold it: floats, int64, text, bytes or a list."""
        return column

    def for_shard(self, stored: pa.Array) -> pa.Array:
        """Returns one shard's whole column, without the precision that it can spare."""
        return stored

    def expand(
        self, name: str, examples: pa.StructArray, counts: Counter[str]
    ) -> tuple[pa.StructArray, np.ndarray] | None:
        """Returns the records and each one's row, for a type that makes several of a row.

        It runs after rows have their splits and clients, and may add to the manifest's `counts`.
        """
        return None

    def summarize(self, stored: pa.Array) -> pa.Table:
        """Returns what `describe` needs to know of one train shard."""
        return pa.table({})

    def describe(self, summaries: Iterable[pa.Table], source_type: pa.DataType) -> dict[str, Any]:
        """Returns this type's fields of a `FeatureInfo`, from the summaries in shard order.

        It may go through them more than once.
        """
        raise NotImplementedError

    def left_to_train(self) -> list[str]:
        """Returns the absent keys that a model needs, and that are taken from train."""
        raise NotImplementedError
