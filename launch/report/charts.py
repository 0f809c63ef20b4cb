"""Plots learning curves, and scores against epsilon."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from launch.report import scores
from launch.report.metrics import BASELINES, Metric, metrics_among
from launch.report.plot import Level, Line, Plot, Show, show_bytes, show_count, show_percent
from launch.report.scores import is_finite
from launch.report.series import Point, Series

_EPSILON = "privacy/epsilon"
#: What a chart's title and its axis say of each.
_AXES = {
    "round": ("round", "Rounds"),
    "seconds": ("time", "Seconds of training"),
    "bytes": ("traffic", "Bytes sent, down and up"),
    "passes": ("passes", "Passes over the training data"),
    _EPSILON: ("epsilon", "Epsilon spent so far"),
}
#: Where one curve is this many times as long as another, a linear axis would hide the shorter.
_LOG_RATIO = 15


class Curves(NamedTuple):
    """Holds the plots of the `main` metric by every axis, and of the `others` by passes."""

    main: list[Plot]
    others: list[Plot]


def ticks_of(metric: Metric) -> Show:
    return show_percent if metric.percent else show_count


def learning_curves(series: Sequence[Series]) -> Curves:
    if not (columns := list(_columns(series))):
        return Curves([], [])
    main = (_curves(series, *columns[0], axis) for axis in _AXES if axis != _EPSILON)
    others = (_curves(series, split, metric, "passes") for split, metric in columns[1:])
    return Curves(list(filter(None, main)), list(filter(None, others)))


def epsilon_charts(series: Sequence[Series]) -> list[Plot]:
    """Plots scores by epsilon, for the runs scored on the same rows as the first private one."""
    if not (first := next((each for each in series if each.first.is_private), None)):
        return []
    series = [each for each in series if each.held_out == first.held_out]
    private = [each for each in series if each.first.is_private]
    column = next(_columns(private), None)
    along = column and _curves(series, *column, _EPSILON)
    # A single dot would add nothing to the curve that ends in it.
    final = _by_epsilon(series, first) if len(private) > 1 or not along else None
    return list(filter(None, [final, along]))


def _columns(series: Sequence[Series]) -> Iterator[tuple[str, Metric]]:
    """Yields each split and metric for which some run has a finite value, most telling first."""
    rows = (row for each in series for run in each.runs for row in run.rows)
    columns = {column for row in rows for column, value in row.items() if is_finite(value)}
    for split in ("validation", "test", "train"):
        keys = {name.removeprefix(f"{split}/") for name in columns if name.startswith(f"{split}/")}
        for metric in metrics_among(keys & {"loss"} if split == "train" else keys):
            if metric.key.partition("_")[0] not in BASELINES:
                yield split, metric


def _curves(series: Sequence[Series], split: str, metric: Metric, axis: str) -> Plot | None:
    """Plots a metric. A run that lacks `axis`, as a central one lacks rounds, is a level line."""
    column, lines, levels = f"{split}/{metric.key}", [], []
    for each in series:
        if points := each.curve(column, axis):
            lines.append(Line(each.name, each.colour, points))
        elif each.result and (points := each.curve(column, "passes")):
            levels.append(Level(each.name, each.colour, points[-1].y))
    for name in BASELINES:
        curves = (each.curve(f"{split}/{name}_{metric.key}", "passes") for each in series)
        levels += [Level(name, "plain", y) for y in sorted({c[-1].y for c in curves if c})]
    ends, (by, x_title) = [line.points[-1].x for line in lines], _AXES[axis]
    return Plot.of(
        f"{split.title()} {metric.title} by {by}",
        x_title,
        lines,
        levels,
        show_x=show_bytes if axis == "bytes" else show_count,
        show_y=ticks_of(metric),
        log=bool(ends) and max(ends) > _LOG_RATIO * min(ends) > 0,
    )


def _by_epsilon(series: Sequence[Series], first: Series) -> Plot | None:
    if not (headline := first.result and scores.headline(first.result)):
        return None
    (split, metric), lines, levels = headline, [], []
    for each in series:
        values = each.scores(split, metric.key)
        if not each.result or scores.diverged(each.result) or not all(map(is_finite, values)):
            continue
        mean, spent = each.result[split][metric.key], each.first.privacy
        if not spent:
            levels.append(Level(each.name, each.colour, mean))
        elif epsilon := (spent.get("simulated") or spent)["epsilon"]:
            is_simulated = bool(spent.get("simulated"))
            name = each.name + " (simulated epsilon, no guarantee)" * is_simulated
            point = Point(epsilon, mean, min(values), max(values))
            lines.append(Line(name, each.colour, [point], joined=False, hollow=is_simulated))
    ends = [line.points[0].x for line in lines]
    return Plot.of(
        f"Final {split} {metric.title} by epsilon",
        "Epsilon: less is more private",
        lines,
        levels,
        show_y=ticks_of(metric),
        log=bool(ends) and max(ends) > _LOG_RATIO * min(ends),
    )
