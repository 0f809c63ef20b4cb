"""Writes YAML with comments, which PyYAML cannot. Any text survives, as a key or as a value."""

import dataclasses
import re
from collections.abc import Iterator, Mapping
from typing import Any

from launch.terminal import visible

_WIDTH = 100
_PLAIN = re.compile(r"[A-Za-z_/][\w./-]*", re.ASCII)
#: What one YAML loader or another takes for something other than text.
_RESERVED = {"y", "n", "yes", "no", "on", "off", "true", "false", "null"}
#: YAML looks no further than 1,024 characters for the colon of a key.
_LONGEST_KEY = 1000


@dataclasses.dataclass(frozen=True)
class Commented:
    """Holds a one-line value and its comment. If it is `left_out`, all the line is a comment."""

    value: Any
    note: str = ""
    left_out: bool = False


def render(values: Mapping[str, Any], indent: str = "") -> Iterator[str]:
    """Yields a mapping's lines. One within it becomes a block, unless it is `Commented`."""
    for name, entry in values.items():
        key = _inline(name)
        if isinstance(entry, Mapping):
            yield f"{indent}{key}:"
            yield from render(entry, f"{indent}  ")
            continue
        entry = entry if isinstance(entry, Commented) else Commented(entry)
        start = f"{indent}# " if entry.left_out else indent
        note = f"  # {visible(entry.note)}" if entry.note else ""
        if len(key) > _LONGEST_KEY:
            yield f"{start}? {key}"
            key = ""
        line = f"{start}{key}: {_inline(entry.value)}"
        if isinstance(entry.value, list) and len(line) > _WIDTH:
            yield f"{start}{key}: [{note}"
            yield from _wrapped(list(map(_inline, entry.value)), f"{start}  ")
            yield f"{start}]"
        else:
            yield line + note


def _wrapped(items: list[str], start: str) -> Iterator[str]:
    line = ""
    for item in items:
        if line and len(f"{start}{line}{item},") > _WIDTH:
            yield start + line.rstrip()
            line = ""
        line += f"{item}, "
    yield start + line.rstrip()


def _inline(value: Any) -> str:
    if isinstance(value, Mapping):
        pairs = ((_inline(key), _inline(item)) for key, item in value.items())
        marked = (f"{'? ' * (len(key) > _LONGEST_KEY)}{key}: {item}" for key, item in pairs)
        return f"{{{', '.join(marked)}}}"
    if isinstance(value, list):
        return f"[{', '.join(map(_inline, value))}]"
    if not isinstance(value, str):
        return "null" if value is None else str(value).lower()
    if _PLAIN.fullmatch(value) and value.lower() not in _RESERVED:
        return value
    # Within double quotes, YAML knows the escapes that `visible` writes.
    return '"' + visible(re.sub(r'["\\]', r"\\\g<0>", value)) + '"'
