"""Sets runs that were scored on the same rows side by side with their baselines."""

from collections.abc import Sequence
from typing import NamedTuple

from launch.report import scores
from launch.report.charts import ticks_of
from launch.report.comparisons import TREES, Comparison, trivial_name
from launch.report.metrics import BASELINES, Digits
from launch.report.plot import Strip, Strips, show_bytes
from launch.report.scores import Result, is_finite, mean_result
from launch.report.series import Series, grouped

_UNTRAINED = {"popularity": "the commonest items first", "bigram": "counts of pairs of tokens"}


class Baseline(NamedTuple):
    """Holds the scores of something that runs are compared with, such as the mean label."""

    name: str
    colour: str
    note: str
    result: Result


def baselines(series: Sequence[Series]) -> list[Baseline]:
    """Returns the baselines that were scored on the rows of `series`, averaged over its splits."""
    if len({each.held_out for each in series}) > 1:
        return []
    # A run with personal variables may have been scored on fewer rows, so any other goes first.
    least = min(each.first.knowledge for each in series)
    runs = [run for each in series for run in each.runs if run.knowledge == least]
    kinds = {
        "trees": (TREES, "trees", "all the data in one place"),
        "trivial": (trivial_name(runs[0]), "plain", "ignores the features"),
    }
    found = []
    for kind, (name, colour, note) in kinds.items():
        by_rows = {
            run.held_out: run.baselines[kind] for run in reversed(runs) if kind in run.baselines
        }
        if by_rows and name not in {each.name for each in series}:
            found.append(Baseline(name, colour, note, mean_result(list(by_rows.values()))))
    return found


def standings(series: Sequence[Series], comparisons: Sequence[Comparison]) -> list[Strips]:
    """Returns one chart for each set of held-out rows, and each knowledge of the clients."""
    scored = [each for each in series if each.result and not scores.diverged(each.result)]
    scored.sort(key=lambda each: not each.first.knowledge)
    groups = grouped(scored, lambda each: (each.held_out, each.first.knowledge))
    return list(filter(None, (_standing(group, comparisons) for group in groups)))


def _standing(series: Sequence[Series], comparisons: Sequence[Comparison]) -> Strips | None:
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

    own = [x for x in comparisons if x.metric == metric and any(x.series is one for one in series)]
    digits = next((each.digits for each in own), Digits(metric, None))

    def strip(name: str, colour: str, note: str, value: float, *costs: str) -> Strip:
        return Strip(name, colour, note, value, (), [digits.score(value), *(costs or ("", ""))])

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
        f"{split.title()} {metric.title}"
        + " with personal variables" * bool(series[0].first.knowledge),
        f"{way} is better.{same * (len(rows) > 1 and len(series[0].held_out) == 1)}",
        ["Score", "Time", "Traffic"],
        rows,
        ticks_of(metric),
        reference,
    )


def _show_time(seconds: float) -> str:
    for size, unit in ((3600, "h"), (60, "min")):
        if seconds >= 2 * size:
            return f"{seconds / size:,.1f} {unit}"
    return f"{seconds:.{1 if seconds >= 1 else 2}f} s" if seconds else ""
