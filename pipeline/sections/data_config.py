"""Defines the `data` section. Checking it touches no data file, and imports no Beam."""

from collections.abc import Mapping
from typing import Annotated, Any, Self

import pydantic

from pipeline import schema
from pipeline.config import Config
from pipeline.errors import suggest
from pipeline.features.categorical import check_shared_vocabularies
from pipeline.partitions import PARTITIONS
from pipeline.partitions.base import Partition
from pipeline.prepared import counters
from pipeline.prepared.manifest import CLIENT_ID
from pipeline.sections.choices import AnyFeature, AnySource, choose
from pipeline.sections.client import ClientByColumn, ClientByFile, ExcludeClients, OwnClients
from pipeline.sections.filters import Filter
from pipeline.sections.history import History, check_histories
from pipeline.sections.join import Join
from pipeline.sections.labels import Label
from pipeline.sections.split import SplitShares, split_of
from pipeline.sections.transform import Transform
from pipeline.sources.base import Column

MAX_FEATURES = 10_000


def _client(value: Any, info: pydantic.ValidationInfo) -> Any:
    if value is None or isinstance(value, OwnClients | Partition):
        return value
    ways = ("column", "file", "partition")
    shared = ("count", *OwnClients.model_fields)
    keys = list(value) if isinstance(value, Mapping) else []
    match [way for way in ways if way in keys]:
        case ["column"]:
            return ClientByColumn.model_validate(value)
        case ["file"]:
            return ClientByFile.model_validate(value)
        case ["partition"]:
            return choose(PARTITIONS, "partition", value, info)
        case [] if unknown := [str(key) for key in keys if key not in shared]:
            raise schema.key_error(unknown[0], f"unknown key. {suggest(unknown[0], ways)}")
    raise ValueError("give one of {column: NAME}, {file: true} and {partition: iid, count: N}")


_AnyClient = Annotated[
    pydantic.SerializeAsAny[ClientByColumn | ClientByFile | Partition | None],
    pydantic.BeforeValidator(_client),
]


