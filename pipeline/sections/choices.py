"""Validates keys whose schema is chosen by name: a source by its format, a feature by its type."""

from collections.abc import Mapping
from typing import Annotated, Any

import pydantic

from pipeline import schema
from pipeline.errors import suggest
from pipeline.features import FEATURES
from pipeline.features.base import Feature
from pipeline.plugins.registry import Registry
from pipeline.sources import SOURCES
from pipeline.sources.base import Source


def choose(registry: Registry, key: str, value: Any, info: pydantic.ValidationInfo) -> Any:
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
    return choose(SOURCES, "format", value, info) if isinstance(value, Mapping) else value


def _feature(value: Any, info: pydantic.ValidationInfo) -> Any:
    return choose(FEATURES, "type", {} if value is None else value, info)


AnySource = Annotated[pydantic.SerializeAsAny[Source], pydantic.BeforeValidator(_source)]
AnyFeature = Annotated[pydantic.SerializeAsAny[Feature], pydantic.BeforeValidator(_feature)]
