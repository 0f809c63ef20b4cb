"""Keeps the numbers that a user's code reports apart from ours."""

from collections.abc import Collection, Mapping
from typing import Any


def apart(own: Mapping[str, Any], taken: Collection[str]) -> dict[str, Any]:
    """Returns the user's `own` entries, with `own_` before each name that is `taken`."""

    def free(name: str) -> str:
        name = f"own_{name}"
        return free(name) if name in own or name in taken else name

    return {free(name) if name in taken else name: value for name, value in own.items()}
