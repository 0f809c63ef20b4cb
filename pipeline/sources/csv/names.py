"""Matches the names in a header with those in the config."""

import re
import unicodedata
from collections.abc import Sequence

from pipeline.errors import InputError, suggest
from pipeline.sources.base import Column


def loose(name: str) -> str:
    """What stays of a name however it is typed: `First Name` and `first_name` are the same."""
    name = unicodedata.normalize("NFC", name).casefold()
    return re.sub(r"^#\s*(?=\S)|[\s_]+", "", name) or name


def locate(columns: Sequence[Column], names: Sequence[str], where: str) -> dict[str, int]:
    """Each column's place among `names`, which are found at `where`. An exact match wins."""
    exact: dict[str, list[int]] = {}
    near: dict[str, list[int]] = {}
    for place, name in enumerate(names):
        exact.setdefault(name, []).append(place)
        near.setdefault(loose(name), []).append(place)

    places = {}
    for column in columns:
        found = exact.get(column.name) or near.get(loose(column.name), [])
        asked = f", which {column.key} asks for" if column.key else ""
        if not found:
            nearest = suggest(column.name, [name[:80] for name in names if name])
            raise InputError(f"{where}: there is no column '{column.name}'{asked}. {nearest}")
        if len(found) > 1:
            raise InputError(
                f"{where}: columns {found[0] + 1} and {found[1] + 1} are both named "
                f"'{column.name}'{asked}. Rename one, or skip the header with "
                "data.source.skip_lines and give other names in data.source.columns."
            )
        places[column.name] = found[0]
    return places
