"""Compares each run with the one that shows what it cost, and with the baselines."""

import dataclasses
import statistics
from collections.abc import Iterator, Sequence
from typing import Any, Literal

from launch.report import convergence, gaps, intervals, scores
from launch.report.gaps import Gaps, Source
from launch.report.metrics import BASELINES, Digits, Metric, ranked
from launch.report.runs import StoredRun
from launch.report.series import Series
from launch.report.within import AloneComparison, client_metric
from pipeline.config import differences

COSTS = ("federating", "privacy", "both")
#: In the order in which they are reported.
KINDS = (*COSTS, "alone", "trees", "trivial")
ALONE, TREES = "each client alone", "boosted trees"
#: Training that is still to come matters if it could move the difference by more than its margin,
#: by this share of itself, and by this share of the score.
_SHARE_OF_GAP, _SHARE_OF_SCORE = 0.1, 0.001

Verdict = Literal["better", "worse", "no clear difference", "unfinished"]


@dataclasses.dataclass(frozen=True)
class Comparison:
    """Holds the `score` of a series, and the `other` score of what it stands `against`.

    Attributes:
        kind: One of `KINDS`.
        margin: Half the width of the difference's 95% interval; None if none could be had.
        basis: What the interval allows for, in words.
        trained: The series whose training bears on it.
    """

    kind: str
    series: Series
    against: str
    split: str
    metric: Metric
    score: float
    other: float
    margin: float | None
    basis: str
    trained: Sequence[Series]

    @property
    def difference(self) -> float:
        return self.score - self.other

    @property
    def gain(self) -> float:
        """Returns the difference with a sign that is positive where the series is better."""
        return self.metric.sign * self.difference

    @property
    def digits(self) -> Digits:
        return Digits(self.metric, self.margin, self.score)

    @property
    def is_clear(self) -> bool:
        return self.margin is not None and abs(self.difference) > self.margin

    @property
    def improving(self) -> list[Series]:
        """Lists the series that were still improving, by enough to matter here."""
        least = max(_SHARE_OF_GAP * abs(self.difference), _SHARE_OF_SCORE * abs(self.score))
        return [
            each
            for each in self.trained
            if statistics.median(convergence.gain_to_come(run, self.metric) for run in each.runs)
            > max(self.margin or 0, least)
        ]

    @property
    def is_cut_short(self) -> bool:
        """Tells whether the series beats clients alone that were still improving."""
        samples = (run.baselines.get("clients", {}) for run in self.series.runs)
        is_ahead = self.kind == "alone" and self.is_clear and self.gain > 0
        return is_ahead and any(each.get("alone", {}).get("is_cut_short") for each in samples)

    @property
    def verdict(self) -> Verdict:
        if self.improving or self.is_cut_short:
            return "unfinished"
        if not self.is_clear:
            return "no clear difference"
        return "better" if self.gain > 0 else "worse"

    @property
    def is_useless(self) -> bool:
        """Tells whether the series is not clearly better than the trivial baseline here."""
        return self.kind == "trivial" and self.gain <= (self.margin or 0)

    @property
    def shortfall(self) -> str:
        """Returns the words for a series that `is_useless`, whose score may still be ahead."""
        return f"{'not clearly' if self.gain > 0 else 'no'} better than the {self.against}"


def compare(series: Sequence[Series]) -> list[Comparison]:
    """Returns every comparison that can be made, the cost of federating first."""
    scored = [each for each in series if each.result and not scores.diverged(each.result)]
    made = [_of_runs(*pair) for pair in pairs(scored)]
    for each in scored:
        made += [_with_alone(each), _with_trees(each, scored), _with_trivial(each, scored)]
    return sorted(filter(None, made), key=lambda each: KINDS.index(each.kind))


def pairs(series: Sequence[Series]) -> Iterator[tuple[str, Series, Series]]:
    """Pairs each federated run with the most similar central one that was scored on its rows.

    A private run is held against one without privacy on the same clients, if there is one. A
    partner that knows as much of each client comes first.
    """
    plain = [each for each in series if each.result and not each.first.is_private]
    for each in series:
        if not each.result or each.first.mode != "federated":
            continue
        alike = [other for other in plain if other.held_out & each.held_out]
        kind, others = "federating", [x for x in alike if x.first.mode == "central"]
        if each.first.is_private:
            twins = [x for x in alike if x.first.mode == "federated" and x.dataset & each.dataset]
            kind, others = ("privacy", twins) if twins else ("both", others)
        if others:
            yield kind, each, min(others, key=lambda other: _distance(other, each))


