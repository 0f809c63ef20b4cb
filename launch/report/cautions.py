"""Says what a reader must know before trusting the comparisons."""

from collections.abc import Iterator, Sequence

from launch.report import convergence, privacy, scores
from launch.report.comparisons import Comparison, changes, pairs
from launch.report.runs import StoredRun
from launch.report.series import Series
from launch.report.withholding import SINGLE_CLASS
from launch.report.within import LONGER_ALONE
from launch.terminal import plural
from pipeline.config import describe_differences

_ADD_DATA = "Run fedbeam report with --data to add"


def cautions(series: Sequence[Series], comparisons: Sequence[Comparison]) -> Iterator[str]:
    """`series` has the personalized ones too."""
    trained = [each for each in series if not each.first.is_refitted]
    # Such a private run has a warning of its own.
    comparable = (each for each in trained if not each.first.manifest.scores_own_encoding)
    if len({each.held_out for each in comparable}) > 1:
        yield "These runs used differently prepared data, so their scores may not be comparable."
    for each in series:
        for run in each.runs:
            yield from _of_run(run)
    yield from _of_comparisons(comparisons)
    for each in trained:
        warnings = (each.first.privacy or {}).get("warnings", ())
        yield from (f"{each.name}: {text}" for text in warnings)
    of_data = (text for each in trained for text in each.first.manifest.warnings)
    yield from dict.fromkeys(text for text in of_data if SINGLE_CLASS in text)
    for _, each, other in pairs(series):
        yield from _of_pair(each, other)


def _of_run(run: StoredRun) -> Iterator[str]:
    if run.result is None:
        yield f"{run.name} has not finished, so it has no final scores."
        if spent := run.curve("privacy/epsilon"):
            yield f"{run.name} has spent epsilon {privacy.show_epsilon(spent[-1][1])} or more."
    elif scores.diverged(run.result):
        yield f"{run.name} diverged: its loss is not finite. Try a lower learning rate."
    elif scores.headline(run.result) is None:
        yield f"{run.name} has no final scores, as its data has no validation or test split."
    else:
        results = {run.name: run.result, "the boosted trees": run.baselines.get("trees", {})}
        for name, result in results.items():
            if lost := scores.not_finite(result):
                yield f"These scores of {name} are not finite, so not compared: {', '.join(lost)}."
    sample = run.baselines.get("clients", {})
    sides = [sample[name]["each"] for name in ("alone", "fine_tuned") if name in sample]
    losses = ([each["loss"] for each in client] for client in zip(*sides, strict=True))
    if count := sum(not all(map(scores.is_finite, each)) for each in losses):
        yield (
            f"Training alone diverged for {plural(count, 'client')}, which the gain over it leaves "
            "out. Set a lower rate in federated.train_alone.optimizer."
        )


def _of_comparisons(comparisons: Sequence[Comparison]) -> Iterator[str]:
    for each in comparisons:
        if each.is_useless:
            score, other = map(each.digits.score, (each.score, each.other))
            chance = ", a gap that may be chance" * (each.gain > 0)
            yield (
                f"{each.series.name} is {each.shortfall}: its {each.split} "
                f"{each.metric.title} is {score}, against {other}{chance}."
            )
        if each.is_cut_short:
            yield (
                "The gain over training alone may be too high, as those clients were still "
                f"improving after their steps: {LONGER_ALONE}"
            )
    improving = {x.name: x for each in comparisons for x in each.improving}
    for name, series in improving.items():
        run = series.first
        yield (
            f"{name} ended after {run.length}, before its learning curve had levelled off. "
            f"{convergence.remedy(run)}"
        )
    if lacking := [each for each in comparisons if each.margin is None]:
        runs = [run for each in lacking for x in each.trained for run in x.runs]
        cause = "There are too few held-out examples, or too few of a class, to resample."
        if any("jackknife" not in run.baselines for run in runs):
            cause = f"{_ADD_DATA} what the runs lack."
        which = "There is no interval" + " for some comparisons" * (len(lacking) < len(comparisons))
        yield f"{which}, so a difference cannot be told from chance. {cause}"


def _of_pair(series: Series, other: Series) -> Iterator[str]:
    results = [other.result or {}, series.result or {}]
    if series.first.knowledge != other.first.knowledge:
        knowing, plain = (series, other) if series.first.knowledge else (other, series)
        remedy = "" if plain.first.knowledge else f" {_ADD_DATA} the same to {plain.name}."
        yield (
            f"{knowing.name} fits personal variables to each client that {plain.name} does not, so "
            f"their scores do not show which is better.{remedy}"
        )
    elif (main := scores.headline(results[0])) and not scores.have_same_count(results, main[0]):
        ours, theirs = (result[main[0]]["examples"] for result in results)
        yield (
            f"{other.name} was scored on {ours:,.0f} {main[0]} examples and {series.name} on "
            f"{theirs:,.0f}, so their scores do not show which is better."
        )
    # Even one config can give two models, where a default depends on the trainer.
    if changed := changes(other, series, "model"):
        shown = {key: changed[key] for key in ["model.name"] if key in changed} or changed
        yield (
            f"From {other.name} to {series.name} the model changes too, which may explain part "
            f"of any gap: {describe_differences(shown)}."
        )
