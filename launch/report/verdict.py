"""Gathers what a report concludes, which the page, `report.json` and the terminal all show."""

import dataclasses
import json
from collections.abc import Mapping, Sequence
from typing import Any, Self

from federated.privacy.composition import composed
from launch import terminal
from launch.report import privacy, summary, withholding
from launch.report.cautions import cautions
from launch.report.comparisons import Comparison, compare
from launch.report.metrics import Digits, metrics_among
from launch.report.runs import StoredRun
from launch.report.series import Series, gather, with_personalized
from launch.report.within import without_exploded

FORMAT_VERSION = 1


@dataclasses.dataclass(frozen=True)
class Verdict:
    """Holds a report's conclusions.

    Attributes:
        series: The runs, as a report may show them.
        scored: Those, and those that were scored again with another's personal variables.
        composed: By the name of each repeated private series, the guarantee of all its repeats.
    """

    series: Sequence[Series]
    scored: Sequence[Series]
    comparisons: Sequence[Comparison]
    answer: Sequence[str]
    cautions: Sequence[str]
    composed: Mapping[str, Mapping[str, Any]]

    @classmethod
    def on(cls, runs: Sequence[StoredRun]) -> Self:
        series = gather(withholding.showable(list(map(without_exploded, runs))))
        scored = with_personalized(series)
        comparisons = compare(scored)
        guarantees = {
            each.name: [run.privacy for run in each.runs if run.privacy] for each in series
        }
        return cls(
            *(series, scored, comparisons),
            answer=summary.answer(series, comparisons),
            cautions=list(dict.fromkeys(cautions(scored, comparisons))),
            composed={name: composed(each) for name, each in guarantees.items() if len(each) > 1},
        )

    def as_json(self) -> bytes:
        content = {
            "format_version": FORMAT_VERSION,
            "comparisons": list(map(_entry, self.comparisons)),
            "summary": self.answer,
            "cautions": self.cautions,
            "composed_privacy": [{"run": name, **each} for name, each in self.composed.items()],
        }
        return (json.dumps(content, indent=2, allow_nan=False) + "\n").encode()


def as_text(content: Mapping[str, Any]) -> str:
    """Lays the content of `report.json` out for a terminal."""
    parts = ["\n".join(map(terminal.visible, content["summary"]))]
    if rows := list(map(_row, content["comparisons"])):
        headings = ["run", "against", "metric", "gain", "95% interval", "verdict"]
        table = terminal.table([headings, *rows], right=(3, 4))
        parts.append(f"{table}\nA gain is positive where the run is better, whatever the metric.")
    notes = [privacy.of_repeats(each["run"], each) for each in content["composed_privacy"]]
    notes += [f"Caution: {text}" for text in content["cautions"]]
    text = "\n\n".join(filter(None, [*parts, "\n".join(map(terminal.visible, notes))]))
    return text.replace("\N{MINUS SIGN}", "-")  # Not every terminal has it.


def _entry(comparison: Comparison) -> dict[str, Any]:
    difference, margin = comparison.difference, comparison.margin
    return {
        "run": comparison.series.name,
        "against": comparison.against,
        "metric": comparison.metric.key,
        "difference": difference,
        "low": None if margin is None else difference - margin,
        "high": None if margin is None else difference + margin,
        "verdict": comparison.verdict,
        "kind": comparison.kind,
        "split": comparison.split,
        "score": comparison.score,
        "against_score": comparison.other,
        "resampled": comparison.basis or None,
    }


def _row(entry: Mapping[str, Any]) -> list[str]:
    metric = metrics_among({entry["metric"]})[0]
    margin = None if entry["low"] is None else (entry["high"] - entry["low"]) / 2
    digits = Digits(metric, margin, entry["score"])
    gain = metric.sign * entry["difference"]
    figures = digits.gain(gain), digits.interval(gain)
    return [entry["run"], entry["against"], metric.gain_unit, *figures, entry["verdict"]]
