"""Holds what the baselines share in choosing how a client trains."""

from collections.abc import Callable

from models.heads import Sums

#: Where a search for a rate starts, at most. A run's own rate may only suit its server's optimizer.
USUAL_RATE = 0.1
RATE_RATIO, MOST_TRIALS = 4.0, 9


def objective(sums: Sums) -> float:
    """Returns the summed loss that training lowers, which class weights change."""
    return float(sums.get("weighted_loss", sums["loss"]))


def walk(cost: Callable[[float], float], first: float) -> dict[float, float]:
    """Returns the cost by rate, from `first` onward until the best has both its neighbours.

    Of equal costs the lower rate counts as better, so where all diverge the walk goes down.
    """
    costs: dict[int, float] = {}
    best = 0
    while len(costs) < MOST_TRIALS:
        if (rung := next((n for n in (best, best - 1, best + 1) if n not in costs), None)) is None:
            break
        costs[rung] = cost(first * RATE_RATIO**rung)
        best = min(sorted(costs), key=costs.__getitem__)
    return {first * RATE_RATIO**rung: costs[rung] for rung in sorted(costs)}
