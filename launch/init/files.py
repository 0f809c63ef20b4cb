"""Gives files to splits by name, and writes `files`."""

import os
import posixpath
import re
from collections.abc import Sequence

from pipeline.errors import InputError
from pipeline.prepared.manifest import SPLITS
from pipeline.sources.files import find

_SPLIT_OF_WORD = {
    **dict.fromkeys(["train", "training"], "train"),
    **dict.fromkeys(["validation", "valid", "val", "dev"], "validation"),
    **dict.fromkeys(["test", "testing", "t10k"], "test"),
}
#: More files than this are written as a pattern, if one matches just them.
_MOST_LISTED = 8


def words(name: str) -> list[str]:
    """Returns the lower-case words of `userId`, `user_id` or `User ID`."""
    return [word.lower() for word in re.findall(r"t10k|[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)]


def by_split(paths: Sequence[str]) -> dict[str, list[str]]:
    """Groups `paths` by split. All are train, unless some names say otherwise."""
    shared = len(posixpath.dirname(_common_start(paths)))
    named = {path: _split_of(path[shared:]) for path in paths}
    if "train" not in named.values():  # Among `ann.csv` and `bob.csv`, Val and Dev are people.
        named = {path: split if split == "test" else None for path, split in named.items()}
    groups = {split: [p for p in paths if (named[p] or "train") == split] for split in SPLITS}
    if not groups["train"]:
        return {"train": list(paths)}
    return {split: own for split, own in groups.items() if own}


def as_config(
    splits: dict[str, list[str]], patterns: Sequence[str]
) -> list[str] | dict[str, list[str]]:
    """Returns the value of `files`.

    It keeps one of the `patterns` that matches just a split's files.
    """
    short = {split: _shorten(paths, patterns) for split, paths in splits.items()}
    return short if len(short) > 1 else short["train"]


def _split_of(path: str) -> str | None:
    """Returns the split that `path` names last, as in `train_test_split/test.csv`."""
    return next((_SPLIT_OF_WORD[w] for w in reversed(words(path)) if w in _SPLIT_OF_WORD), None)


def _common_start(texts: Sequence[str]) -> str:
    return os.path.commonprefix(list(texts))  # noqa: RUF071 (characters are meant, not folders)


def _shorten(paths: list[str], patterns: Sequence[str]) -> list[str]:
    candidates = [pattern for pattern in patterns if pattern not in paths]
    if len(paths) > _MOST_LISTED:
        start = _common_start(paths)
        end = _common_start([path[len(start) :][::-1] for path in paths])[::-1]
        candidates += [f"{start}*{end}", f"{start}*/*{end}"]
    return next(([each] for each in candidates if _files(each) == sorted(paths)), paths)


def _files(pattern: str) -> list[str]:
    try:
        return sorted(find(pattern, ""))
    except InputError:
        return []
