"""Final scores: as a table, and the gap between two runs in words."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any

from launch.report import privacy

#: The content of a `result.json`.
Result = Mapping[str, Any]
#: The splits on which a run is judged, the better one first.
HELD_OUT = ("test", "validation")


@dataclasses.dataclass(frozen=True)
class Metric:
    """How to show one metric.

    Attributes:
        title: Its name within a sentence.
        higher_is_better: None where that is not known.
        percent: Whether it is a share, and its gaps are in percentage points.
    """

    key: str
    title: str
    higher_is_better: bool | None = None
    percent: bool = False

    @property
    def heading(self) -> str:
        return self.title[:1].upper() + self.title[1:]

    def show(self, value: float | None) -> str:
        if value is None or not math.isfinite(value):
            return "not finite"
        if self.percent:
            return f"{value:.2%}"
        if 1e3 <= abs(value) < 1e9:
            return f"{value:,.0f}"
        return f"{value:.4f}" if 1e-4 <= abs(value) < 1 else f"{value:#.4g}"

    def show_gap(self, gap: float) -> str:
        return f"{100 * abs(gap):.2f} points" if self.percent else self.show(abs(gap))


#: Most telling first.
METRICS = (
    Metric("auc", "AUC", higher_is_better=True),
    Metric("accuracy", "accuracy", higher_is_better=True, percent=True),
    Metric("rmse", "RMSE", higher_is_better=False),
    Metric("mae", "MAE", higher_is_better=False),
    Metric("loss", "loss", higher_is_better=False),
)


def metrics_among(keys: set[str]) -> list[Metric]:
    """The metrics that `keys` name, most telling first. A user's task may add its own."""
    by_client = {key for key in keys if key.partition("/")[0] in ("seen", "unseen", "fine_tuned")}
    others = keys - {metric.key for metric in METRICS} - {"examples"} - by_client
    return [m for m in METRICS if m.key in keys] + [Metric(key, key) for key in sorted(others)]


@dataclasses.dataclass(frozen=True)
class ScoreTable:
    """One split's scores: a row a metric, a column a run."""

    split: str
    runs: list[str]
    rows: dict[str, list[str]]

    def as_text(self) -> str:
        lines = [[self.split, *self.runs], *([name, *cells] for name, cells in self.rows.items())]
        first, *widths = (max(map(len, column)) for column in zip(*lines, strict=True))
        return "\n".join(
            "   ".join([name.ljust(first), *map(str.rjust, cells, widths)])
            for name, *cells in lines
        )


def score_tables(results: Mapping[str, Result]) -> list[ScoreTable]:
    """A table for each held-out split that any of the named results has.

    A private run's scores never stand without its epsilon, nor is that lost for lack of scores.
    """
    spent = [privacy.figures(r["privacy"]) if r.get("privacy") else {} for r in results.values()]
    guarantees = {name: [s.get(name, "-") for s in spent] for each in spent for name in each}
    tables = []
    for split in HELD_OUT:
        scores = [result.get(split, {}) for result in results.values()]
        rows = {
            metric.heading: [metric.show(s[metric.key]) if metric.key in s else "-" for s in scores]
            for metric in metrics_among(set().union(*scores))
        }
        if rows:
            tables.append(ScoreTable(split, list(results), rows | guarantees))
    if guarantees and not tables:
        return [ScoreTable("privacy", list(results), guarantees)]
    return tables


def headline(result: Result) -> tuple[str, Metric] | None:
    """The split and the metric that best sum a run up; None if nothing was held out."""
    for split in HELD_OUT:
        for metric in METRICS:
            if metric.key in result.get(split, {}):
                return split, metric
    return None


def diverged(result: Result) -> bool:
    """Whether the loss ended as NaN or infinite, which makes the other scores meaningless."""
    losses = (result[split].get("loss", 0.0) for split in HELD_OUT if split in result)
    return any(loss is None or not math.isfinite(loss) for loss in losses)


def describe_gap(baseline: Result, federated: Result) -> str | None:
    """What federating or privacy cost, in a sentence; None if the two cannot be compared."""
    found = headline(baseline)
    if found is None or found != headline(federated) or diverged(baseline) or diverged(federated):
        return None
    split, metric = found
    before, after = baseline[split][metric.key], federated[split][metric.key]
    if before is None or after is None or not math.isfinite(after - before):
        return None
    cause, otherwise = "Federating", "with all the data in one place"
    if spent := federated.get("privacy"):
        cause = f"Federating with {privacy.cost(spent)}"
        if baseline["mode"] == "federated":
            cause, otherwise = f"Adding {privacy.cost(spent)}", "federated without it"
    subject = f"{split} {metric.title}"
    if metric.show(before) == metric.show(after):
        return f"{cause} leaves {subject} unchanged, at {metric.show(after)}."
    verb = "improves" if (after > before) == metric.higher_is_better else "worsens"
    return (
        f"{cause} {verb} {subject} by {metric.show_gap(after - before)}: "
        f"{metric.show(after)}, against {metric.show(before)} {otherwise}."
    )