class DataConfig(schema.Section):
    """Holds all that decides what a prepared dataset holds, apart from the files' content.

    Attributes:
        source: The files, and their format.
        join: Side tables by name, whose columns the other keys can then name.
        transform: Your own function, to change, add or drop values and rows.
        features: The model's inputs, by column.
        history: Features that list a client's earlier values, by name.
        label: What to predict.
        example_weight: The column that says how much each example counts in training.
        client: Who holds each example. Federated training needs it.
        exclude_clients: A file of ids to leave out.
        split: What to hold out. With files given by split, nothing unless this says so.
        filters: Conditions that a row must meet.
        max_rejected: The share of unreadable rows above which the job fails.
        private_cells: The cells that `fedbeam init` copied into `source.missing`, `label.map` and
            `filters`. A private run and its report leave them out.
        seed: Decides splits, partitions and order. The top-level `seed` if absent.
    """

    source: AnySource
    join: dict[schema.Text, Join] | None = None
    transform: Transform | None = None
    features: dict[schema.Text, AnyFeature]
    history: dict[schema.Text, History] | None = None
    label: Label | None = None
    example_weight: schema.Text | None = None
    client: _AnyClient = None
    exclude_clients: ExcludeClients | None = None
    split: pydantic.SerializeAsAny[SplitShares] = pydantic.Field(None, validate_default=True)
    filters: list[Filter] = pydantic.Field(default_factory=list)
    max_rejected: schema.Share = 0.01
    private_cells: list[schema.Text] | None = None
    seed: schema.Whole = 0

    @pydantic.field_validator("join", "history", mode="before")
    @classmethod
    def _check_are_named(cls, entries: Any, info: pydantic.ValidationInfo) -> Any:
        is_bare = isinstance(entries, Mapping) and isinstance(entries.get("column"), str | list)
        if is_bare or isinstance(entries, list):
            what = "side table" if info.field_name == "join" else "history"
            raise ValueError(f"give each {what} a name, as in {{NAME: {{column: ...}}}}")
        return entries

    @pydantic.field_validator("split", mode="before")
    @classmethod
    def _default_shares(cls, split: Any, info: pydantic.ValidationInfo) -> Any:
        split = {} if split is None else split
        source = info.data.get("source")
        if not (source and source.has_splits and isinstance(split, Mapping)):
            return split_of(split)
        # These zeros are not the user's, who is warned of an empty split that was not asked for.
        shares = split_of({"validation": 0, "test": 0, **split})
        return type(shares).model_construct(set(split), **dict(shares))

    @pydantic.model_validator(mode="after")
    def _check_names(self) -> Self:
        if not 1 <= len(self.features) <= MAX_FEATURES:
            raise schema.key_error("features", f"give from 1 to {MAX_FEATURES:,} features.")
        if self.label and self.label.column in self.features:
            raise schema.key_error(
                f"features.{self.label.column}",
                "the label cannot be a feature too, as it gives the answer away. Remove it.",
            )
        check_shared_vocabularies(self.features)
        taken = f"records keep their client under '{CLIENT_ID}'."
        if self.client and self.label and self.label.column == CLIENT_ID:
            raise schema.key_error("label.column", f"{taken} Rename the column.")
        feature = self.features.get(CLIENT_ID)
        is_client = self.client == ClientByColumn(column=CLIENT_ID)
        if self.client and feature and not (is_client and feature.type == "categorical"):
            raise schema.key_error(
                f"features.{CLIENT_ID}",
                f"{taken} A feature of that name must be the client column, and categorical.",
            )
        names = {*counters.BUILT_IN, *map(counters.unmatched, self.join or ())}
        for place, each in enumerate(self.filters):
            if each.name in names:
                raise schema.key_error(
                    f"filters.{place}.name", f"'{each.name}' names another counter. Rename it."
                )
            names.add(each.name)
        for name in self.join or ():
            if not name or "/" in name:
                raise schema.key_error(f"join.{name}", "expected a name with no slash.")
        return self

    @pydantic.model_validator(mode="after")
    def _check_windows(self) -> Self:
        for name in (name for name, each in self.features.items() if each.type == "windows"):
            others = [f"features.{other}" for other in self.features if other != name]
            if others := others + [key for key in ("label", "history") if getattr(self, key)]:
                raise schema.key_error(
                    others[0],
                    f"the windows of '{name}' hold the question, its context and its answer, and "
                    "a model takes nothing else. Remove this.",
                )
        return self

    @pydantic.model_validator(mode="after")
    def _check_example_weight(self) -> Self:
        stored = {*self.features, *(self.history or ()), CLIENT_ID}
        if self.example_weight in stored | ({self.label.column} if self.label else set()):
            raise schema.key_error(
                "example_weight",
                f"records already hold a '{self.example_weight}', and the weights need a column "
                "of their own. Remove it from the features, or copy it with data.transform.",
            )
        return self

    @pydantic.model_validator(mode="after")
    def _check_clients(self) -> Self:
        by_client = {"client": "a split by client", "leave_last_out": "leave_last_out"}
        needs = {
            "split.by": by_client.get(self.split.by or ""),
            "history": self.history and "a history",
            "exclude_clients": self.exclude_clients and "leaving clients out",
        }
        for key, what in needs.items():
            if what and not isinstance(self.client, OwnClients):
                raise schema.key_error(
                    key, f"{what} needs data.client with a column, or file: true."
                )
        if self.split.within is not None and self.goes_by_client:
            raise schema.key_error(
                "split.within", "histories and limits go by the client's own rows. Remove this key."
            )
        check_histories(self.history or {}, self.features, self.label, self.split)
        has_classes = self.label and self.label.type != "number"
        if isinstance(self.client, Partition) and self.client.by_class and not has_classes:
            raise schema.key_error(
                "client.partition",
                f"'{self.client.partition}' needs a data.label of type class or binary.",
            )
        return self

    @property
    def goes_by_client(self) -> bool:
        """Returns whether the job must bring each client's rows together before it splits them."""
        is_limited = isinstance(self.client, OwnClients) and self.client.is_limited
        return bool(self.history) or is_limited or self.split.by == "leave_last_out"

    @property
    def may_split_by_client(self) -> bool:
        """Returns whether the job chooses the split, by how far clients decide the label."""
        return self.split.by is None and bool(self.label) and isinstance(self.client, OwnClients)

    def split_time(self) -> Column | None:
        """Returns the column of times that decides the split, if one does."""
        if self.split.column is None:
            return None
        return self._time(self.split.column, self.split.format, "data.split.column")

    def history_time(self) -> Column | None:
        """Returns the column of times that orders a client's rows, if there are histories."""
        for name, history in (self.history or {}).items():
            if history.time is not None:
                return self._time(history.time, history.format, f"data.history.{name}.time")
        return self.split_time() if self.history else None

    def _time(self, name: str, format: str | None, key: str) -> Column:
        """Returns a time column, whose format need be given only once, wherever it is named."""
        formats = [h.format for h in (self.history or {}).values() if h.time == name]
        formats += [self.split.format] if self.split.column == name else []
        formats += [self.features[name].column(name).format] if name in self.features else []
        return Column(name, "time", key, format=next(filter(None, [format, *formats]), None))

    def as_trained(self, column: Column) -> Column:
        """Returns `column` as it is. For new rows, a subclass adds what train settled."""
        return column

    def label_histories(self) -> list[str]:
        """Returns the histories of a text label, which hold its values after `label.map`."""
        label, histories = self.label, self.history or {}
        return [n for n, h in histories.items() if label and label.is_text and h.holds(label)]

    def within_column(self) -> Column | None:
        if self.split.within is None:
            return None
        return Column(self.split.within, "text", "data.split.within")

    def weight_column(self) -> Column | None:
        if self.example_weight is None:
            return None
        return Column(self.example_weight, "number", "data.example_weight")

    def feature_columns(self) -> dict[str, Column]:
        """Returns what each feature asks of the source."""
        return {name: feature.column(name) for name, feature in self.features.items()}

    def columns(self) -> list[Column]:
        """Returns every column that the job asks of the source, each once."""
        columns = list(self.feature_columns().values())
        if self.label:
            columns.append(self.label.source_column)
        if isinstance(self.client, ClientByColumn):
            columns.append(self.client.source_column)
        for place, each in enumerate(self.filters):
            columns += each.columns(f"data.filters.{place}.column")
        columns += [each.source_column(name) for name, each in (self.history or {}).items()]
        columns += filter(None, [self.split_time(), self.history_time(), self.weight_column()])
        columns += filter(None, [self.within_column()])
        return list(dict.fromkeys(columns))


def data_config(config: Config) -> DataConfig:
    """Returns the config's `data` section, checked."""
    return config.section("data", DataConfig, seed=config.seed)
