"""Writes and reads JSON with its own checksum, for files in which a flipped bit changes answers."""

import hashlib
import json
from collections.abc import Mapping
from typing import Any

KEY = "fedbeam_sha256"


def dumps(values: Mapping[str, Any]) -> bytes:
    text = json.dumps({KEY: _checksum(values), **values}, indent=2, ensure_ascii=False)
    return f"{text}\n".encode(errors="backslashreplace")


def loads(content: bytes | str) -> dict[str, Any]:
    """Parses and checks `content`. Raises ValueError if it is damaged.

    A file may lack the checksum, as the first ones did.
    """
    values = json.loads(content)
    if not isinstance(values, dict):
        raise ValueError("it is no mapping")
    if KEY in values and values.pop(KEY) != _checksum(values):
        raise ValueError("it fails its checksum")
    return values


def _checksum(values: Mapping[str, Any]) -> str:
    """Hashes the values and their order, so that other line ends or indents do no harm."""
    return hashlib.sha256(json.dumps(values).encode()).hexdigest()
