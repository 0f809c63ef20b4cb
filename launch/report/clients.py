"""Shows how scores are spread over a sample of clients, and who gains by not training alone."""

import dataclasses
import math
import statistics
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from federated.evaluation.summary import summarize
from launch.report.charts import ticks_of
from launch.report.metrics import BASELINES, Metric, metrics_among
from launch.report.plot import Level, Line, Plot, Strip, Strips
from launch.report.runs import StoredRun
from launch.report.scores import HELD_OUT, is_finite
from launch.report.series import Point, Series, grouped
from launch.report.standings import alone_name, alone_of
from launch.terminal import plural

#: With fewer examples in the median client, a share can take only a few values. The loss can any.
_FEW_EXAMPLES = 10
#: A metric must exist for this share of the clients. AUC needs both classes.
_MOSTLY = 0.75
_FIGURES = {"mean": "Mean", "median": "Median", "worst_tenth": "Worst tenth"}

#: `pooled` and `each`, as `baselines.json` has them.
Scores = Mapping[str, Any]


@dataclasses.dataclass(frozen=True)
class AloneComparison:
    """Compares a federated run's model with those trained alone, on the same examples."""

    series: Series
    run: StoredRun
    metric: Metric

    @property
    def sample(self) -> Mapping[str, Any]:
        return self.run.baselines["clients"]

    @property
    def gains(self) -> list[tuple[int, float]]:
        """Returns each client's size and how much better the shared model is, if both scored."""
        sample, key = self.sample, self.metric.key
        sign = 1 if self.metric.higher_is_better else -1
        each = zip(sample["sizes"], sample["run"]["each"], sample["alone"]["each"], strict=True)
        return [
            (size, sign * (shared[key] - own[key]))
            for size, shared, own in each
            if is_finite(shared.get(key)) and is_finite(own.get(key))
        ]

    @property
    def tally(self) -> str:
        gains = [gain for _, gain in self.gains]
        better, worse = sum(gain > 0 for gain in gains), sum(gain < 0 for gain in gains)
        return f"By {self.metric.title}, {better} of {len(gains)} clients gain and {worse} lose."

    @property
    def training(self) -> str:
        alone = self.sample["alone"]
        most = alone["most_steps"]
        words = f"Alone, each kept its best of up to {plural(most, 'step')}, by validation loss."
        if 2 * (longest := alone["steps"].count(most)) > len(alone["steps"]):
            words += (
                f" {longest} took them all, and may do better with more: raise "
                "federated.train_alone.steps."
            )
        return words

    @property
    def plot(self) -> Plot | None:
        # A log axis has no place for a client with nothing to learn from, but the least.
        points = [Point(max(size, 1), gain, gain, gain) for size, gain in self.gains]
        return Plot.of(
            f"Gain in {self.metric.title} over training alone",
            "The client's training examples",
            [Line(self.series.name, self.series.colour, points, joined=False)],
            [Level("each client alone", "alone", 0.0)],
            show_y=ticks_of(self.metric),
            log=True,
        )


class ClientScores(NamedTuple):
    """Holds the scores of one sample of clients under every model that was scored on it."""

    clients: str
    strips: Strips
    joinings: list[AloneComparison]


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
        scored, lambda pair: (pair[1].dataset, pair[1].baselines["clients"]["sha256"])
    )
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
        metric = _ranked(set.intersection(*keys))[0]
        rows = {
            name: [
                f"{group[metric.key].get('clients', group['clients']):,}",
                *(metric.show(group[metric.key].get(figure)) for figure in _FIGURES),
            ]
            for name, group in groups.items()
        }
        title = f"{split.title()} {metric.title}"
        yield Summary(each, title, ["Clients", *_FIGURES.values()], rows)


def pooled_metric(*scores: Scores) -> Metric | None:
    """Returns the most telling metric that is finite in all `scores`."""
    keys = [{key for key, x in each["pooled"].items() if is_finite(x)} for each in scores]
    return next(iter(_ranked(set.intersection(*keys))), None)


def _spread(scored: Sequence[tuple[Series, StoredRun]]) -> ClientScores:
    first = scored[0][1]
    models = [(each.name, each.colour, run.baselines["clients"]["run"]) for each, run in scored]
    with_alone = [(each, run) for each, run in scored if alone_of(run)]
    among = [each for each, _ in with_alone]
    models += [(alone_name(each, among), "alone", alone_of(run)) for each, run in with_alone]
    metric, sample = _metric([scores for _, _, scores in models]), first.baselines["clients"]
    split, count = sample["split"], len(sample["sizes"])
    total = first.manifest.splits[split].clients
    who = f"all {count}" if count == total else f"{count} drawn from the {total:,}"
    strips = Strips(
        f"{split.title()} {metric.title} of each client",
        f"{'Higher' if metric.higher_is_better else 'Lower'} is better. The clients are {who} that "
        f"have {split} examples. The large dot is their median.",
        ["Pooled", "Median", "Worst tenth"],
        list(filter(None, (_strip(*model, metric) for model in models))),
        ticks_of(metric),
    )
    return ClientScores(
        first.clients, strips, [AloneComparison(each, run, metric) for each, run in with_alone]
    )


def _metric(models: Sequence[Scores]) -> Metric:
    """Returns the most telling metric that makes sense for a single client."""
    clients = [client for scores in models for client in scores["each"]]
    keys = {key for client in clients for key in client}
    keys = {key for key in keys if sum(key in c for c in clients) >= _MOSTLY * len(clients)}
    if statistics.median(client["examples"] for client in clients) < _FEW_EXAMPLES:
        keys -= {"auc", "accuracy"}
    return _ranked(keys)[0]


def _ranked(keys: set[str]) -> list[Metric]:
    """Returns the models' own metrics whose better direction is known, as the loss's is."""
    own = {key for key in keys if key.partition("_")[0] not in BASELINES}
    return [metric for metric in metrics_among(own) if metric.higher_is_better is not None]


def _strip(name: str, colour: str, scores: Scores, metric: Metric) -> Strip | None:
    each = [{k: math.nan if x is None else x for k, x in c.items()} for c in scores["each"]]
    summary = summarize(each).get(metric.key, {})
    if not is_finite(median := summary.get("median")):
        return None
    dots = [value for client in each if is_finite(value := client.get(metric.key))]
    figures = scores["pooled"].get(metric.key), median, summary.get("worst_tenth")
    lost = sum(not is_finite(client["loss"]) for client in each)
    note = f"{lost} diverged" if lost else ""
    return Strip(name, colour, note, median, dots, list(map(metric.show, figures)))
