"""Finds which columns the files share, and what sort of cell each holds."""

import contextlib
from collections import Counter
from collections.abc import Callable, Sequence

import pyarrow as pa

from launch.init.excerpt import Excerpt
from pipeline.errors import InputError
from pipeline.sources.base import Column, Kind
from pipeline.sources.names import loose

#: A kind is wrong for a column if it rejects more than this share of the rows.
_REJECTED = 0.02
_OTHER_KINDS: tuple[Kind, ...] = ("numbers", "texts", "image_shape")


def shared_names(by_path: dict[str, list[str]]) -> tuple[list[str], dict[str, str]]:
    """Returns the columns that can be asked of every file, and why each of the others cannot."""
    every = dict.fromkeys(name for names in by_path.values() for name in names)
    faults: dict[str, str] = {}
    for path, names in by_path.items():
        counts, near = Counter(names), set(map(loose, names))
        faults |= {name: f"is not in {path}" for name in every if loose(name) not in near}
        faults |= {name: "is the name of several columns" for name in names if counts[name] > 1}
    first = next(iter(by_path.values()))
    return [name for name in first if name not in faults], faults


def compound(
    read: Callable[[Sequence[Column]], Excerpt], names: Sequence[str]
) -> dict[str, tuple[Kind, pa.Array] | None]:
    """Returns the kind and first cells of each column that does not hold single values.

    A column that fits no kind maps to None.
    """
    most = read([]).rejected_share + _REJECTED

    def attempt(group: Sequence[str], kind: Kind) -> dict[str, pa.Array] | None:
        with contextlib.suppress(InputError):
            excerpt = read([Column(name, kind) for name in group])
            return excerpt.columns if excerpt.rejected_share <= most else None
        return None

    def search(group: Sequence[str]) -> dict[str, tuple[Kind, pa.Array] | None]:
        """Finds the compound columns by bisection, which takes few reads."""
        if attempt(group, "text") is not None:
            return {}
        if len(group) > 1:
            return search(group[: len(group) // 2]) | search(group[len(group) // 2 :])
        fitting = ((kind, own[group[0]]) for kind in _OTHER_KINDS if (own := attempt(group, kind)))
        return {group[0]: next(fitting, None)}

    return search(names)
