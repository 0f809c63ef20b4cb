"""Gives the keys that a config leaves unset the fixed defaults that suit its dataset."""

from collections.abc import Mapping
from typing import Any, TypeVar

from pipeline.config import differences
from pipeline.prepared.manifest import Manifest
from training.config import TrainerConfig

_Settings = TypeVar("_Settings", bound=TrainerConfig)


def has_answers(manifest: Manifest) -> bool:
    """Returns whether the data says what to predict, by a label or by answers to questions."""
    return bool(manifest.label) or has_feature(manifest, "windows")


def has_feature(manifest: Manifest, type: str) -> bool:
    return any(info.type == type for info in manifest.features.values())


def kept(stored: Mapping[str, Any], fixed: Mapping[str, Any]) -> set[str]:
    """Returns the keys in which a stored run has the schema's `fixed` default, and so keeps it."""
    return {key for key in fixed.keys() & stored.keys() if not differences(stored[key], fixed[key])}


def filled(settings: _Settings, values: Mapping[str, Any]) -> _Settings:
    """Returns `settings` with these further keys, which are checked like a config's own."""
    checked = type(settings).model_validate(values)
    return settings.model_copy(update={key: getattr(checked, key) for key in values})
