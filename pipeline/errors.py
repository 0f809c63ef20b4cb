"""Defines the errors that end a command with one message."""

import difflib
from collections.abc import Iterable


class InputError(Exception):
    """Signals wrong config or input. The message names the place, the cause and the remedy."""


class Diverged(InputError):
    """Signals that training has blown up. It ends a run, but only one trial of a search."""


class StoreError(OSError):
    """Signals that an object store does not answer, or keeps failing. The data may be sound."""


class Terminated(Exception):
    """Signals that a SIGTERM stopped the work at a point from which it can go on."""

    def __str__(self) -> str:
        return f"stopped by SIGTERM {self.args[0]}. Run the same command again to go on."


def suggest(word: str, choices: Iterable[str], *, most: int = 20) -> str:
    """Returns a sentence that offers the choice nearest to `word`, or else lists the choices."""
    by_lower = {choice.lower(): choice for choice in choices}
    if nearest := difflib.get_close_matches(word.lower(), by_lower, n=1):
        return f"Did you mean '{by_lower[nearest[0]]}'?"
    if not by_lower:
        return "None is expected here."
    names = list(by_lower.values())
    more = f" and {len(names) - most} more" if len(names) > most else ""
    return f"Choose from: {', '.join(names[:most])}{more}."
