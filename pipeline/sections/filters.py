"""Defines `data.filters`, the named conditions that a row must meet."""

from collections.abc import Mapping
from typing import Annotated, Literal, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pydantic

from pipeline import schema, spellings
from pipeline.sources.base import Column

#: Cell values, as a config lists them.
Values = Annotated[schema.OneOrMore[schema.Text], pydantic.Field(min_length=1)]


class Filter(schema.Section):
    """Keeps the rows that meet all of its conditions.

    Attributes:
        name: Of the counter of the rows that it drops.
        column: Any column, feature or not.
        min: The least number that passes.
        max: The greatest.
        keep: The only values that pass.
        drop: Values that do not.
        missing: What becomes of a row that lacks the value. Unless this is given, it fails `min`,
            `max` and `keep`, and passes `drop`.
        exact: Whether `A`, `01` and `1.0` are other values than a listed `a` or `1`. If absent,
            the job stops where it meets one.
    """

    name: Annotated[schema.Text, pydantic.Field(min_length=1)]
    column: schema.Text
    min: schema.Number | None = None
    max: schema.Number | None = None
    keep: Values | None = None
    drop: Values | None = None
    missing: Literal["keep", "drop"] | None = None
    exact: bool | None = None

    @pydantic.model_validator(mode="after")
    def _check_conditions(self) -> Self:
        if "/" in self.name:
            raise schema.key_error("name", "expected a name with no slash.")
        if not (self._is_bounded or self.keep or self.drop or self.missing == "drop"):
            raise ValueError("it drops nothing. Give min, max, keep, drop or missing: drop")
        if self.min is not None and self.max is not None and self.min > self.max:
            raise schema.key_error("min", f"{self.min:g} is above max, so no row could pass.")
        return self

    @property
    def _is_bounded(self) -> bool:
        return self.min is not None or self.max is not None

    def columns(self, key: str) -> list[Column]:
        number = [Column(self.column, "number", key)] if self._is_bounded else []
        text = [Column(self.column, "text", key)] if self.keep or self.drop or not number else []
        return number + text

    def passes(self, columns: Mapping[Column, pa.Array]) -> np.ndarray:
        number, text = Column(self.column, "number"), Column(self.column, "text")
        present = columns[number if self._is_bounded else text].is_valid()
        meets = present
        if self.min is not None:
            meets = pc.and_(meets, pc.greater_equal(columns[number], self.min))
        if self.max is not None:
            meets = pc.and_(meets, pc.less_equal(columns[number], self.max))
        if self.keep:
            meets = pc.and_(meets, self._among(columns[text], "keep"))
        if self.drop:
            meets = pc.and_not(meets, self._among(columns[text], "drop"))
        missing = self.missing or ("drop" if self._is_bounded or self.keep else "keep")
        return np.asarray(pc.if_else(present, meets, missing == "keep"))

    def _among(self, cells: pa.Array, key: str) -> pa.Array:
        values = pa.array(spellings.meant_by(getattr(self, key)))
        known = spellings.meant_by([*(self.keep or ()), *(self.drop or ())])
        where = f"data.filters: `{key}` of '{self.name}'"
        named = spellings.NamedValues(values, where, self.exact, "that filter's `exact`", known)
        return named.find(cells).is_valid()
