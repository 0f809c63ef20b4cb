"""The `data` section of a config. Checking it touches no data file, and imports no Beam."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

import pydantic
from pydantic import SerializeAsAny

from pipeline import schema
from pipeline.config import Config
from pipeline.errors import suggest
from pipeline.features import FEATURES
from pipeline.features.base import Feature
from pipeline.filters import Filter
from pipeline.labels import Label
from pipeline.manifest import CLIENT_ID
from pipeline.partitions import PARTITIONS
from pipeline.partitions.base import Partition
from pipeline.plugins import Registry
from pipeline.sources import SOURCES
from pipeline.sources.base import Column, Source

MAX_FEATURES = 10_000
MISSING_LABEL, MISSING_CLIENT = "missing_label", "missing_client"


class ClientByColumn(schema.Section):
    column: schema.Text

    @property
    def source_column(self) -> Column:
        return Column(self.column, "text", "data.client.column")


class ClientByFile(schema.Section):
    file: Literal[True]


class SplitShares(schema.Section):
    """How much to carve out of the rows that would otherwise all be train."""

    validation: schema.ShareBelowOne = 0.1
    test: schema.ShareBelowOne = 0.1
    by: Literal["example", "client"] = "example"

    @pydantic.model_validator(mode="after")
    def _leave_some_for_train(self) -> Self:
        if self.validation + self.test >= 1:
            raise ValueError("validation and test leave nothing for train. Lower them")
        return self


def _choose(registry: Registry, key: str, value: Any, info: pydantic.ValidationInfo) -> Any:
    """Validates `value` as the class that its `key` names."""
    if not isinstance(value, Mapping | str):
        return value
    name = value if isinstance(value, str) else value.get(key)
    if not isinstance(name, str) or name not in registry.entries:
        fault = "this key is required" if name is None else f"unknown {registry.kind} '{name}'"
        message = f"{fault}. {suggest(str(name or ''), registry.entries)}"
        raise ValueError(message) if isinstance(value, str) else schema.key_error(key, message)
    return registry.find(name, key).model_validate(value, context=info.context)


def _source(value: Any, info: pydantic.ValidationInfo) -> Any:
    return _choose(SOURCES, "format", value, info) if isinstance(value, Mapping) else value


def _feature(value: Any, info: pydantic.ValidationInfo) -> Any:
    return _choose(FEATURES, "type", {} if value is None else value, info)


def _client(value: Any, info: pydantic.ValidationInfo) -> Any:
    if value is None or isinstance(value, ClientByColumn | ClientByFile | Partition):
        return value
    ways = ("column", "file", "partition")
    keys = list(value) if isinstance(value, Mapping) else []
    match [way for way in ways if way in keys]:
        case ["column"]:
            return ClientByColumn.model_validate(value)
        case ["file"]:
            return ClientByFile.model_validate(value)
        case ["partition"]:
            return _choose(PARTITIONS, "partition", value, info)
        case [] if unknown := [str(key) for key in keys if key != "count"]:
            raise schema.key_error(unknown[0], f"unknown key. {suggest(unknown[0], ways)}")
    raise ValueError("give one of {column: NAME}, {file: true} and {partition: iid, count: N}")


_AnySource = Annotated[SerializeAsAny[Source], pydantic.BeforeValidator(_source)]
_AnyFeature = Annotated[SerializeAsAny[Feature], pydantic.BeforeValidator(_feature)]
_AnyClient = Annotated[
    SerializeAsAny[ClientByColumn | ClientByFile | Partition | None],
    pydantic.BeforeValidator(_client),
]


class DataConfig(schema.Section):
    """All that decides what a prepared dataset holds, apart from the files' content."""

    source: _AnySource
    features: dict[schema.Text, _AnyFeature]
    label: Label | None = None
    client: _AnyClient = None
    split: SplitShares = pydantic.Field(default=None, validate_default=True)
    filters: list[Filter] = pydantic.Field(default_factory=list)
    max_rejected: schema.Share = 0.01
    seed: schema.Whole = 0

    @pydantic.field_validator("split", mode="before")
    @classmethod
    def _default_shares(cls, split: Any, info: pydantic.ValidationInfo) -> Any:
        split = {} if split is None else split
        source = info.data.get("source")
        if source and source.has_splits and isinstance(split, Mapping):
            return {"validation": 0, "test": 0, **split}
        return split

    @pydantic.model_validator(mode="after")
    def _check_names(self) -> Self:
        if not 1 <= len(self.features) <= MAX_FEATURES:
            raise schema.key_error("features", f"give from 1 to {MAX_FEATURES:,} features.")
        if self.label and self.label.column in self.features:
            raise schema.key_error(
                f"features.{self.label.column}",
                "the label cannot be a feature too, as it gives the answer away. Remove it.",
            )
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
        counters = {MISSING_LABEL, MISSING_CLIENT}
        for place, each in enumerate(self.filters):
            if each.name in counters:
                raise schema.key_error(
                    f"filters.{place}.name", f"'{each.name}' names another counter. Rename it."
                )
            counters.add(each.name)
        return self

    @pydantic.model_validator(mode="after")
    def _check_clients(self) -> Self:
        if self.split.by == "client" and not isinstance(self.client, ClientByColumn | ClientByFile):
            raise schema.key_error(
                "split.by", "a split by client needs data.client with a column, or file: true."
            )
        has_classes = self.label and self.label.type != "number"
        if isinstance(self.client, Partition) and self.client.by_class and not has_classes:
            raise schema.key_error(
                "client.partition",
                f"'{self.client.partition}' needs a data.label of type class or binary.",
            )
        return self

    def feature_columns(self) -> dict[str, Column]:
        """What each feature asks of the source."""
        return {name: feature.column(name) for name, feature in self.features.items()}

    def columns(self) -> list[Column]:
        """All that the job asks of the source, each once."""
        columns = list(self.feature_columns().values())
        if self.label:
            columns.append(self.label.source_column)
        if isinstance(self.client, ClientByColumn):
            columns.append(self.client.source_column)
        for place, each in enumerate(self.filters):
            columns += each.columns(f"data.filters.{place}.column")
        return list(dict.fromkeys(columns))


def data_config(config: Config) -> DataConfig:
    """The config's `data` section, checked."""
    return config.section("data", DataConfig, seed=config.seed)
