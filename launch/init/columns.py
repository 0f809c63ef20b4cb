"""Finds which columns the files share, and what sort of cell each holds."""

import contextlib
from collections import Counter
from collections.abc import Callable, Sequence

import pyarrow as pa

from launch.init.excerpt import Read
from pipeline.errors import InputError
from pipeline.sources.base import Column, Kind
from pipeline.sources.names import loose

#: A kind is wrong for a column if it rejects more than this share of the rows.
_REJECTED = 0.02
_OTHER_KINDS: tuple[Kind, ...] = ("numbers", "texts", "image_shape")


def shared_names(by_path: dict[str, list[str]]) -> tuple[list[str], dict[str, str]]:
    """The columns that can be asked of every file, and why each of the others cannot."""
    every = dict.fromkeys(name for names in by_path.values() for name in names)
    faults: dict[str, str] = {}
    for path, names in by_path.items():
        counts, near = Counter(names), set(map(loose, names))
        faults |= {name: f"is not in {path}" for name in every if loose(name) not in near}
        faults |= {name: "is the name of several columns" for name in names if counts[name] > 1}
    first = next(iter(by_path.values()))
    return [name for name in first if name not in faults], faults


def compound(
    read: Callable[[Sequence[Column]], Read], names: Sequence[str]
) -> dict[str, tuple[Kind, pa.Array] | None]:
    """The columns that are not single values, with their kind and first cells; None if no kind."""
    most = read([]).rejected_share + _REJECTED

    def attempt(group: Sequence[str], kind: Kind) -> dict[str, pa.Array] | None:
        with contextlib.suppress(InputError):
            found = read([Column(name, kind) for name in group])
            return found.columns if found.rejected_share <= most else None
        return None

    def search(group: Sequence[str]) -> dict[str, tuple[Kind, pa.Array] | None]:
        """Halving finds a few such columns among many in a few reads."""
        if attempt(group, "text") is not None:
            return {}
        if len(group) > 1:
            return search(group[: len(group) // 2]) | search(group[len(group) // 2 :])
        found = ((kind, own[group[0]]) for kind in _OTHER_KINDS if (own := attempt(group, kind)))
        return {group[0]: next(found, None)}

    return search(names)
