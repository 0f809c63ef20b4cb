"""Averages final scores over repeats, and lays them out as tables."""

import dataclasses
import math
import statistics
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeGuard

from launch.report import privacy
from launch.report.metrics import Metric, metrics_among, ranked

#: The content of a `result.json`.
Result = Mapping[str, Any]
#: The splits on which a run is judged, the better one first.
HELD_OUT = ("test", "validation")


@dataclasses.dataclass(frozen=True)
class ScoreTable:
    """Holds one split's scores: a row a metric, a column a run."""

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


def _have_same_scale(scores: Sequence[Mapping[str, Any]]) -> bool:
    """A number's loss is in units of the label's scale, and a private run finds its own."""
    pairs = ((each.get("rmse"), each.get("loss")) for each in scores)
    scales = [
        rmse**2 / loss for rmse, loss in pairs if is_finite(rmse) and is_finite(loss) and loss
    ]
    return not scales or max(scales) <= 1.01 * min(scales)


def score_tables(results: Mapping[str, Result]) -> list[ScoreTable]:
    """Returns a table for each held-out split that any of the named results has.

    A private run's scores never stand without its epsilon, nor is that lost for lack of scores.
    """
    spent = [privacy.figures(r["privacy"]) if r.get("privacy") else {} for r in results.values()]
    guarantees = {name: [s.get(name, "-") for s in spent] for each in spent for name in each}
    tables = []
    for split in HELD_OUT:
        keys = {key for result in results.values() for key in result.get(split, {})}
        if any(spent) and not _have_same_scale(
            [result.get(split, {}) for result in results.values()]
        ):
            keys.remove("loss")
        rows = {
            metric.heading: [_cell(result, split, metric) for result in results.values()]
            for metric in metrics_among(keys)
        }
        if rows and not have_same_count(results.values(), split):
            rows["examples (not the same)"] = [
                f"{n:,.0f}" if (n := result.get(split, {}).get("examples")) else "-"
                for result in results.values()
            ]
        if rows:
            tables.append(ScoreTable(split, list(results), rows | guarantees))
    if guarantees and not tables:
        return [ScoreTable("privacy", list(results), guarantees)]
    return tables


def have_same_count(results: Iterable[Result], split: str) -> bool:
    """Returns whether `results` were all scored on the same number of examples.

    Even on one dataset they may not be: personal variables are fitted on part of the rows.
    """
    return len({result.get(split, {}).get("examples") for result in results} - {None}) < 2


def _cell(result: Result, split: str, metric: Metric) -> str:
    if metric.key not in result.get(split, {}):
        return "-"
    return metric.show(result[split][metric.key])


def is_finite(value: object) -> TypeGuard[float]:
    return isinstance(value, int | float) and math.isfinite(value)


def mean_result(results: Sequence[Result]) -> Result:
    """Returns the first of these repeats, with their mean scores.

    A score that one of them lacks has no mean, as one over the others would flatter.
    """
    if len(results) == 1:
        return results[0]
    merged = dict(results[0])
    for split in (split for split in HELD_OUT if split in merged):
        keys = [key for key, value in merged[split].items() if not isinstance(value, dict)]
        repeats = {key: [result.get(split, {}).get(key) for result in results] for key in keys}
        whole = {key: values for key, values in repeats.items() if all(map(is_finite, values))}
        merged[split] = dict.fromkeys(keys) | {k: statistics.fmean(x) for k, x in whole.items()}
    return merged


def headline(result: Result) -> tuple[str, Metric] | None:
    """Returns the split and the metric that best sum a run up; None if nothing was held out."""
    for split in HELD_OUT:
        for metric in ranked(set(result.get(split, {}))):
            return split, metric
    return None


def diverged(result: Result) -> bool:
    """Returns whether the loss ended NaN or infinite, which makes other scores meaningless."""
    losses = (result[split].get("loss", 0.0) for split in HELD_OUT if split in result)
    return any(loss is None or not math.isfinite(loss) for loss in losses)


def not_finite(result: Result) -> list[str]:
    """Names the final scores that are NaN or infinite."""
    return [
        f"{split} {metric.title}"
        for split in HELD_OUT
        for metric in metrics_among(set(result.get(split, {})))
        if (value := result[split][metric.key]) is None
        or (isinstance(value, float) and not math.isfinite(value))
    ]
