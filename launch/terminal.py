"""Shows users' text in a terminal as text: nothing in it can move the cursor or hide a line."""

import unicodedata
from collections.abc import Collection, Iterable, Sequence


def visible(text: str) -> str:
    """Spells out control characters, line breaks and marks of direction as Python does."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def shorten(text: str, most: int) -> str:
    return text if len(text) <= most else f"{text[: most - 3]}..."


def plural(count: int, noun: str, nouns: str = "") -> str:
    return f"{count:,} {noun if count == 1 else nouns or f'{noun}s'}"


def table(rows: Iterable[Sequence[str]], *, right: Collection[int] = ()) -> str:
    """Lines the cells up in columns; those whose place is in `right` on their right edge."""
    cells = [list(map(visible, row)) for row in rows]
    widths = [max(map(_width, column)) for column in zip(*cells, strict=True)]

    def pad(place: int, cell: str) -> str:
        gap = " " * (widths[place] - _width(cell))
        return gap + cell if place in right else cell + gap

    return "\n".join("  ".join(pad(*each) for each in enumerate(row)).rstrip() for row in cells)


def _width(text: str) -> int:
    spacing = (c for c in text if unicodedata.category(c) not in ("Mn", "Me"))
    return sum(2 if unicodedata.east_asian_width(c) in "WF" else 1 for c in spacing)
