"""`data.split`."""

from typing import Literal, Self

import pydantic

from pipeline import schema
from pipeline.sources.kinds.times import TimeFormat


class SplitShares(schema.Section):
    """How much to carve out of the rows that would otherwise all be train.

    Attributes:
        column: For a split by time: when each row happened.
        format: How that time is written, if the data leaves it open.
    """

    validation: schema.ShareBelowOne = 0.1
    test: schema.ShareBelowOne = 0.1
    by: Literal["example", "client", "time"] = "example"
    column: schema.Text | None = None
    format: TimeFormat | None = None

    @pydantic.model_validator(mode="after")
    def _check(self) -> Self:
        if self.validation + self.test >= 1:
            raise ValueError("validation and test leave nothing for train. Lower them")
        if self.by == "time" and self.column is None:
            raise schema.key_error("column", "a split by time needs the column of times.")
        for key in ("column", "format"):
            if self.by != "time" and getattr(self, key) is not None:
                raise schema.key_error(key, "this key needs by: time.")
        return self
