"""Matches the names in a file with those in the config."""

import functools
import re
import unicodedata
from collections.abc import Collection, Iterable, Sequence

from pipeline.errors import InputError, suggest
from pipeline.sources.base import Column


@functools.lru_cache(maxsize=1 << 12)
def loose(name: str) -> str:
    """Normalizes a name, so that `First Name` and `first_name` are the same."""
    name = unicodedata.normalize("NFC", name).casefold()
    return re.sub(r"^#\s*(?=\S)|[\s_]+", "", name) or name


def locate(
    columns: Sequence[Column], names: Sequence[str], where: str, remedy: str = "Rename one."
) -> dict[str, int]:
    """Returns each column's place among `names`, which stand at `where`. An exact match wins.

    Args:
        remedy: What to advise where two columns have the name.
    """
    exact: dict[str, list[int]] = {}
    near: dict[str, list[int]] = {}
    for place, name in enumerate(names):
        exact.setdefault(name, []).append(place)
        near.setdefault(loose(name), []).append(place)

    places = {}
    for column in columns:
        matches = exact.get(column.name) or near.get(loose(column.name), [])
        asked = f", which {column.key} asks for" if column.key else ""
        if not matches:
            nearest = suggest(column.name, [name[:80] for name in names if name])
            raise InputError(f"{where}: there is no column '{column.name}'{asked}. {nearest}")
        if len(matches) > 1:
            raise InputError(
                f"{where}: columns {matches[0] + 1} and {matches[1] + 1} are both named "
                f"'{column.name}'{asked}. {remedy}"
            )
        places[column.name] = matches[0]
    return places


def spell(
    columns: Sequence[Column], rows: Iterable[Iterable[str]], path: str, optional: Collection[str]
) -> dict[str, str]:
    """Returns each column's name as the file spells it, where each row names its own.

    Args:
        rows: The names in each of the file's first rows.
        optional: The columns that may be in none of them.
    """
    wanted = {column.name for column in columns}
    seen: dict[str, None] = {}
    for names in rows:
        seen.update(dict.fromkeys(names))
        if seen.keys() >= wanted:
            return {name: name for name in wanted}
    names, near = list(seen), set(map(loose, seen))
    present = [c for c in columns if loose(c.name) in near or c.name not in optional]
    try:
        places = locate(present, names, path)
    except InputError as error:
        if all(loose(column.name) in near for column in present):
            raise
        raise InputError(
            f"{error} If a file's first rows may all lack it, list it in data.source.optional."
        ) from None
    return {name: names[places[name]] if name in places else name for name in wanted}
