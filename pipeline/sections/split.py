"""Defines `data.split`, which says what is held out for validation and test."""

from collections.abc import Mapping
from typing import Any, Literal, Self

import pydantic

from pipeline import schema
from pipeline.sources.kinds.times import TimeFormat


class SplitShares(schema.Section):
    """Says how much to hold out of the rows that would otherwise all be train.

    Attributes:
        validation: The share for validation.
        test: The share for test.
        by: What is held out: any rows, whole clients, the latest rows, or each client's latest.
            If absent, whole clients where the label belongs to the client, and else any rows.
        column: For a split by time: when each row happened.
        format: How that time is written, if the data leaves it open.
        within: For a split by example: draws rows as if this column were the client. Datasets
            that differ in their clients then hold out the same rows.
        copies: Whether equal rows stay `together` on one side, or are drawn `apart`, which also
            lets files overlap. If absent, those that look like copies stay together.
    """

    validation: schema.ShareBelowOne = 0.1
    test: schema.ShareBelowOne = 0.1
    by: Literal["example", "client", "time", "leave_last_out"] | None = None
    column: schema.Text | None = None
    format: TimeFormat | None = None
    within: schema.Text | None = None
    copies: Literal["together", "apart"] | None = None

    @pydantic.model_validator(mode="after")
    def _check(self) -> Self:
        if self.by != "leave_last_out" and self.validation + self.test >= 1:
            raise ValueError("validation and test leave nothing for train. Lower them")
        timed = {"time": "a split by time", "leave_last_out": "leave_last_out"}.get(self.by or "")
        if timed and self.column is None:
            raise schema.key_error("column", f"{timed} needs the column of times.")
        for key in ("column", "format"):
            if not timed and getattr(self, key) is not None:
                raise schema.key_error(key, "this key needs by: time, or leave_last_out.")
        if self.within is not None and self.by != "example":
            raise schema.key_error("within", "this key needs by: example.")
        return self

    @property
    def holds_out(self) -> bool:
        return bool(self.validation or self.test)

    def hides_held_out(self, time: str | None) -> bool:
        """Returns whether no train row follows a held-out row of its client, by `time`."""
        in_order = self.column is not None and time in (None, self.column)
        return in_order or self.by == "client" or not self.holds_out


class LastRows(SplitShares):
    """Says how many of each client's rows `leave_last_out` holds out.

    Attributes:
        validation: How many of each client's rows are for validation.
        test: How many, the very latest, are for test.
    """

    validation: schema.Whole = 1
    test: schema.Whole = 1

    @pydantic.field_validator("validation", "test", mode="before")
    @classmethod
    def _refuse_share(cls, count: Any) -> Any:
        if isinstance(count, float) and not count.is_integer():
            raise ValueError("leave_last_out takes a number of rows a client, such as 1")
        return count


def split_of(keys: Any) -> SplitShares:
    counts = isinstance(keys, Mapping) and keys.get("by") == "leave_last_out"
    return (LastRows if counts else SplitShares).model_validate(keys)
