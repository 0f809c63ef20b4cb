"""Defines an entry of `data.join`."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

import pydantic

from pipeline import schema
from pipeline.sections.choices import AnySource

_Names = Annotated[schema.OneOrMore[schema.Text], pydantic.Field(min_length=1)]


class Join(schema.Section):
    """Configures a side table, whose columns are added to each row with the same key.

    Attributes:
        source: The side table's files, in any format.
        column: The row's key: one column or several, of the source or of an earlier side table.
        key: What the side table calls them, if otherwise.
        prefix: Goes before the names of the side table's columns.
        unmatched: What becomes of a row whose key the side table lacks.
        duplicates: Which side row counts, where several have one key.
        exact: Whether `A` and `01` are other keys than the side table's `a` and `1`. If absent,
            the job stops where it meets one.
    """

    source: AnySource
    column: _Names
    key: _Names | None = None
    prefix: schema.Text = ""
    unmatched: Literal["keep", "drop", "refuse"] = "keep"
    duplicates: Literal["refuse", "first", "last"] = "refuse"
    exact: bool | None = None

    @pydantic.model_validator(mode="wrap")
    @classmethod
    def _redirect_on(cls, value: Any, validate: pydantic.ModelWrapValidatorHandler[Self]) -> Self:
        # SQL and pandas say `on`, which YAML may read as true.
        if isinstance(value, Mapping) and any(str(key) in ("on", "True") for key in value):
            raise schema.key_error("on", "unknown key. Did you mean 'column'?")
        return validate(value)

    @pydantic.model_validator(mode="after")
    def _check(self) -> Self:
        if self.source.has_splits:
            raise schema.key_error("source", "a side table serves all splits. List its files.")
        if len(self.side_key) != len(self.column):
            raise schema.key_error("key", "give as many names as in `column`.")
        return self

    @property
    def side_key(self) -> list[str]:
        return self.key or self.column
