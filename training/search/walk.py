"""Walks a logarithmic grid of learning rates, always onward from the best point so far."""

import itertools
import math
from collections.abc import Callable, Iterator, Mapping

#: Rates by the key of their optimizer.
Rates = Mapping[str, float]
_Point = tuple[int, ...]

#: The grid's rates in each decade.
FINE, COARSE = (1, 2, 5), (1, 3)


def walk(
    start: Rates,
    grid: tuple[int, ...],
    count: int,
    cost_of: Callable[[Rates, Iterator[Rates]], float],
) -> list[tuple[Rates, float]]:
    """Tries `count` points, and returns them with their costs, the best first.

    The grid has no ends, so a start that is far off costs trials and not the optimum. A trial that
    diverged costs infinity. Of equal costs, the lower rates count as better.

    `cost_of` is also given the points that may come next, the likeliest first and without end, so
    that it can try some of them at the same time.
    """
    costs: dict[_Point, float] = {}

    def rates_at(point: _Point) -> Rates:
        digits = (divmod(place, len(grid)) for place in point)
        return {key: float(f"{grid[n]}e{e}") for key, (e, n) in zip(start, digits, strict=True)}

    def ranked() -> list[_Point]:
        return sorted(costs, key=lambda point: (costs[point], sum(point), point))

    def try_out(point: _Point) -> None:
        later = (new for new in _around(point) if new not in costs)
        costs[point] = cost_of(rates_at(point), map(rates_at, later))

    point = tuple(round(len(grid) * math.log10(rate)) for rate in start.values())
    try_out(point)
    while len(costs) < count:
        try_out(next(new for best in ranked() for new in _untried(best, costs)))
    return [(rates_at(point), costs[point]) for point in ranked()]


def _around(point: _Point) -> Iterator[_Point]:
    """Yields all other points, by the number of moves that lead to them."""
    for distance in itertools.count(1) if point else ():
        for moves in itertools.product(range(distance, -distance - 1, -1), repeat=len(point)):
            if sum(map(abs, moves)) == distance:
                yield tuple(place + by for place, by in zip(point, moves, strict=True))


def _untried(point: _Point, costs: Mapping[_Point, float]) -> Iterator[_Point]:
    """Yields its neighbours: first those that carry on a move which helped, then higher rates."""

    def moved(axis: int, by: int) -> _Point:
        return tuple(place + by * (n == axis) for n, place in enumerate(point))

    moves = [(axis, by) for by in (1, -1) for axis in reversed(range(len(point)))]
    moves.sort(key=lambda move: moved(move[0], -move[1]) not in costs)
    near = [moved(*move) for move in moves]
    if math.isinf(costs[point]):  # Any of the rates may be why it diverged.
        near = [tuple(place - 1 for place in point)]
    return (new for new in near if new not in costs)
