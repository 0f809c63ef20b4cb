"""States the gap between two runs, in figures and in words."""

from typing import NamedTuple

from launch.report import privacy
from launch.report.metrics import Metric
from launch.report.scores import Result, diverged, have_same_count, headline, is_finite


class Gap(NamedTuple):
    """Holds two runs' scores by one metric on one split."""

    split: str
    metric: Metric
    before: float
    after: float


def gap(baseline: Result, other: Result) -> Gap | None:
    """Returns the gap between two results, or None if they cannot be compared."""
    main = headline(baseline)
    if main is None or main != headline(other) or diverged(baseline) or diverged(other):
        return None
    split, metric = main
    if not have_same_count([baseline, other], split):
        return None
    before, after = baseline[split][metric.key], other[split][metric.key]
    return Gap(split, metric, before, after) if is_finite(before) and is_finite(after) else None


def describe_gap(baseline: Result, federated: Result) -> str | None:
    """Says in a sentence what federating or privacy cost; None if the runs do not compare."""
    if not (difference := gap(baseline, federated)):
        return None
    split, metric, before, after = difference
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
