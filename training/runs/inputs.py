"""`inputs.json` records what a run was trained from beside its dataset, to notice a change."""

import os
from collections.abc import Iterator, Mapping
from typing import Any, Self

import pydantic

from pipeline import storage
from pipeline.errors import InputError
from pipeline.plugins.user_code import UserCode
from pipeline.prepared.manifest import SourceFile, check_format_version
from pipeline.prepared.source_files import fingerprint, has_changed
from pipeline.storage import checked_json

FORMAT_VERSION = 1


class Inputs(pydantic.BaseModel):
    """
    Attributes:
        config: The settings. Unlike `config.yaml`, this copy is under a checksum.
        code: For each key that names a user's file: its text, and then that of each module which
            it imports from its folder, by their paths from there.
        files: For each key that gives first weights, its files.
    """

    model_config = pydantic.ConfigDict(frozen=True, extra="forbid")

    format_version: int = FORMAT_VERSION
    config: dict[str, Any]
    code: dict[str, dict[str, str]]
    files: dict[str, list[SourceFile]]

    @classmethod
    def of(cls, config: dict[str, Any]) -> Self:
        code = {key: UserCode.read(path, key).texts() for key, path in _user_files(config).items()}
        weights = _weight_files(config).items()
        files = {key: list(map(fingerprint, paths)) for key, paths in weights}
        return cls(config=config, code=code, files=files)

    @classmethod
    def from_json(cls, content: bytes, path: str) -> Self:
        try:
            values = checked_json.loads(content)
            check_format_version(values["format_version"], FORMAT_VERSION, path)
            return cls.model_validate(values)
        except (ValueError, KeyError, TypeError):
            raise InputError(f"{path} is damaged. Copy it again, or delete it.") from None

    def to_json(self) -> bytes:
        return checked_json.dumps(self.model_dump())

    def changes(self, config: Mapping[str, Any]) -> Iterator[str]:
        """Yields the files, of those that are here, that the same settings would read otherwise."""
        for path, code in self.code_in(config).items():
            yield from code.differences(UserCode.read(path, "code"))
        for key, paths in _weight_files(config).items():
            before = self.files.get(key, [])
            if paths and len(paths) != len(before):
                yield f"the list of files for {key}"
            yield from (p for f, p in zip(before, paths, strict=False) if has_changed(f, p))

    def code_in(self, config: Mapping[str, Any]) -> dict[str, UserCode]:
        """Returns the users' files that `config` names, as they were in training, by path."""
        named = ((key, path) for key, path in _user_files(config).items() if key in self.code)
        return {path: UserCode.from_texts(path, self.code[key]) for key, path in named}


def relocated(value: Any, other: Any, within: str = "") -> Any:
    """Gives a config the paths that `other` has for files of the same name, if it has `within`."""
    if isinstance(value, dict) and isinstance(other, dict):
        return {key: relocated(each, other.get(key), within) for key, each in value.items()}
    if isinstance(value, list) and isinstance(other, list) and len(value) == len(other):
        return [relocated(*pair, within) for pair in zip(value, other, strict=True)]
    if not (isinstance(value, str) and isinstance(other, str) and os.path.isabs(value)):
        return value
    name = os.path.basename(value)
    return other if name == os.path.basename(other) and within in name else value


def _user_files(values: Any, key: str = "") -> dict[str, str]:
    """Returns the path in each `name: file.py:name` outside the `data` section, by its key."""
    paths: dict[str, str] = {}
    if isinstance(values, Mapping) and isinstance(name := values.get("name"), str):
        path = name.rpartition(":")[0]
        paths |= {key: path} if os.path.isabs(path) else {}
    inner = enumerate(values) if isinstance(values, list) else ()
    for name, value in values.items() if isinstance(values, Mapping) else inner:
        if key != "model" and (key or name != "data"):  # A model's options are the user's own.
            paths |= _user_files(value, f"{key}.{name}".lstrip("."))
    return paths


def _weight_files(config: Mapping[str, Any]) -> dict[str, list[str]]:
    files, backbone = {}, config["model"].get("backbone")
    if isinstance(backbone, str) and os.path.isabs(backbone):
        files["model.backbone"] = [backbone] * os.path.exists(backbone)
    for mode in ("central", "federated"):
        for table, patterns in (config.get(mode, {}).get("load_tables") or {}).items():
            matches = (storage.match(each) or [each] * storage.is_folder(each) for each in patterns)
            files[f"{mode}.load_tables.{table}"] = [path for some in matches for path in some]
    return files
