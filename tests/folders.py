"""What a folder holds, to compare before and after."""

import os
from pathlib import Path


def contents(folder):
    """By name: a file's bytes, a link's target as text, or None for a folder."""
    found = {}
    for parent, folders, files in os.walk(folder):
        for path in (Path(parent, name) for name in (*folders, *files)):
            content = None if path.is_dir() else path.is_symlink() or path.read_bytes()
            found[str(path.relative_to(folder))] = (
                os.readlink(path) if path.is_symlink() else content
            )
    return found
