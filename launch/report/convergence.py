"""Judges from its learning curve whether a run was still improving when it ended."""

import math
from collections.abc import Sequence

import numpy as np

from launch.report.metrics import Metric
from launch.report.runs import StoredRun

#: With no held-out curve, a run has finished if its train loss would fall by less than this share.
_TRAIN_LOSS_SHARE = 0.02
#: In fewer rounds than this, the cohorts' differences hide any fall of the train loss.
_LEAST_LENGTH = 10


def gain_to_come(run: StoredRun, metric: Metric) -> float:
    """Estimates what training for twice as long would gain. It is infinite if no bound shows.

    A private run has finished, as its length is part of its budget.
    """
    result = run.result or {}
    if run.is_private or result.get("stopped_early") or result.get("search", {}).get("converged"):
        return 0.0
    for split in ("validation", "test"):
        if len(curve := _curve(run, f"{split}/{metric.key}", metric.sign)) > 1:
            return _extrapolated(curve)
    curve = _curve(run, "train/loss", -1)
    if len(curve) < 2 or curve[-1][0] < _LEAST_LENGTH:
        return math.inf
    return 0.0 if _extrapolated(curve) <= _TRAIN_LOSS_SHARE * abs(curve[-1][1]) else math.inf


def remedy(run: StoredRun) -> str:
    """Says which key makes a run longer."""
    section = run.config.get(run.mode, {})
    key = next((key for key in ("rounds", "epochs") if section.get(key)), f"{run.unit}s")
    now = f" above {section[key]:,g}" if section.get(key) else ""
    return f"Raise {run.mode}.{key}{now}, or try a higher learning rate."


def _curve(run: StoredRun, column: str, sign: int) -> list[tuple[float, float]]:
    rows = (row for row in run.rows if math.isfinite(row.get(column, math.nan)))
    return [(row[run.unit], sign * row[column]) for row in rows]


def _extrapolated(curve: Sequence[tuple[float, float]]) -> float:
    """Carries the last quarter's rise on for four more, slowing as it did since the one before."""
    places, values = np.transpose(curve)
    records = np.maximum.accumulate(values)
    half, later, last = np.interp(places[-1] * np.array([0.5, 0.75, 1]), places, records)
    # A curve that only jitters sets a record now and then, by about as much as it dips.
    jitter = np.mean((records - values)[places >= places[-1] / 2])
    rise = max(min(last - later - jitter, _trend(places, values) * places[-1] / 4), 0.0)
    slowing = min(rise / (later - half), 1.0) if later > half else 0.0
    return float(rise * sum(slowing**n for n in range(4)))


def _trend(places: np.ndarray, values: np.ndarray) -> float:
    """Returns the slope over the last quarter, or the last two points, less its standard error."""
    count = max(int(np.sum(places >= 0.75 * places[-1])), 2)
    x, y = (each[-count:] - each[-count:].mean() for each in (places, values))
    slope = x @ y / (x @ x)
    residual = np.sum((y - slope * x) ** 2) / max(count - 2, 1)
    return float(slope - math.sqrt(residual / (x @ x)))
