"""The error that users can mend themselves."""

import difflib
from collections.abc import Iterable


class InputError(Exception):
    """The config or the input is wrong. The message names the place, the cause and the remedy."""


def suggest(word: str, choices: Iterable[str], *, most: int = 20) -> str:
    """A sentence that offers the choice nearest to `word`, or else lists the choices."""
    by_lower = {choice.lower(): choice for choice in choices}
    if nearest := difflib.get_close_matches(word.lower(), by_lower, n=1):
        return f"Did you mean '{by_lower[nearest[0]]}'?"
    if not by_lower:
        return "None is expected here."
    names = list(by_lower.values())
    more = f" and {len(names) - most} more" if len(names) > most else ""
    return f"Choose from: {', '.join(names[:most])}{more}."
