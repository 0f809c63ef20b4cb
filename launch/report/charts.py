"""Learning curves, as SVG to set inline."""

import dataclasses
import io
import math
import re
from collections.abc import Mapping, Sequence

import matplotlib
from markupsafe import Markup
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from launch.report.runs import Run
from launch.report.scores import Metric, metrics_among

_MUTED = "#5b6472"
_RULE = "#e3e6eb"
#: Beyond this many points, markers would blur into a thick line.
_MOST_MARKERS = 30


@dataclasses.dataclass(frozen=True)
class Chart:
    """A plot without its title and legend. The page sets those, so no user's text enters `svg`."""

    title: str
    svg: Markup


def learning_curves(runs: Sequence[Run], colours: Mapping[str, str]) -> list[Chart]:
    """A chart for each metric of each split of which some run has a finite value."""
    columns = {
        column
        for run in runs
        for row in run.rows
        for column, value in row.items()
        if math.isfinite(value)
    }
    charts = []
    for split in ("validation", "test", "train"):
        keys = {name.removeprefix(f"{split}/") for name in columns if name.startswith(f"{split}/")}
        for metric in metrics_among(keys & {"loss"} if split == "train" else keys):
            column = f"{split}/{metric.key}"
            figure = _plot([(colours[run.name], run.curve(column)) for run in runs], metric)
            charts.append(Chart(f"{split.title()} {metric.title}", _inline(figure, salt=column)))
    return charts


def _plot(curves: Sequence[tuple[str, list[tuple[float, float]]]], metric: Metric) -> Figure:
    # About as wide as a phone, so that the lettering is shown at its own size there.
    figure = Figure(figsize=(4.4, 2.9), layout="constrained")
    axes = figure.subplots()
    for colour, points in curves:
        if points:
            marker = "o" if len(points) <= _MOST_MARKERS else ""
            passes, values = zip(*points, strict=True)
            axes.plot(passes, values, color=colour, linewidth=1.6, marker=marker, markersize=3)
    axes.set_xlim(left=0)
    axes.set_xlabel("Passes over the training data", color=_MUTED)
    axes.ticklabel_format(useOffset=False)
    if metric.percent:
        axes.yaxis.set_major_formatter(PercentFormatter(xmax=1))
    axes.locator_params(nbins=6)
    axes.tick_params(colors=_MUTED, length=0, pad=5)
    axes.grid(axis="y", color=_RULE)
    axes.spines[:].set_visible(False)
    return figure


def _inline(figure: Figure, salt: str) -> Markup:
    text = io.StringIO()
    # The salt makes ids repeatable, and distinct between the charts of one page.
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": salt}):
        unsigned = dict.fromkeys(("Creator", "Date", "Format", "Type"))
        figure.savefig(text, format="svg", transparent=True, metadata=unsigned)
    svg = text.getvalue()
    return Markup(re.sub(r'<g id="[^"]*"', "<g", svg[svg.index("<svg") :]))
