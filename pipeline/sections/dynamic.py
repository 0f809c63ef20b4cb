"""Defines the key `dynamic` of a feature."""

from typing import Annotated, Any, Literal

import pydantic

from pipeline import schema

#: Rows are numbered by int32s.
MAX_CAPACITY = 2**30


class Dynamic(schema.Section):
    """Configures a table that gives rows to ids as training meets them.

    A bare number is its `capacity`.

    Attributes:
        capacity: The most ids that it holds.
        admit_after: How often training must have met an id, counting this step, to give it a row.
        evict: Which row makes way: the one unused for longest, or the least often used.
    """

    short_key = "capacity"

    capacity: Annotated[schema.Count, pydantic.Field(le=MAX_CAPACITY)]
    admit_after: schema.Count = 1
    evict: Literal["age", "frequency"] = "age"

    @pydantic.model_validator(mode="before")
    @classmethod
    def _expand_number(cls, value: Any) -> Any:
        return {"capacity": value} if isinstance(value, int | float) else value
