"""Finds the modules that a user's file imports from its own folder."""

import ast
import os
import sys
from collections.abc import Iterator
from importlib.machinery import PathFinder
from pathlib import Path

from fedbeam_guard import PACKAGES

_INSTALLED = ("site-packages", "dist-packages")


def of(file: Path) -> list[Path]:
    """Returns the files that `file`'s imports reach, directly or not. A package goes whole."""
    folder = file.parent
    # Whatever is installed wins over a user's module of its name.
    installed = [entry for entry in sys.path if os.path.basename(entry) in _INSTALLED]
    seen = {*sys.stdlib_module_names, *PACKAGES, "fedbeam_guard"}
    reached, unread = [], [file]
    while unread:
        for name in set(_imported(unread.pop())) - seen:
            seen.add(name)
            modules = [*folder.glob(f"{name}.py"), *folder.glob(f"{name}/**/*.py")]
            # A plain folder of that name, such as `data`, has a spec too, but no origin.
            if modules and not getattr(PathFinder.find_spec(name, installed), "origin", None):
                reached += modules
                unread += modules
    return sorted(reached)


def _imported(file: Path) -> Iterator[str]:
    try:
        tree = ast.parse(file.read_bytes())
    except (OSError, SyntaxError, ValueError):
        return  # Whoever imports it says what is wrong.
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name.partition(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            yield node.module.partition(".")[0]