def changes(before: Series, after: Series, section: str) -> dict[str, Any]:
    ours, theirs = ({section: each.first.config.get(section)} for each in (before, after))
    return differences(ours, theirs)


def trivial_name(run: StoredRun) -> str:
    label = run.manifest.label
    return "mean label" if label and label.type == "number" else "majority class"


def _distance(other: Series, series: Series) -> list[int]:
    model, federated = (len(changes(other, series, key)) for key in ("model", "federated"))
    is_unlike = other.first.knowledge != series.first.knowledge
    return [is_unlike, model, federated, other.dataset != series.dataset]


def _of_runs(kind: str, series: Series, other: Series) -> Comparison | None:
    ours, theirs = series.result or {}, other.result or {}
    if series.first.knowledge != other.first.knowledge or not (main := scores.headline(ours)):
        return None
    split = main[0]
    metrics = ranked(set(ours[split]) & set(theirs.get(split, {})))
    if not metrics or not scores.have_same_count([ours, theirs], split):
        return None
    sides = ([Source(run, metrics[0].key) for run in each.runs] for each in (series, other))
    found = gaps.between(next(sides), next(sides), split)
    return _summed_up(kind, [series, other], other.name, split, metrics[0], found)


def _with_alone(series: Series) -> Comparison | None:
    samples = [run.baselines.get("clients", {}) for run in series.runs]
    if not (samples := [sample for sample in samples if "alone" in sample]):
        return None
    metric = client_metric([sample[model] for sample in samples for model in ("run", "alone")])
    each = list(filter(None, (AloneComparison(sample, metric).gap() for sample in samples)))
    found = Gaps(each, gaps.resampled_in(samples[0])) if each else None
    return _summed_up("alone", [series], ALONE, samples[0]["split"], metric, found)


def _with_trees(series: Series, among: Sequence[Series]) -> Comparison | None:
    return _with_baseline("trees", TREES, series, among)


def _with_trivial(series: Series, among: Sequence[Series]) -> Comparison | None:
    """Ranking and language models score their own trivial baseline, under a prefix."""
    result = series.result or {}
    if main := scores.headline(result):
        split, metric = main
        for name in BASELINES:
            if (key := f"{name}_{metric.key}") in result[split]:
                sides = ([Source(run, k) for run in series.runs] for k in (metric.key, key))
                found = gaps.between(next(sides), next(sides), split)
                return _summed_up("trivial", [series], f"{name} baseline", split, metric, found)
    return _with_baseline("trivial", trivial_name(series.first), series, among)


def _with_baseline(
    kind: str, name: str, series: Series, among: Sequence[Series]
) -> Comparison | None:
    """Any run that was scored on the same rows, with the same knowledge, may hold the baseline."""
    if not (main := scores.headline(series.result or {})):
        return None
    split, metric = main
    alike = [each for each in among if each.first.knowledge == series.first.knowledge]
    holders: dict[str, Source] = {}
    for run in (run for each in (series, *alike) for run in each.runs):
        examples = run.baselines.get(kind, {}).get(split, {}).get("examples")
        counts = {
            (x.result or {})[split].get("examples")
            for x in series.runs
            if x.held_out == run.held_out
        }
        if counts == {examples}:
            holders.setdefault(run.held_out, Source(run, metric.key, kind))
    ours = [Source(run, metric.key) for run in series.runs]
    found = gaps.between(ours, list(holders.values()), split)
    return _summed_up(kind, [series], name, split, metric, found)


def _summed_up(
    kind: str, trained: list[Series], against: str, split: str, metric: Metric, found: Gaps | None
) -> Comparison | None:
    if not found:
        return None
    series, (each, resampled) = trained[0], found
    uncertainty: intervals.Uncertainty | None
    if len(each) > 1 and series.has_fresh_splits:
        sizes = series.first.manifest.splits
        uncertainty = intervals.over_splits(each, sizes[split].examples / sizes["train"].examples)
        basis = f"{len(each)} splits"
    else:
        uncertainty = intervals.on_fixed_rows(each)
        has_seeds = len(each) > 1 or max(len(each[0].ours), len(each[0].theirs)) > 1
        basis = resampled + ", and seeds" * has_seeds
    score = statistics.fmean(statistics.fmean(gap.ours) for gap in each)
    other = statistics.fmean(statistics.fmean(gap.theirs) for gap in each)
    margin, basis = (uncertainty.margin, basis) if uncertainty else (None, "")
    return Comparison(kind, series, against, split, metric, score, other, margin, basis, trained)
