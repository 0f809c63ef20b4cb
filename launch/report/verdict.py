"""Writes the head of the report: what federating and privacy cost, and what to beware of."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from launch.report import gaps, privacy, scores
from launch.report.clients import AloneComparison, pooled_metric
from launch.report.metrics import Metric
from launch.report.series import Series
from launch.report.standings import trivial
from launch.report.withholding import SINGLE_CLASS
from launch.terminal import plural
from pipeline.config import describe_differences, differences

_FEDERATING, _PRIVACY = "Effect of federating", "Effect of privacy"
_BOTH = "Effect of federating with privacy"


class Verdict(NamedTuple):
    """Says how `series` fares beside another. Its `outcome` is `same`, `better` or `worse`."""

    title: str
    series: Series
    beside: str
    metric: Metric
    before: float
    after: float
    words: str

    @property
    def outcome(self) -> str:
        return self.metric.judge(self.before, self.after)

    @property
    def figure(self) -> str:
        return self.metric.show_change(self.before, self.after).removesuffix(" points")

    @property
    def unit(self) -> str:
        return "points of " * self.metric.percent + self.metric.title


def costs(series: Sequence[Series]) -> Iterator[Verdict]:
    for title, baseline, each in _pairs(series):
        before, after = baseline.result or {}, each.result or {}
        if gap := gaps.gap(before, after):
            said = [
                gaps.describe_gap(before, after),
                _lead(each, gap),
                _chance(baseline, each, gap),
            ]
            words = " ".join(filter(None, said))
            yield Verdict(title, each, baseline.name, gap.metric, gap.before, gap.after, words)


def _pairs(series: Sequence[Series]) -> Iterator[tuple[str, Series, Series]]:
    """Pairs each federated run with the most similar central one scored on the same rows.

    A private run is held against one without privacy on the same clients, if there is one.
    """
    plain = [each for each in series if each.result and not each.first.is_private]
    for each in series:
        if not each.result or each.first.mode != "federated":
            continue
        central = [x for x in plain if x.first.mode == "central" and x.held_out == each.held_out]
        non_private = [
            x
            for x in plain
            if x.first.mode == "federated"
            and (x.dataset, x.held_out) == (each.dataset, each.held_out)
        ]
        title, others = _FEDERATING, central
        if each.first.is_private:
            title, others = (_PRIVACY, non_private) if non_private else (_BOTH, central)
        distances = [
            [len(_changes(x, each, key)) for key in ("model", "federated")] for x in others
        ]
        if others:
            yield title, others[distances.index(min(distances))], each


def _changes(before: Series, after: Series, section: str) -> dict[str, Any]:
    ours, theirs = ({section: each.first.config.get(section)} for each in (before, after))
    return differences(ours, theirs)


def gain(comparison: AloneComparison) -> Verdict | None:
    shared, alone = comparison.sample["run"], comparison.sample["alone"]
    if scores.diverged(comparison.run.result or {}) or not (metric := pooled_metric(shared, alone)):
        return None
    before, after = alone["pooled"][metric.key], shared["pooled"][metric.key]
    words = (
        f"{metric.show(after)} together, against {metric.show(before)} alone, on "
        f"{shared['pooled']['examples']:,} {comparison.sample['split']} examples of "
        f"{plural(len(comparison.sample['sizes']), 'client')}. {comparison.tally}"
    )
    title = "Gain over training alone"
    return Verdict(title, comparison.series, "clients alone", metric, before, after, words)


def title(verdicts: Sequence[Verdict]) -> str:
    titles = {verdict.title for verdict in verdicts}
    if _BOTH in titles or {_FEDERATING, _PRIVACY} <= titles:
        return "What federating and privacy cost"
    if _PRIVACY in titles:
        return "What privacy costs"
    return "What federating costs" if _FEDERATING in titles else "Training results"


def cautions(series: Sequence[Series]) -> Iterator[str]:
    # Such a private run has a warning of its own.
    comparable = (each for each in series if not each.first.manifest.scores_own_encoding)
    if len({each.held_out for each in comparable}) > 1:
        yield "These runs used differently prepared data, so their scores may not be comparable."
    for run in (run for each in series for run in each.runs):
        if run.result is None:
            yield f"{run.name} has not finished, so it has no final scores."
            if spent := run.curve("privacy/epsilon"):
                yield f"{run.name} has spent epsilon {privacy.show_epsilon(spent[-1][1])} or more."
        elif scores.diverged(run.result):
            yield f"{run.name} diverged: its loss is not finite. Try a lower learning rate."
        elif scores.headline(run.result) is None:
            yield f"{run.name} has no final scores, as its data has no validation or test split."
    for each in series:
        yield from (
            f"{each.name}: {text}" for text in (each.first.privacy or {}).get("warnings", ())
        )
    warnings = (text for each in series for text in each.first.manifest.warnings)
    yield from dict.fromkeys(text for text in warnings if SINGLE_CLASS in text)
    for _, first, each in _pairs(series):
        results = [first.result or {}, each.result or {}]
        if (headline := scores.headline(results[0])) and not scores.have_same_count(
            results, headline[0]
        ):
            ours, theirs = (result[headline[0]]["examples"] for result in results)
            yield (
                f"{first.name} was scored on {ours:,.0f} {headline[0]} examples and {each.name} on "
                f"{theirs:,.0f}, so their scores do not show which is better."
            )
    yield from _other_models(series)


def _lead(series: Series, gap: gaps.Gap) -> str:
    """Says how much of the lead over the trivial baseline is lost, which gives a gap its scale."""
    if not (baseline := trivial([series])) or gap.metric.judge(gap.before, gap.after) != "worse":
        return ""
    floor = baseline.result.get(gap.split, {}).get(gap.metric.key)
    if not scores.is_finite(floor):
        return ""
    if gap.metric.judge(floor, gap.after) != "better":
        return f"That is no better than the {baseline.name}."
    share = (gap.after - gap.before) / (floor - gap.before)
    return f"It gives up {share:.{0 if share > 0.1 else 1}%} of the lead over the {baseline.name}."


def _chance(baseline: Series, other: Series, gap: gaps.Gap) -> str:
    ours, theirs = (each.scores(gap.split, gap.metric.key) for each in (baseline, other))
    if min(len(ours), len(theirs)) < 2:
        return ""
    if max(ours) < min(theirs) or max(theirs) < min(ours):
        return "Their repeats do not overlap."
    return "Their repeats overlap, so this may be chance."


def _other_models(series: Sequence[Series]) -> Iterator[str]:
    """Warns of runs whose models differ.

    Even one config can give two models, where a default depends on the trainer.
    """
    for _, first, each in _pairs(series):
        if changes := _changes(first, each, "model"):
            shown = {key: changes[key] for key in ["model.name"] if key in changes} or changes
            yield (
                f"From {first.name} to {each.name} the model changes too, which may explain part "
                f"of any gap: {describe_differences(shown)}."
            )
