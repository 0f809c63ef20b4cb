"""Lists the settings that `--grid` and `--random` describe."""

import itertools
import math
import random as draw
import re
from collections.abc import Callable, Sequence

from pipeline import config_yaml
from pipeline.errors import InputError

#: A value for each swept key, as YAML text, in the order of the flags.
Point = dict[str, str]

DRAWS = 10
_RANGE = re.compile(r"\s*(\w+)\((.*)\)\s*")


def points(
    grid: Sequence[str], random: Sequence[str], draws: int | None, seed: int, *, most: int
) -> list[Point]:
    """Returns each point of the grid with each draw.

    More `draws` or keys keep the earlier draws.
    """
    if draws and not random:
        raise InputError("--draws: there is nothing to draw. Add --random KEY=RANGE.")
    axes = {key: _choices(flag, text) for flag, key, text in _split("--grid", grid)}
    ranges = {key: _sampler(flag, text) for flag, key, text in _split("--random", random)}
    _check_keys([text.partition("=")[0].strip() for text in (*grid, *random)])
    draws = (draws or DRAWS) if random else 1
    if (count := draws * math.prod(map(len, axes.values()))) > most:
        raise InputError(
            f"the sweep has {count:,} settings, and may have {most:,} with these repeats. Try "
            "fewer values, or --random."
        )
    drawn = dict.fromkeys(
        tuple(pick(draw.Random(f"{seed} {number} {key}")) for key, pick in ranges.items())
        for number in range(draws)
    )
    return [
        dict(zip((*axes, *ranges), (*fixed, *values), strict=True))
        for values in drawn
        for fixed in itertools.product(*axes.values())
    ]


def _split(flag: str, texts: Sequence[str]) -> list[tuple[str, str, str]]:
    """Returns, for each flag, what messages call it, its key, and its values."""
    parsed = []
    for text in texts:
        key, equals, values = text.partition("=")
        if not (equals and all(key.strip().split(".")) and values.strip()):
            raise InputError(f"{flag} {text}: write it as in {flag} federated.batch_size=10,20.")
        parsed.append((f"{flag} {key.strip()}", key.strip(), values))
    return parsed


def _check_keys(keys: Sequence[str]) -> None:
    if "seed" in keys:
        raise InputError("seed cannot be swept, as the best seed means nothing. Use --repeats.")
    for earlier, later in itertools.combinations(keys, 2):
        if f"{earlier}.".startswith(f"{later}."):
            raise InputError(f"{later} would replace {earlier}. Put it first, or give only one.")


def _choices(flag: str, text: str) -> list[str]:
    """Returns the items of a YAML list without its brackets, each as it was typed."""
    if (match := _RANGE.fullmatch(text)) and match[1] in _RANGES:
        raise InputError(f"{flag}: a range is for --random. List the values, as in 0.1,0.01.")
    listed = f"[{text}]"
    values = config_yaml.parse(listed, flag)
    if not isinstance(values, list):
        raise InputError(f"{flag}: its brackets do not pair up. Check them.")
    items = config_yaml.typed_items(listed)
    for (_, one), (item, other) in itertools.combinations(zip(items, values, strict=True), 2):
        if one == other and isinstance(one, bool) == isinstance(other, bool):
            raise InputError(f"{flag}: {item} is given twice. Remove one.")
    return items


def _sampler(flag: str, text: str) -> Callable[[draw.Random], str]:
    if not (match := _RANGE.fullmatch(text)):
        choices = _choices(flag, text)
        return lambda rng: choices[int(rng.random() * len(choices))]
    kind, bounds = match[1], config_yaml.parse(f"[{match[2]}]", flag)
    allowed = int if kind == "int" else int | float
    are_numbers = all(isinstance(x, allowed) and not isinstance(x, bool) for x in bounds)
    if not (kind in _RANGES and len(bounds) == 2 and are_numbers and bounds[0] < bounds[1] < 1e300):
        raise InputError(
            f"{flag}: write a range as uniform(0, 0.5), log(1e-4, 0.1) or int(1, 5), low end first."
        )
    if kind == "log" and bounds[0] <= 0:
        raise InputError(f"{flag}: a log range must lie above 0.")
    low, high = bounds
    # Only `random` itself is promised to stay the same from one Python to the next.
    return lambda rng: repr(min(max(_RANGES[kind](low, high, rng.random()), low), high))


def _rounded(value: float, spread: float) -> float:
    """Rounds `value` to about a thousandth of `spread`, so that it is short to type."""
    return round(value, 3 - math.floor(math.log10(spread)))


def _log(low: float, high: float, share: float) -> float:
    value = low * (high / low) ** share
    return _rounded(value, min(value, high - low))


_RANGES: dict[str, Callable[[float, float, float], float]] = {
    "uniform": lambda low, high, share: _rounded(low + share * (high - low), high - low),
    "log": _log,
    "int": lambda low, high, share: low + int(share * (high - low + 1)),
}
