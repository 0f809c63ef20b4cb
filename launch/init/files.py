"""Finds the files that the arguments name, gives them to splits by name, and writes `files`."""

import os
import posixpath
import re
from collections.abc import Sequence
from typing import TypeVar

from pipeline import storage
from pipeline.errors import InputError, suggest
from pipeline.manifest import SPLITS

_SPLIT_OF_WORD = {
    **dict.fromkeys(["train", "training"], "train"),
    **dict.fromkeys(["validation", "valid", "val", "dev"], "validation"),
    **dict.fromkeys(["test", "testing", "t10k"], "test"),
}
#: More files than this are written as a pattern, if one matches just them.
_MOST_LISTED = 8
_MOST_SAMPLED = 32

_T = TypeVar("_T")


def words(name: str) -> list[str]:
    """The lower-case words of `userId`, `user_id` or `User ID`."""
    return [word.lower() for word in re.findall(r"t10k|[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)]


def absolute(path: str | os.PathLike[str]) -> str:
    """A config's paths start at its file, and where that will be saved is unknown."""
    path = os.fspath(path)
    return os.path.abspath(os.path.expanduser(path)) if storage.is_local(path) else path


def find(pattern: str) -> list[str]:
    """The files that `pattern` matches, or the folder that it is."""
    if os.path.exists(pattern) and not (os.path.isfile(pattern) or os.path.isdir(pattern)):
        raise InputError(f"{pattern} is a pipe or a device, which a config cannot name. Save it.")
    if paths := storage.match(pattern):
        return paths
    if storage.is_folder(pattern):
        return [pattern]
    folder, name = os.path.split(pattern)
    neighbours = sorted(os.listdir(folder)) if os.path.isdir(folder) else []
    remedy = suggest(name, neighbours, most=5) if neighbours else "Check the path."
    raise InputError(f"No file matches {pattern}. {remedy}")


def spread(inputs: Sequence[_T]) -> list[_T]:
    """The few that are sampled, evenly spaced."""
    return list(inputs[:: -(-len(inputs) // _MOST_SAMPLED)])


def by_split(paths: Sequence[str]) -> dict[str, list[str]]:
    """All are train, unless some names say otherwise."""
    shared = len(posixpath.dirname(_common_start(paths)))
    named = {path: _split_of(path[shared:]) for path in paths}
    if "train" not in named.values():  # Among `ann.csv` and `bob.csv`, Val and Dev are people.
        named = {path: split if split == "test" else None for path, split in named.items()}
    found = {split: [p for p in paths if (named[p] or "train") == split] for split in SPLITS}
    if not found["train"]:
        return {"train": list(paths)}
    return {split: own for split, own in found.items() if own}


def as_config(
    splits: dict[str, list[str]], patterns: Sequence[str]
) -> list[str] | dict[str, list[str]]:
    """The value of `files`. It keeps one of the `patterns` that matches just a split's files."""
    short = {split: _shorten(paths, patterns) for split, paths in splits.items()}
    return short if len(short) > 1 else short["train"]


def _split_of(path: str) -> str | None:
    """The last word counts, as in `train_test_split/test.csv`."""
    return next((_SPLIT_OF_WORD[w] for w in reversed(words(path)) if w in _SPLIT_OF_WORD), None)


def _common_start(texts: Sequence[str]) -> str:
    return os.path.commonprefix(list(texts))  # noqa: RUF071 (characters are meant, not folders)


def _shorten(paths: list[str], patterns: Sequence[str]) -> list[str]:
    candidates = [pattern for pattern in patterns if "*" in pattern]
    if len(paths) > _MOST_LISTED:
        start = _common_start(paths)
        end = _common_start([path[len(start) :][::-1] for path in paths])[::-1]
        candidates += [f"{start}*{end}", f"{start}*/*{end}"]
    return next(([each] for each in candidates if storage.match(each) == sorted(paths)), paths)
