"""Gives each of a few sites a row of its own, with every model scored within the site."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from launch.report import intervals
from launch.report.metrics import Digits, Metric
from launch.report.scores import is_finite
from launch.report.within import AloneComparison, Scores, replicates_of

#: With fewer held-out examples, or with so few blocks that decide them, a site's scores say little.
_FEW_EXAMPLES, _FEW_BLOCKS = 30, 3


class Model(NamedTuple):
    name: str
    colour: str
    scores: Scores


class Site(NamedTuple):
    """Holds a site's row. `outcome` is `better` or `worse` only where its gain is clear."""

    name: str
    train: int
    held_out: int
    has_too_few: bool
    scores: list[str]
    gain: str
    interval: str
    outcome: str


def site_rows(
    samples: Sequence[Mapping[str, Any]],
    models: Sequence[Model],
    metric: Metric,
    alone: AloneComparison | None,
) -> list[Site]:
    """Returns the rows, the largest site first. Sites are numbered unless a sample names them."""
    sizes = samples[0]["sizes"]
    names = next((sample["names"] for sample in samples if "names" in sample), None)
    places = sorted(range(len(sizes)), key=lambda place: -sizes[place])
    return [
        _row(names[place] if names else f"Site {n}", sizes[place], place, models, metric, alone)
        for n, place in enumerate(places, 1)
    ]


def _row(
    name: str,
    train: int,
    place: int,
    models: Sequence[Model],
    metric: Metric,
    alone: AloneComparison | None,
) -> Site:
    clients = [model.scores["each"][place] for model in models]
    own = intervals.averaged(
        intervals.jackknife(replicates_of(model.scores, place, metric)) for model in models
    )
    examples = clients[0]["examples"]
    has_too_few = examples < _FEW_EXAMPLES or _is_shaky(models, place, metric)
    paired = alone.uncertainty_at(place) if alone else None
    digits = Digits(metric, next((x.margin for x in (paired, own) if x and x.variance), None))
    cells = [digits.score(x[metric.key]) if metric.key in x else "-" for x in clients]
    difference = alone.differences.get(place) if alone else None
    if not is_finite(difference):
        return Site(name, train, examples, has_too_few, cells, "-", "", "")
    gain = metric.sign * difference
    interval = digits.interval(gain) if paired and paired.variance else ""
    is_clear = interval and paired and abs(gain) > paired.margin and not has_too_few
    outcome = ("better" if gain > 0 else "worse") if is_clear else ""
    return Site(name, train, examples, has_too_few, cells, digits.gain(gain), interval, outcome)


def _is_shaky(models: Sequence[Model], place: int, metric: Metric) -> bool:
    """Tells whether a handful of examples decide a site's score, as those of a rare class do."""
    sides = [replicates_of(x.scores, place, metric) for x in models if "replicates" in x.scores]
    # A score that is lost with one block gives NaN here, and counts as shaky.
    is_sure = (side and intervals.telling_blocks(side[0]) >= _FEW_BLOCKS for side in sides)
    return bool(sides) and not any(is_sure)
