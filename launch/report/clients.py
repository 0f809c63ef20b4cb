"""Shows how scores are spread over a sample of clients, and who gains by not training alone."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from federated.evaluation.jackknife import MOST_SITES
from federated.evaluation.summary import summarize
from launch.report.charts import ticks_of
from launch.report.comparisons import ALONE
from launch.report.metrics import Digits, Metric, ranked
from launch.report.plot import Level, Line, Plot, Strip, Strips
from launch.report.runs import StoredRun
from launch.report.scores import HELD_OUT, is_finite
from launch.report.series import Point, Series, grouped
from launch.report.sites import Model, Site, site_rows
from launch.report.within import AloneComparison, client_metric, mean_within

_FIGURES = {"mean": "Mean", "median": "Median", "worst_tenth": "Worst tenth"}


class ClientScores(NamedTuple):
    """Holds the scores of one sample of clients under every model that was scored on it.

    Attributes:
        sites: A row for each client, if they are few. Otherwise `strips` and `gains` show them.
        joined: The series that `alone` compares with the clients' own models.
    """

    clients: str
    split: str
    metric: Metric
    models: list[Model]
    sites: list[Site]
    strips: Strips
    joined: Series | None
    alone: AloneComparison | None
    gains: Plot | None


class Summary(NamedTuple):
    """Holds the results of `federated.client_eval`, as cells by the heading of their row."""

    series: Series
    title: str
    headings: list[str]
    rows: dict[str, list[str]]


def spreads(series: Sequence[Series]) -> list[ClientScores]:
    """Returns the scores of each sample of clients. The first repeat with any stands for all."""
    scored = [
        (each, run)
        for each in series
        if (run := next((run for run in each.runs if "clients" in run.baselines), None))
    ]
    samples = grouped(
        scored, lambda x: (x[1].dataset, x[1].knowledge, x[1].baselines["clients"]["sha256"])
    )
    # A central run by itself has nothing to show, once it stands beside personal models too.
    refitted = {each.colour for each, run in scored if run.is_refitted}
    samples = [x for x in samples if len(x) > 1 or x[0][0].colour not in refitted]
    return list(map(_spread, samples))


def summaries(series: Sequence[Series]) -> Iterator[Summary]:
    for each in series:
        result = each.first.result or {}
        split = next((split for split in HELD_OUT if "seen" in result.get(split, {})), None)
        if split is None:
            continue
        scores = result[split]
        groups = {name.title(): scores[name] for name in ("seen", "unseen")}
        groups |= {f"{k.title()}, fine-tuned": x for k, x in scores.get("fine_tuned", {}).items()}
        groups = {name: group for name, group in groups.items() if group["clients"]}
        keys = [{k for k, x in g.items() if isinstance(x, dict)} for g in groups.values()]
        metric = ranked(set.intersection(*keys))[0]
        rows = {
            name: [
                f"{group[metric.key].get('clients', group['clients']):,}",
                *(metric.show(group[metric.key].get(figure)) for figure in _FIGURES),
            ]
            for name, group in groups.items()
        }
        title = f"{split.title()} {metric.title}"
        yield Summary(each, title, ["Clients", *_FIGURES.values()], rows)


def _spread(scored: Sequence[tuple[Series, StoredRun]]) -> ClientScores:
    first, samples = scored[0][1], [run.baselines["clients"] for _, run in scored]
    pairs = [(each, sample) for (each, _), sample in zip(scored, samples, strict=True)]
    pairs.sort(key=lambda pair: pair[0].first.mode == "central")
    models = [Model(each.name, each.colour, sample["run"]) for each, sample in pairs]
    joined, own = next((pair for pair in pairs if "alone" in pair[1]), (None, None))
    if joined and own:
        tuned = own.get("fine_tuned")
        first_models = [Model(f"{joined.name}, fine-tuned", joined.colour, tuned)] if tuned else []
        models = [Model(ALONE, "alone", own["alone"]), *first_models, *models]
    metric = client_metric([model.scores for model in models])
    alone = AloneComparison(own, metric) if own else None
    split, count = samples[0]["split"], len(samples[0]["sizes"])
    total = first.manifest.splits[split].clients
    who = f"all {count}" if count == total else f"{count} drawn from the {total:,}"
    gap = alone and alone.gap()
    digits = Digits(metric, gap.sampling.margin if gap and gap.sampling else None)
    strips = Strips(
        f"{split.title()} {metric.title} of each client",
        f"{'Higher' if metric.higher_is_better else 'Lower'} is better. The clients are {who} that "
        f"have {split} examples. The large dot is their median, and the mean goes by examples.",
        list(_FIGURES.values()),
        list(filter(None, (_strip(model, digits) for model in models))),
        ticks_of(metric),
    )
    sites = site_rows(samples, models, metric, alone) if total <= MOST_SITES else []
    gains = _gains(joined, alone) if joined and alone else None
    return ClientScores(first.clients, split, metric, models, sites, strips, joined, alone, gains)


def _gains(series: Series, alone: AloneComparison) -> Plot | None:
    metric, sizes = alone.metric, alone.sample["sizes"]
    # A log axis has no place for a client with nothing to learn from, but the least.
    points = [
        Point(max(sizes[place], 1), *[metric.sign * difference] * 3)
        for place, difference in alone.differences.items()
    ]
    return Plot.of(
        f"Gain in {metric.title} over training alone",
        "The client's training examples",
        [Line(series.name, series.colour, points, joined=False)],
        [Level(ALONE, "alone", 0.0)],
        show_y=ticks_of(metric),
        log=True,
    )


def _strip(model: Model, digits: Digits) -> Strip | None:
    key = digits.metric.key
    each = [{k: math.nan if x is None else x for k, x in c.items()} for c in model.scores["each"]]
    summary = summarize(each).get(key, {})
    if not is_finite(median := summary.get("median")):
        return None
    dots = [value for client in each if is_finite(value := client.get(key))]
    figures = mean_within(model.scores, digits.metric), median, summary.get("worst_tenth")
    lost = sum(not is_finite(client["loss"]) for client in each)
    note = f"{lost} diverged" if lost else ""
    return Strip(model.name, model.colour, note, median, dots, list(map(digits.score, figures)))
