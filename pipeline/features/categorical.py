"""`categorical` features: a value gets its id from a vocabulary, or from a hash."""

from collections.abc import Iterable
from typing import Annotated, Any, ClassVar, Self

import pyarrow as pa
import pydantic

from pipeline import schema
from pipeline.errors import InputError
from pipeline.features import public, vocabulary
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
    vocabulary: public.Listed | None = None

    @pydantic.model_validator(mode="after")
    def _hash_or_count(self) -> Self:
        for key in ("max_size", "min_count", "vocabulary"):
            if getattr(self, key) == type(self).model_fields[key].default:
                continue
            if self.hash_buckets:
                raise schema.key_error(key, "with hash_buckets there is no vocabulary. Remove one.")
            if self.vocabulary and key != "vocabulary":
                raise schema.key_error(key, "a given vocabulary is kept whole. Remove one.")
        return self

    def summarize(self, stored: pa.Array) -> pa.Table:
        return vocabulary.count(stored[:0] if self.hash_buckets else stored)

    def describe(self, summaries: Iterable[pa.Table], source_type: pa.DataType) -> dict[str, Any]:
        given = self.given_values()
        values = vocabulary.commonest(summaries, None if given else self.max_size, self.min_count)
        if self.hash_buckets:
            return {"hash_buckets": self.hash_buckets}
        if given and values and set(given).isdisjoint(values):
            raise InputError(
                f"data.features: the vocabulary that begins with {given[0][:60]!r} holds none of "
                f"train's values, such as {values[0][:60]!r}. Spell them as the data does."
            )
        return {"vocabulary": given or values}

    def given_values(self) -> list[str]:
        return self.vocabulary or []

    def left_to_train(self) -> list[str]:
        return [] if self.hash_buckets else public.absent(self, "vocabulary")
