"""Names the columns of a round's row, so that no plug-in's number takes the place of another."""

import functools
from collections.abc import Mapping

# The controller adds these later, and some only to the rows that it evaluates.
_CONTROLLERS = ("round", "step", "seconds", "examples_per_second")
_GROUPS = ("train/", "validation/", "test/", "train_eval/", "privacy/", "aggregator/", "sampler/")


def of_stage(place: str, name: str) -> str:
    return f"aggregator/{place}/{name}"


def of_sampler(name: str) -> str:
    return f"sampler/{name}"


def shortened(row: Mapping[str, float]) -> dict[str, float]:
    """Gives each plug-in's column its bare name, where that is free.

    Of several stages the last one gets it, which under privacy is the clip of the guarantee.
    """
    return dict(zip(_shortest(tuple(row)), row.values(), strict=True))


@functools.lru_cache
def _shortest(columns: tuple[str, ...]) -> list[str]:
    names: list[str] = []
    for column in reversed(columns):
        name = _bare(column)
        is_taken = name in (*columns, *names, *_CONTROLLERS) or name.startswith(_GROUPS)
        names.append(column if is_taken else name)
    return names[::-1]


def _bare(column: str) -> str:
    if column.startswith("aggregator/"):
        return column.split("/", 2)[2]
    return column.removeprefix("sampler/")
