"""Defines the `files` key, which most sources share."""

import os
import re
import urllib.parse
from collections.abc import Mapping
from typing import Annotated, Any, Literal

import pydantic

from pipeline import schema, storage
from pipeline.errors import InputError, suggest
from pipeline.prepared.manifest import SPLITS
from pipeline.sources.base import Input, NoRows, Source

_KEY = "data.source.files"
_Patterns = Annotated[schema.OneOrMore[schema.Path], pydantic.Field(min_length=1)]
_Files = _Patterns | dict[Literal["train", "validation", "test"], _Patterns]
_PLAIN = pydantic.TypeAdapter[list[str]](_Patterns)
_BY_SPLIT = pydantic.TypeAdapter[dict[str, list[str]]](dict[str, _Patterns])
#: As Spark, Hadoop and Hive name the files of a table. Some of them may have no rows.
_PART = re.compile(r"part-[^/]*|\d{6}_\d[^/]*")
_EMPTY_PART_BYTES = 1 << 16
#: In a folder or an archive, these tell of the data and hold none.
_ABOUT = re.compile(
    r"(?i)(readme|licen[cs]e|citation|changelog)\b.*|index|.*\.(md|pdf|names|html?)"
)
#: `_ann.csv` may be a user's file, and `_id=7` is a partition.
_HIDDEN = re.compile(r"_[^=.]*|.*\._COPYING_|.*_\$folder\$|~\$.*")
_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"


class FileSource(Source):
    """Finds its inputs by `files`: one path or pattern, a list of them, or either by split.

    Attributes:
        files: Paths or patterns, for all rows or by split.
    """

    files: list[str] | dict[str, list[str]]

    @pydantic.field_validator("files", mode="before", json_schema_input_type=_Files)
    @classmethod
    def _resolve_files(cls, files: Any, info: pydantic.ValidationInfo) -> Any:
        if not isinstance(files, Mapping):
            return _PLAIN.validate_python(files, context=info.context)
        for split in files:
            if split not in SPLITS:
                raise schema.key_error(str(split), f"unknown split. {suggest(str(split), SPLITS)}")
        if "train" not in files:
            raise schema.key_error("train", "this key is required.")
        ordered = {split: files[split] for split in SPLITS if split in files}
        return _BY_SPLIT.validate_python(ordered, context=info.context)

    @property
    def has_splits(self) -> bool:
        return isinstance(self.files, dict)

    def inputs(self) -> list[Input]:
        """Returns one input a file: by split, then as listed, a pattern's matches sorted."""
        by_split = self.files.items() if isinstance(self.files, dict) else [(None, self.files)]
        inputs: list[Input] = []
        seen: dict[str, Input] = {}
        for split, patterns in by_split:
            key = f"{_KEY}.{split}" if split else _KEY
            for path in (path for pattern in patterns for path in self._find(pattern, key)):
                input = Input(len(inputs), split, (path,))
                first = seen.setdefault(os.path.realpath(path), input)
                if first is not input:
                    raise _repeated(first, input)
                if path != path.encode(errors="replace").decode():
                    raise InputError(f"{path!a}: the file's name is not UTF-8. Rename it.")
                if self._is_empty_part(input):
                    continue
                if not storage.size(path):
                    raise InputError(f"{path}: the file is empty. Fill it, or drop it from {key}.")
                inputs.append(input)
        if not inputs:
            raise InputError(f"{_KEY}: {next(iter(seen))} and the other parts have no rows.")
        return inputs

    def _find(self, pattern: str, key: str) -> list[str]:
        """Returns the paths of the inputs that `pattern`, an entry of `key`, stands for."""
        return find(pattern, key)

    def _is_empty_part(self, input: Input) -> bool:
        (path,) = input.paths
        if not _PART.fullmatch(os.path.basename(path)) or storage.size(path) > _EMPTY_PART_BYTES:
            return False
        try:
            return not storage.size(path) or not self.names(input)
        except NoRows:
            return True


def absolute(path: str | os.PathLike[str]) -> str:
    path = os.fspath(path)
    return os.path.abspath(os.path.expanduser(path)) if storage.is_local(path) else path


def find(pattern: str, key: str) -> list[str]:
    """Returns the data files that a path, a pattern, a folder or a zip archive stands for."""
    if os.path.exists(pattern) and not (os.path.isfile(pattern) or os.path.isdir(pattern)):
        raise InputError(f"{key}: {pattern} is a pipe or a device. Save what it gives to a file.")
    matches = storage.match(pattern) or ([pattern] if storage.is_folder(pattern) else [])
    paths = []
    for path in matches:
        if path.lower().endswith(".zip") or (path == pattern and storage.is_folder(path)):
            names = (name for name in storage.listing(path) if _is_data(name))
            paths += [f"{path.rstrip('/')}/{name}" for name in names]
        elif not _is_unfinished(path, pattern):
            paths.append(path)
    if paths:
        return paths
    if matches:
        raise InputError(f"{key}: {pattern} holds no data files. Name those that you mean.")
    folder, name = os.path.split(pattern)
    if any(wildcard in pattern for wildcard in "*?"):
        raise InputError(f"{key}: no file matches {pattern}. Check the pattern.")
    neighbours = [entry.name for entry in storage.entries(folder)]
    remedy = suggest(name, neighbours, most=5) if neighbours else "Check the path."
    raise InputError(f"{key}: {pattern} does not exist. {remedy}")


def partitions(path: str) -> dict[str, str | None]:
    """Returns the columns that Hive, Spark and Arrow move into the names of folders."""
    pairs = (folder.partition("=") for folder in os.path.dirname(path).split("/"))
    unquote = urllib.parse.unquote
    return {
        unquote(name): None if value == _HIVE_NULL else unquote(value)
        for name, equals, value in pairs
        if name and equals
    }


def _is_data(name: str) -> bool:
    return not (_is_unfinished(name, "") or _ABOUT.fullmatch(os.path.basename(name)))


def _is_unfinished(path: str, pattern: str) -> bool:
    """Returns whether a wildcard matched what Spark hides, as `_temporary`, or Excel's lock."""
    named = pattern.split("/")
    return any(_HIDDEN.fullmatch(part) for part in path.split("/") if part not in named)


def _repeated(first: Input, second: Input) -> InputError:
    (path,), (other,) = first.paths, second.paths
    named = path if path == other else f"{path}, which is also {other},"
    if first.split == second.split:
        return InputError(f"{_KEY}: {named} is matched twice, doubling its rows. List it once.")
    return InputError(f"{_KEY}: {named} is in both {first.split} and {second.split}. Choose one.")
