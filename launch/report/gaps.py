"""The gap between two runs, in figures and in words."""

from typing import NamedTuple

from launch.report import privacy
from launch.report.metrics import Metric
from launch.report.scores import Result, diverged, headline, is_finite, on_as_many


class Gap(NamedTuple):
    split: str
    metric: Metric
    before: float
    after: float


def gap(baseline: Result, other: Result) -> Gap | None:
    """None if the two cannot be compared."""
    found = headline(baseline)
    if found is None or found != headline(other) or diverged(baseline) or diverged(other):
        return None
    split, metric = found
    if not on_as_many([baseline, other], split):
        return None
    before, after = baseline[split][metric.key], other[split][metric.key]
    return Gap(split, metric, before, after) if is_finite(before) and is_finite(after) else None


def describe_gap(baseline: Result, federated: Result) -> str | None:
    """What federating or privacy cost, in a sentence; None if the two cannot be compared."""
    if not (found := gap(baseline, federated)):
        return None
    split, metric, before, after = found
    cause, otherwise = "Federating", "with all the data in one place"
    if spent := federated.get("privacy"):
        cause = f"Federating with {privacy.cost(spent)}"
        if baseline["mode"] == "federated":
            cause, otherwise = f"Adding {privacy.cost(spent)}", "federated without it"
    subject, outcome = f"{split} {metric.title}", metric.judge(before, after)
    if outcome == "same":
        return f"{cause} leaves {subject} unchanged, at {metric.show(after)}."
    return (
        f"{cause} {'improves' if outcome == 'better' else 'worsens'} {subject} by "
        f"{metric.show_gap(before, after)}: {metric.show(after)}, against {metric.show(before)} "
        f"{otherwise}."
    )
