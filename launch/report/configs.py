"""Finds the keys in which the runs' configs differ."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from launch.report.series import Series, grouped
from launch.terminal import shorten

#: Below keys such as `data.features.age`, all that differs shares a line.
_DEPTH = 3
_LONGEST = 200

#: Each value as text, with the series that have it.
Values = list[tuple[str, list[Series]]]


def differing(series: Sequence[Series]) -> dict[str, Values]:
    """Returns the values that differ, by dotted key.

    A section counts only among the runs that have it.
    """
    by_key: dict[str, Values] = {}
    for section in ("seed", "data", "model", "central", "federated"):
        having = [each for each in series if section in each.first.config]
        values = [_section(each, section) for each in having]
        for key, differing in _walk(section, values):
            pairs = grouped(zip(map(_show, differing), having, strict=True), lambda pair: pair[0])
            if len(pairs) > 1:  # An older run lacks the keys that were added since.
                by_key[key] = [(shorten(p[0][0], _LONGEST), [each for _, each in p]) for p in pairs]
    return by_key


def _section(series: Series, name: str) -> Any:
    if name == "seed":
        return ", ".join(str(run.config["seed"]) for run in series.runs)
    return series.first.config[name]


def _walk(key: str, values: Sequence[Any]) -> Iterator[tuple[str, Sequence[Any]]]:
    if _all_equal(values):
        return
    if all(isinstance(value, list) and len(value) == 1 for value in values):
        yield from _walk(key, [value[0] for value in values])  # As the one aggregator of each.
    elif not all(isinstance(value, Mapping) for value in values):
        yield key, values
    else:
        names = dict.fromkeys(name for value in values for name in value)
        parts = {name: [value.get(name) for value in values] for name in names}
        changed = [name for name in names if not _all_equal(parts[name])]
        if key.count(".") + 1 < _DEPTH or len(changed) == 1:
            for name in changed:
                yield from _walk(f"{key}.{name}", parts[name])
        elif changed:
            yield key, [{name: value.get(name) for name in changed} for value in values]


def _all_equal(values: Sequence[Any]) -> bool:
    return all(value == values[0] for value in values)


def _show(value: Any, *, is_inner: bool = False) -> str:
    """Spells a value much as YAML would on one line, less the keys that are not set."""
    if isinstance(value, Mapping):
        text = ", ".join(
            f"{k}: {_show(x, is_inner=True)}" for k, x in value.items() if x is not None
        )
        return f"{{{text}}}" if is_inner else text or "not set"
    if isinstance(value, list):
        return f"[{', '.join(_show(item, is_inner=True) for item in value)}]"
    if isinstance(value, bool):
        return str(value).lower()
    return "not set" if value is None else str(value)
