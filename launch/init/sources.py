"""Guesses `data.source` from the first bytes of the files."""

import re
from collections.abc import Collection, Sequence
from typing import Any

from launch.init import files
from pipeline import schema, storage
from pipeline.errors import InputError
from pipeline.sources import SOURCES
from pipeline.sources.base import Source
from pipeline.sources.csv import CsvSource, header
from pipeline.sources.files import find, partitions
from pipeline.sources.formats import format_of
from pipeline.sources.table import evenly_spaced

_IMAGE = re.compile(r"(?i)\.(jpe?g|jfif|png|gif|bmp|webp|tiff?|p[bgp]m)$")


def build(keys: dict[str, Any]) -> Source:
    kind = SOURCES.find(keys["format"], "data.source.format")
    return schema.validate(kind, keys, "data.source")


def guess_source(patterns: Sequence[str], given: dict[str, Any]) -> dict[str, Any]:
    """Returns the guessed `format` and `files`, with the keys that the user has `given`."""
    if len(patterns) == 1 and storage.exists(f"{patterns[0]}/dataset_info.json"):
        return {"format": "tfds", "directory": patterns[0], **given}
    matches = (_by_class(each) or find(each, "FILE") for each in patterns)
    paths = list(dict.fromkeys(path for own in matches for path in own))
    format = given.get("format") or _common_format(paths, given.get("encoding"))
    keys = {"format": format, "files": files.as_config(files.by_split(paths), patterns)}
    if format == "text" and storage.is_folder(paths[0]):
        keys["unit"] = "document"
    return keys | given


def first_row(keys: dict[str, Any], named: Collection[str]) -> Sequence[str] | None:
    """Returns the first row of delimited text that has no header; None for any other source."""
    source = build(keys)
    if not isinstance(source, CsvSource) or source.columns:
        return None
    layout = source.layout(source.inputs()[0], [])
    return None if header.has_header(layout, named) else layout.names


def _by_class(folder: str) -> list[str]:
    """Returns a folder of images or documents as one input, or one a split; else nothing."""
    names = list(storage.listing(folder)) if storage.is_folder(folder) else []
    images = [name for name in names if _IMAGE.search(name)]
    documents = [name for name in names if "/" in name and name.endswith((".txt", ".txt.gz"))]
    own = max(images, documents, key=len)
    if not own or 2 * len(own) < len(names) or any(map(partitions, own[:1])):
        return []
    tops = sorted({f"{folder}/{name.partition('/')[0]}" for name in own if name.count("/") > 1})
    if len(tops) == 1 and all(name.count("/") > 1 for name in own):
        return _by_class(tops[0])  # As an archive wraps its content in one folder.
    splits = files.by_split(tops) if tops else {}
    return tops if len(splits) == len(tops) > 1 else [folder]


def _common_format(paths: Sequence[str], encoding: str | None) -> str:
    by_format = {_format(path, encoding): path for path in reversed(evenly_spaced(paths))}
    if len(by_format) > 1 and set(by_format) != {"csv", "xlsx"}:
        examples = " and ".join(f"{path} like {format}" for format, path in by_format.items())
        raise InputError(
            f"The files look unlike each other: {examples}. Name only the files of one table, or "
            "give --set data.source.format=FORMAT."
        )
    return next(iter(by_format))


def _format(path: str, encoding: str | None) -> str:
    if storage.is_folder(path):
        return "images" if any(map(_IMAGE.search, storage.listing(path))) else "text"
    if _IMAGE.search(path):
        raise InputError(f"{path} is one image. Name the folder that holds a subfolder a class.")
    return format_of(path, encoding)
