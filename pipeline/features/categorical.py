"""`categorical` features: a value gets its id from a vocabulary, or from a hash."""

from collections.abc import Iterable
from typing import Annotated, Any, ClassVar, Self

import pyarrow as pa
import pydantic

from pipeline import schema
from pipeline.features import vocabulary
from pipeline.features.base import Feature
from pipeline.sources.base import Kind

#: Ids are int32s.
MAX_HASH_BUCKETS = 2**30


class Categorical(Feature):
    """The vocabulary holds the `max_size` commonest values that occur `min_count` times or more.

    With `hash_buckets` there is none, so nothing is counted, however many values there are.
    """

    kind: ClassVar[Kind] = "text"

    max_size: schema.Count = 10_000
    min_count: schema.Count = 1
    hash_buckets: Annotated[schema.Count, pydantic.Field(le=MAX_HASH_BUCKETS)] | None = None

    @pydantic.model_validator(mode="after")
    def _hash_or_count(self) -> Self:
        for key in ("max_size", "min_count"):
            if self.hash_buckets and getattr(self, key) != type(self).model_fields[key].default:
                raise schema.key_error(key, "with hash_buckets there is no vocabulary. Remove one.")
        return self

    def summarize(self, stored: pa.Array) -> pa.Table:
        return vocabulary.count(stored[:0] if self.hash_buckets else stored)

    def describe(self, summaries: Iterable[pa.Table], source_type: pa.DataType) -> dict[str, Any]:
        values = vocabulary.commonest(summaries, self.max_size, self.min_count)
        return {"hash_buckets": self.hash_buckets} if self.hash_buckets else {"vocabulary": values}
