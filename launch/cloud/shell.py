"""Writes Bash, in which whatever a user gave stays text."""

import shlex
import sys
from collections.abc import Iterable

from launch.cloud import wheel


class Unquoted(str):
    """Marks a word that the shell is to expand, such as `"$work"`. Any other is quoted."""


def line(words: Iterable[str]) -> str:
    return " ".join(word if isinstance(word, Unquoted) else shlex.quote(word) for word in words)


def wrapped(words: Iterable[str], indent: str = "") -> str:
    """Returns a command quoted over several lines, for people to read."""
    lines = [""]
    for word in (line([word]) for word in words):
        if lines[-1] and len(indent + lines[-1] + word) > 92:
            lines.append("")
        lines[-1] += f" {word}" if lines[-1] else word
    return f" \\\n{indent}    ".join(lines)


def python(module: str, *arguments: str) -> list[str]:
    """Returns a command that runs a module of this copy of fedbeam, installed or not.

    The command works from any folder.
    """
    is_checkout = (wheel.ROOT / "pyproject.toml").exists()
    path = [Unquoted(f"PYTHONPATH={shlex.quote(str(wheel.ROOT))}${{PYTHONPATH:+:$PYTHONPATH}}")]
    return [*path * is_checkout, sys.executable, "-P", "-m", module, *arguments]
