"""Sets runs that were scored on the same rows side by side with their baselines."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from launch.report import scores
from launch.report.charts import ticks_of
from launch.report.metrics import BASELINES
from launch.report.plot import Strip, Strips, show_bytes
from launch.report.runs import StoredRun
from launch.report.scores import Result, is_finite, mean_result
from launch.report.series import Series, grouped

_UNTRAINED = {"popularity": "the commonest items first", "bigram": "counts of pairs of tokens"}


class Baseline(NamedTuple):
    """Holds the scores of something that runs are compared with, such as the mean label."""

    name: str
    colour: str
    note: str
    result: Result


def alone_name(own: Series, among: Sequence[Series]) -> str:
    """Names the train-alone baseline of `own`, where each of `among` has such a baseline."""
    return f"clients of {own.name} alone" if len(among) > 1 else "each client alone"


def alone_of(run: StoredRun) -> Result | None:
    return run.baselines.get("clients", {}).get("alone")


def baselines(series: Sequence[Series]) -> list[Baseline]:
    """Returns the baselines that were scored on just the rows that all of `series` were."""
    if len({each.held_out for each in series}) > 1:
        return []
    candidates = [*_alone(series), *filter(None, [trivial(series)])]
    return [each for each in candidates if each.name not in {one.name for one in series}]


def trivial(series: Sequence[Series]) -> Baseline | None:
    """Returns the baseline that ignores the features, averaged over the data's seeds."""
    runs = [run for each in series for run in each.runs if "trivial" in run.baselines]
    if not (by_rows := {run.held_out: run.baselines["trivial"] for run in runs}):
        return None
    label = runs[0].manifest.label
    name = "mean label" if label and label.type == "number" else "majority class"
    return Baseline(name, "plain", "ignores the features", mean_result(list(by_rows.values())))


def standings(series: Sequence[Series]) -> list[Strips]:
    """Returns one chart for each set of held-out rows."""
    scored = (each for each in series if each.result and not scores.diverged(each.result))
    return list(filter(None, map(_standing, grouped(scored, lambda each: each.held_out))))


def _alone(series: Sequence[Series]) -> Iterator[Baseline]:
    pairs = [(each, list(filter(None, map(_on_all_rows, each.runs)))) for each in series]
    among = [each for each, results in pairs if results]
    for each, results in pairs:
        if results:
            name, note = alone_name(each, among), each.first.clients
            yield Baseline(name, "alone", note, mean_result(results))


def _on_all_rows(run: StoredRun) -> Result | None:
    """Returns the train-alone scores if the sample is every client, as only then they compare."""
    if not (run.result and (alone := alone_of(run))):
        return None
    split, pooled = run.baselines["clients"]["split"], alone["pooled"]
    return {split: pooled} if pooled["examples"] == run.result[split]["examples"] else None


def _standing(series: Sequence[Series]) -> Strips | None:
    results = [each.result or {} for each in series]
    if not (headline := scores.headline(results[0])):
        return None
    split, metric = headline
    score = results[0][split][metric.key]
    are_same = scores.have_same_count(
        [*results, *(each.result for each in baselines(series))], split
    )
    is_central = series[0].first.mode == "central"
    reference = score if are_same and is_central and is_finite(score) else None

    def strip(name: str, colour: str, note: str, value: float, *costs: str) -> Strip:
        change = ""
        if reference is not None and name != series[0].name:
            change = metric.show_change(reference, value).replace(" points", " pt")
        cells = [metric.show(value), change, *(costs or ("", ""))]
        return Strip(name, colour, note, value, (), cells)

    rows = []
    for each, result in zip(series, results, strict=True):
        if is_finite(value := result.get(split, {}).get(metric.key)):
            sent = each.total("bytes")
            costs = _show_time(each.total("seconds")), show_bytes(sent) if sent else ""
            row = strip(each.name, each.colour, each.summary, value, *costs)
            repeats = each.scores(split, metric.key)
            rows.append(row._replace(dots=repeats) if len(repeats) > 1 else row)
    for other in baselines(series):
        if is_finite(value := other.result.get(split, {}).get(metric.key)):
            rows.append(strip(other.name, other.colour, other.note, value))
    for name in BASELINES:
        values = (result.get(split, {}).get(f"{name}_{metric.key}") for result in results)
        if (value := next(filter(is_finite, values), None)) is not None:
            rows.append(strip(name, "plain", _UNTRAINED[name], value))
    if not rows:
        return None
    way = "Higher" if metric.higher_is_better else "Lower"
    examples = results[0][split].get("examples")
    same = f" All are scored on the same {examples:,.0f} examples." if examples else ""
    same = same if are_same else " They are not all scored on the same examples."
    return Strips(
        f"{split.title()} {metric.title}",
        f"{way} is better.{same * (len(rows) > 1 and len(series[0].held_out) == 1)}",
        ["Score", "Gap" if reference is not None else "", "Time", "Traffic"],
        rows,
        ticks_of(metric),
        reference,
    )


def _show_time(seconds: float) -> str:
    for size, unit in ((3600, "h"), (60, "min")):
        if seconds >= 2 * size:
            return f"{seconds / size:,.1f} {unit}"
    return f"{seconds:.1f} s"
