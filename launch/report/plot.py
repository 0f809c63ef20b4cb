"""Computes the geometry of charts, in percent of their width and height.

The templates draw it as HTML and SVG. So lettering keeps its size on any screen, colours follow the
style sheet, and a user's text is escaped as it is everywhere else.
"""

import dataclasses
import math
import re
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple, Self

from matplotlib.ticker import MaxNLocator

from launch.report.series import Point

_MOST_TICKS = 6
#: A screen shows no more than about this many points of a line.
_MOST_POINTS = 300
#: Beyond this many points, markers would blur into a thick line.
_MOST_MARKERS = 12

Show = Callable[[float], str]


def show_count(value: float) -> str:
    for size, suffix in ((1e15, None), (1e12, "T"), (1e9, "G"), (1e6, "M"), (1e3, "k")):
        if abs(value) >= size:
            return f"{value / size:.5g}{suffix}" if suffix else f"{value:.3g}"
    return f"{value:.6g}"


def show_percent(value: float) -> str:
    return f"{100 * value:.5g}%"


def show_bytes(value: float) -> str:
    value = float(f"{value:.3g}")
    power = min(int(math.log10(max(value, 1))) // 3, 5)
    return f"{value / 1000**power:.3g} {['B', 'kB', 'MB', 'GB', 'TB', 'PB'][power]}"


@dataclasses.dataclass(frozen=True)
class Axis:
    """Places values on an axis that runs from the first tick in `values` to its `end`."""

    values: Sequence[float]
    end: float
    show: Show
    log: bool

    @classmethod
    def over(cls, values: Iterable[float], show: Show = show_count, *, log: bool = False) -> Self:
        """Returns an axis that spans finite `values`, which are positive if it is `log`."""
        low, *_, high = sorted([*values] * 2)
        if log:
            first = math.floor(math.log10(low))
            decades = max(math.ceil(math.log10(high)) - first, 1)
            stride = math.ceil(decades / (_MOST_TICKS - 2))
            powers = [10.0**n for n in range(first, first + decades + 1)]
            return cls(powers[::stride], powers[-1], show, log)
        if math.isclose(low, high, rel_tol=1e-5):
            margin = abs(low) / 100 or 1
            low, high = low - margin, high + margin
        ticks = MaxNLocator(_MOST_TICKS - 1, steps=[1, 2, 5, 10]).tick_values(low, high)
        step = ticks[1] - ticks[0]
        exact = [float(round(tick / step) * step) for tick in ticks]
        return cls(exact, exact[-1], show, log)

    @property
    def ticks(self) -> list[tuple[float, str]]:
        labels = list(map(self.show, self.values))
        if not self.log and all(re.fullmatch(r"[-\d.]+", label) for label in labels):
            decimals = max(len(label.partition(".")[2]) for label in labels)
            labels = [f"{value:.{decimals}f}" for value in self.values]
        signed = (re.sub("^-", "\N{MINUS SIGN}", label) for label in labels)
        return list(zip(map(self.place, self.values), signed, strict=True))

    def place(self, value: float) -> float:
        ends = self.values[0], self.end, value
        low, high, here = map(math.log, ends) if self.log else ends
        return round(100 * (here - low) / (high - low), 2)


class Line(NamedTuple):
    """Holds a series' points: a curve in a band if `joined`, or else dots with whiskers."""

    name: str
    colour: str
    points: Sequence[Point]
    joined: bool = True
    hollow: bool = False


class Level(NamedTuple):
    """Describes a dashed line across the chart."""

    name: str
    colour: str
    value: float


@dataclasses.dataclass(frozen=True)
class Plot:
    """Describes a chart of lines and levels on two axes."""

    title: str
    x_title: str
    x: Axis
    y: Axis
    lines: Sequence[Line]
    levels: Sequence[Level]

    @classmethod
    def of(
        cls,
        title: str,
        x_title: str,
        lines: Sequence[Line],
        levels: Sequence[Level] = (),
        *,
        show_x: Show = show_count,
        show_y: Show = show_count,
        log: bool = False,
    ) -> Self | None:
        """Returns a plot with axes that fit, or None if there is nothing to draw."""
        kept = (line._replace(points=_thinned(line.points, log)) for line in lines)
        lines = [line for line in kept if line.points]
        if not (points := [point for line in lines for point in line.points]):
            return None
        x = Axis.over([p.x for p in points] + [0.0] * (not log), show_x, log=log)
        heights = [y for p in points for y in (p.low, p.high)] + [each.value for each in levels]
        return cls(title, x_title, x, Axis.over(heights, show_y), lines, levels)

    def depth(self, value: float) -> float:
        """Returns the place of `value` from the top, as SVG counts."""
        return round(100 - self.y.place(value), 2)

    def path(self, line: Line) -> str:
        return self._pairs((p.x, p.y) for p in line.points)

    def band(self, line: Line) -> str:
        """Returns the outline of the repeats; empty if there is only one."""
        if all(p.low == p.high for p in line.points):
            return ""
        top, bottom = [(p.x, p.high) for p in line.points], [(p.x, p.low) for p in line.points]
        return self._pairs(top + bottom[::-1])

    def markers(self, line: Line) -> Sequence[Point]:
        return line.points[-1:] if line.joined and len(line.points) > _MOST_MARKERS else line.points

    def _pairs(self, pairs: Iterable[tuple[float, float]]) -> str:
        return " ".join(f"{self.x.place(x):g},{self.depth(y):g}" for x, y in pairs)


def _thinned(points: Sequence[Point], log: bool) -> Sequence[Point]:
    """Returns evenly spaced points, counted from the last."""
    points = [point for point in points if point.x > 0 or not log]
    return points[:: -max(math.ceil(len(points) / _MOST_POINTS), 1)][::-1]


class Strip(NamedTuple):
    """Describes one row of `Strips`: small `dots`, one large `mark`, and its figures as text."""

    name: str
    colour: str
    note: str
    mark: float
    dots: Sequence[float]
    cells: Sequence[str]


@dataclasses.dataclass(frozen=True)
class Strips:
    """Describes a strip chart. From a `reference`, a bar runs to each row's mark."""

    title: str
    note: str
    headings: Sequence[str]
    rows: Sequence[Strip]
    show: Show
    reference: float | None = None

    @property
    def axis(self) -> Axis:
        return Axis.over((x for row in self.rows for x in (row.mark, *row.dots)), self.show)
