"""Defines `data.history`, which lists a client's earlier values as a feature."""

from collections.abc import Mapping
from typing import Annotated

import pydantic

from pipeline import schema
from pipeline.features.base import Feature
from pipeline.features.categorical import Categorical
from pipeline.features.multi import Multi
from pipeline.prepared.manifest import CLIENT_ID
from pipeline.sections.labels import Label
from pipeline.sections.split import SplitShares
from pipeline.sources.base import Column
from pipeline.sources.kinds.times import TimeFormat
from pipeline.sources.names import loose

MAX_LENGTH = 1000


class History(schema.Section):
    """Lists what `column` held in the client's last `length` earlier rows, oldest first.

    Attributes:
        column: The column whose earlier values are listed.
        length: How many of the latest to keep.
        time: The column that orders a client's rows. A split by time lends its own.
        format: How that time is written, if the data leaves it open.
        max_size: Of its vocabulary, unless it shares that of a feature.
    """

    short_key = "column"

    column: schema.Text
    length: Annotated[schema.Count, pydantic.Field(le=MAX_LENGTH)] = 10
    time: schema.Text | None = None
    format: TimeFormat | None = None
    max_size: schema.Count | None = None

    def source_column(self, name: str) -> Column:
        return Column(self.column, "text", f"data.history.{name}.column")

    def holds(self, label: Label | None) -> bool:
        """Returns whether the history lists labels, under any spelling of their column."""
        return label is not None and loose(self.column) == loose(label.column)

    def shares_ids(self, features: Mapping[str, Feature]) -> bool:
        """Returns whether the history's column is a feature, whose ids it then takes."""
        return type(features.get(self.column)) is Categorical

    def feature(self, features: Mapping[str, Feature]) -> Multi:
        """Returns the feature that summarizes this history."""
        keys = {"max_size": self.max_size} if self.max_size else {}
        if self.shares_ids(features):
            keys = {"hash_buckets": 1}  # Its own values need no counting, and hashing does none.
        return Multi(type="multi", max_length=self.length, **keys)


def check_histories(
    histories: Mapping[str, History],
    features: Mapping[str, Feature],
    label: Label | None,
    split: SplitShares,
) -> None:
    """Checks the histories against the rest of `data`."""
    times = list(dict.fromkeys(h.time for h in histories.values() if h.time is not None))
    for name, history in histories.items():
        key = f"history.{name}"
        if name in features or name == CLIENT_ID or (label and name == label.column):
            raise schema.key_error(
                key, f"records already hold a '{name}'. Name the history, as in earlier_{name}."
            )
        if not times and split.column is None:
            raise schema.key_error(f"{key}.time", "name the column that orders a client's rows.")
        if history.time is not None and history.time != times[0]:
            raise schema.key_error(f"{key}.time", f"all histories go by one time: '{times[0]}'.")
        if history.format is not None and history.time is None:
            raise schema.key_error(f"{key}.format", "this key needs `time` beside it.")
        if history.max_size and history.shares_ids(features):
            raise schema.key_error(
                f"{key}.max_size",
                f"it shares the ids of the feature. Set features.{history.column}.max_size.",
            )
        if split.by == "leave_last_out" and history.time not in (None, split.column):
            raise schema.key_error(
                f"{key}.time", f"leave_last_out orders a client's rows by '{split.column}'."
            )
        if history.holds(label) and not split.hides_held_out(times[0] if times else None):
            raise schema.key_error(
                key,
                "a history of the label would show held-out labels to later train rows. Set "
                f"data.split to {{by: time, column: {times[0]}}} or {{by: client}}.",
            )
