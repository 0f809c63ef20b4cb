"""`inputs.json`: what a run was trained from beside its dataset, so that a change is noticed."""

import ast
import contextlib
import logging
import os
import posixpath
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, Self

import pydantic

from pipeline import checked_json, neighbours, plugins, storage
from pipeline.errors import InputError
from pipeline.manifest import SourceFile, check_format_version
from pipeline.source_files import fingerprint, has_changed

log = logging.getLogger("fedbeam")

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
        code = {key: _read_code(path) for key, path in _user_files(config).items()}
        found = _weight_files(config).items()
        files = {key: list(map(fingerprint, paths)) for key, paths in found}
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

    def settings(self, edited: Mapping[str, Any]) -> dict[str, Any]:
        """The `config`, but with each file where an `edited` copy of it says that it has moved."""
        return _moved(self.config, edited)

    def changes(self, config: Mapping[str, Any]) -> Iterator[str]:
        """The files that the same settings would now read otherwise, of those that are here."""
        for key, path in _user_files(config).items():
            yield from _edited(path, self.code.get(key, {}))
        for key, paths in _weight_files(config).items():
            before = self.files.get(key, [])
            if paths and len(paths) != len(before):
                yield f"the list of files for {key}"
            yield from (p for f, p in zip(before, paths, strict=False) if has_changed(f, p))

    @contextlib.contextmanager
    def own_code(self, config: Mapping[str, Any], run: str) -> Iterator[None]:
        """In the block, the users' files in `config` load as they were when `run` was trained."""
        stored = {}
        for key, path in _user_files(config).items():
            if not (code := self.code.get(key)):
                continue
            edited = list(_edited(path, code))
            if modules := [each for each in edited if each != path]:
                raise InputError(
                    f"{modules[0]} has changed since {run} was trained, or is gone. Put it back "
                    "as that run's inputs.json has it, or train again."
                )
            if edited:
                log.info("%s is no longer as it was, so the copy in %s is used.", path, run)
            stored[path] = _as_bytes(next(iter(code.values())))
        with plugins.stored_files(stored):
            yield


def _user_files(values: Any, key: str = "") -> dict[str, str]:
    """The path in each `name: file.py:name` outside the `data` section, by its key."""
    found: dict[str, str] = {}
    if isinstance(values, Mapping) and isinstance(name := values.get("name"), str):
        path = name.rpartition(":")[0]
        found |= {key: path} if os.path.isabs(path) else {}
    inner = enumerate(values) if isinstance(values, list) else ()
    for name, value in values.items() if isinstance(values, Mapping) else inner:
        if key != "model" and (key or name != "data"):  # A model's options are the user's own.
            found |= _user_files(value, f"{key}.{name}".lstrip("."))
    return found


def _weight_files(config: Mapping[str, Any]) -> dict[str, list[str]]:
    found, backbone = {}, config["model"].get("backbone")
    if isinstance(backbone, str) and os.path.isabs(backbone):
        found["model.backbone"] = [backbone] * os.path.exists(backbone)
    for mode in ("central", "federated"):
        for table, patterns in (config.get(mode, {}).get("load_tables") or {}).items():
            matches = (storage.match(each) or [each] * storage.is_folder(each) for each in patterns)
            found[f"{mode}.load_tables.{table}"] = [path for some in matches for path in some]
    return found


def _read_code(path: str) -> dict[str, str]:
    file = Path(path)
    names = (each.relative_to(file.parent).as_posix() for each in (file, *neighbours.of(file)))
    return {n: storage.read(f"{file.parent}/{n}").decode(errors="surrogateescape") for n in names}


def _as_bytes(text: str) -> bytes:
    return text.encode(errors="surrogateescape")


def _edited(path: str, code: Mapping[str, str]) -> Iterator[str]:
    """The files of `code` that now differ by more than comments and layout, or are gone."""
    for name, text in code.items():
        file = posixpath.join(posixpath.dirname(path), name)
        now = storage.read_if_present(file)
        if now is None or _syntax(now) != _syntax(_as_bytes(text)):
            yield file


def _syntax(source: bytes) -> str | bytes:
    try:
        return ast.dump(ast.parse(source))
    except (SyntaxError, ValueError):
        return source


def _moved(value: Any, edited: Any) -> Any:
    if isinstance(value, dict) and isinstance(edited, dict):
        return {key: _moved(each, edited.get(key)) for key, each in value.items()}
    if isinstance(value, list) and isinstance(edited, list) and len(value) == len(edited):
        return list(map(_moved, value, edited))
    are_paths = isinstance(value, str) and isinstance(edited, str) and os.path.isabs(value)
    return edited if are_paths and os.path.basename(value) == os.path.basename(edited) else value
