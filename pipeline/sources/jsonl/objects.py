"""Parses JSON objects, and finds their values by dotted name.

Numbers stay strings, as they were typed: no id is rounded, and a cell reads as it does in a CSV.
Arrow's JSON reader cannot do that, and refuses a whole block for one bad row.
"""

import functools
import json
from collections.abc import Iterator, Sequence
from typing import Any

from pipeline.sources.base import MAX_COLUMNS
from pipeline.sources.encoding import NOT_TEXT
from pipeline.sources.jsonl import brackets

MAX_DEPTH = 64

Object = dict[str, Any]

#: The items of a list this short are offered as columns, as in `x.4`.
_NAMED_ITEMS = 20
_DECODER = json.JSONDecoder(
    parse_int=str,
    parse_float=str,
    parse_constant=lambda word: None if word == "NaN" else word,  # As Python writes a gap.
    strict=False,
)


def parse(data: bytes) -> Object:
    """Parses one object. Raises ValueError with the reason to reject it."""
    if 0 in data:
        raise ValueError(NOT_TEXT)
    if data.count(b"{") + data.count(b"[") > MAX_DEPTH and brackets.depth(data) > MAX_DEPTH:
        raise ValueError(f"is nested deeper than the limit of {MAX_DEPTH} levels")
    text = data.decode()
    try:
        value, end = _DECODER.raw_decode(text)
    except json.JSONDecodeError as error:
        cause = error.msg[0].lower() + error.msg[1:].removesuffix(" at")
        raise ValueError(f"is not JSON: {cause} at character {error.pos + 1}") from None
    if type(value) is not dict:
        raise ValueError("is not a JSON object")
    if end < len(text) and text[end:] != ",":
        raise ValueError(f"goes on after its JSON object, at character {end + 1}")
    if len(value) > MAX_COLUMNS:
        raise ValueError(f"has {len(value):,} keys, above the limit of {MAX_COLUMNS:,}")
    return value


def column(objects: Sequence[Object], name: str) -> list[Any]:
    """Returns each object's value under a dotted name; None where it has none."""
    if "." not in name:
        return [each.get(name) for each in objects]
    return [_find(each, name) for each in objects]


def names(value: Any, *, leaves: bool, prefix: str = "") -> Iterator[str]:
    """Yields the dotted names in a value: all that can be asked for, or only the `leaves`."""
    if type(value) is dict:
        for key, inner in value.items():
            if not (leaves and _has_keys(inner)):
                yield prefix + key
            if type(inner) in (dict, list):
                yield from names(inner, leaves=leaves, prefix=f"{prefix}{key}.")
    elif type(value) is list:
        for place, item in enumerate(value[:_NAMED_ITEMS]):
            if type(item) is dict:
                yield from names(item, leaves=leaves, prefix=prefix)
            if not leaves:
                yield f"{prefix}{place}"
                if type(item) is dict:
                    yield from names(item, leaves=leaves, prefix=f"{prefix}{place}.")


def _has_keys(value: Any) -> bool:
    return type(value[0] if type(value) is list and value else value) is dict


def _find(value: Any, name: str) -> Any:
    if type(value) is dict:
        if name in value:  # A key may hold dots itself.
            return value[name]
        for head, tail in _splits(name):
            if head in value:
                return _find(value[head], tail)
    elif type(value) is list:
        head, _, tail = name.partition(".")
        if not head.isdecimal():
            return [_find(item, name) for item in value]
        if int(head) < len(value):
            return _find(value[int(head)], tail) if tail else value[int(head)]
    return None


@functools.cache
def _splits(name: str) -> list[tuple[str, str]]:
    """Returns the ways to part a name at a dot, the longest head first."""
    return [(name[:dot], name[dot + 1 :]) for dot in range(len(name))[::-1] if name[dot] == "."]
