"""Loads a config file and applies `--set`. Each package validates its own section."""

import codecs
import copy
import dataclasses
import itertools
import os
from collections.abc import Mapping, Sequence
from typing import Any, Literal

from pipeline import config_yaml, schema
from pipeline.errors import InputError, suggest

SECTIONS = ("data", "model", "central", "federated")
MAX_CONFIG_BYTES = 1 << 20
# What a bare word stands for, under the keys where that is not `name`.
_SHORT_KEYS = {
    "dynamic": "capacity",
    "early_stopping": "metric",
    "exclude_clients": "file",
    "faults": "type",
    "keep_best": "metric",
    "plateau": "metric",
    "robustness": "attacks",
    "warm_start": "run",
}


class _TopLevel(schema.Section):
    seed: schema.Whole = 0
    backend: Literal["auto", schema.Backend] = "auto"


@dataclasses.dataclass(frozen=True)
class Config:
    """Holds a config's values, as yet unchecked below its top level.

    Attributes:
        values: The mapping that a YAML file would hold.
        folder: Where relative paths start; the working folder if empty.
        origin: What messages call this config.
    """

    values: Mapping[str, Any]
    folder: str = ""
    origin: str = "config"

    def __post_init__(self) -> None:
        known = (*_TopLevel.model_fields, *SECTIONS)
        for key in self.values:
            if key not in known:
                raise InputError(f"{self.origin}: {key}: unknown key. {suggest(str(key), known)}")

    def __contains__(self, section: str) -> bool:
        return section in self.values

    @property
    def seed(self) -> int:
        return self._top_level("seed").seed

    @property
    def backend(self) -> Literal["auto", schema.Backend]:
        return self._top_level("backend").backend

    def _top_level(self, key: str) -> _TopLevel:
        given = {key: self.values[key]} if key in self.values else {}
        return schema.validate(_TopLevel, given, "", origin=self.origin)

    def section(self, name: str, kind: type[schema.S], **defaults: Any) -> schema.S:
        """Returns the section `name`, checked against its schema."""
        if name not in self.values:
            raise InputError(f"{self.origin}: this command needs a `{name}` section. Add one.")
        value = {} if self.values[name] is None else self.values[name]
        if isinstance(value, Mapping):
            value = {**defaults, **value}
        return schema.validate(kind, value, name, origin=self.origin, folder=self.folder)


#: What the public functions accept as a config: a loaded one, a mapping, or a YAML file's path.
ConfigLike = Config | Mapping[str, Any] | str | os.PathLike[str]


def load_config(config: ConfigLike, overrides: Sequence[str] = ()) -> Config:
    """Reads a config and applies `overrides`, each spelt `a.b=VALUE` with VALUE in YAML."""
    if isinstance(config, Config):
        values, folder, origin = config.values, config.folder, config.origin
    elif isinstance(config, Mapping):
        values, folder, origin = config, "", "config"
    else:
        origin = os.fspath(config)
        values, folder = _read(origin), os.path.dirname(os.path.abspath(origin))
    values = copy.deepcopy(dict(values))
    for override in overrides:
        _apply(values, override)
    return Config(values, folder, origin)


def _read(path: str) -> dict[str, Any]:
    try:
        with open(path, "rb") as file:
            raw = file.read(MAX_CONFIG_BYTES + 1)
    except OSError as error:
        raise InputError(f"{path}: cannot read the config: {error.strerror}.") from None
    if len(raw) > MAX_CONFIG_BYTES:
        raise InputError(f"{path}: a config may hold 1 MiB at most. Is this a data file?")
    utf16 = raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        text = raw.decode("utf-16" if utf16 else "utf-8-sig")
    except UnicodeDecodeError as error:
        line = raw.count(b"\n", 0, error.start) + 1
        raise InputError(f"{path}, line {line}: not UTF-8. Save the config as UTF-8.") from None
    values = config_yaml.parse(text, path)
    if not isinstance(values, dict):
        fault = "is empty" if values is None else "is not a mapping"
        raise InputError(f"{path}: the config {fault}. It takes the keys {', '.join(SECTIONS)}.")
    return values


def _apply(values: dict[str, Any], override: str) -> None:
    dotted, equals, text = override.partition("=")
    keys = dotted.strip().split(".")
    if not equals or not all(keys):
        raise InputError(f"--set {override}: write it as KEY=VALUE, as in federated.rounds=20.")
    if text.lstrip().startswith("#") or text.strip() in ("|", ">"):
        raise InputError(f"--set {override}: YAML reads this as no value. Put quotes around it.")
    node: Any = values
    for depth in itertools.count():
        if isinstance(node, dict) and keys[depth] not in node:  # Its name may have dots.
            ends = range(len(keys), depth + 1, -1)
            if end := next((end for end in ends if ".".join(keys[depth:end]) in node), None):
                keys[depth:end] = [".".join(keys[depth:end])]
        key = keys[depth]
        slot: Any = key
        if isinstance(node, list):
            if not key.isdecimal() or int(key) >= len(node):
                parent = ".".join(keys[:depth])
                raise InputError(f"--set {override}: {parent} is a list of {len(node)} items.")
            slot = int(key)
        if depth == len(keys) - 1:
            node[slot] = config_yaml.parse(text, f"--set {dotted}")
            return
        child = node[slot] if isinstance(node, list) else node.get(key)
        is_short = isinstance(child, str) or (key == "dynamic" and isinstance(child, int))
        if is_short:  # And about to gain a second key.
            child = {_short_key(keys[: depth + 1]): child}
        # The copy keeps the change from reaching other uses of a YAML anchor.
        node[slot] = copy.copy(child) if isinstance(child, dict | list) else {}
        node = node[slot]


def _short_key(keys: Sequence[str]) -> str:
    if list(keys[:2]) == ["data", "features"] and len(keys) == 3:
        return "type"
    if list(keys[:2]) == ["data", "history"]:
        return "column"
    return _SHORT_KEYS.get(keys[-1], "name")


def differences(old: Any, new: Any, key: str = "") -> dict[str, tuple[Any, Any]]:
    """Returns the dotted keys under which two validated configs differ, with both values."""
    if not (isinstance(old, Mapping) and isinstance(new, Mapping)):
        return {} if old == new else {key: (old, new)}
    changes: dict[str, tuple[Any, Any]] = {}
    for name in {**old, **new}:
        changes |= differences(old.get(name), new.get(name), f"{key}.{name}" if key else name)
    return changes


def describe_differences(changes: Mapping[str, tuple[Any, Any]]) -> str:
    def show(value: Any) -> str:
        return "unset" if value is None else str(value)

    return "; ".join(f"{key} (was {show(a)}, now {show(b)})" for key, (a, b) in changes.items())
