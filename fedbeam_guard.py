"""Explains the clash when a user's own `models` or `pipeline` hides fedbeam's.

`python -m` puts the working folder first on the path, and our package names are common ones. This
module stands outside those packages because any of them may be the hidden one.
"""

import importlib.util
import sys
from pathlib import Path

PACKAGES = ("pipeline", "models", "training", "federated", "launch")


def require(*packages: str) -> None:
    """Stops unless importing each of `packages` would give fedbeam's own."""
    home = Path(__file__).resolve().parent
    for name in packages:
        spec = importlib.util.find_spec(name)
        if spec is None or spec.origin is None or Path(spec.origin).resolve().parent == home / name:
            continue
        message = (
            f"{spec.origin} hides fedbeam's own `{name}` package. Rename it, work from another "
            "folder, or start Python with -P, which keeps the working folder off the path."
        )
        if sys.argv[:1] != ["-m"]:  # Python holds "-m" there while it looks for the module to run.
            raise ImportError(message)
        print(f"error: {message}", file=sys.stderr)
        raise SystemExit(2)
