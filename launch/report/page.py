"""Lays runs out as an HTML page."""

import functools
import itertools
from collections.abc import Sequence

import jinja2

from launch.report import charts, clients, configs, privacy, scores, standings, verdict, withholding
from launch.report.plot import show_count
from launch.report.runs import StoredRun
from launch.report.series import gather, grouped
from launch.terminal import plural
from pipeline import config_yaml
from pipeline.features import cuts


def render(runs: Sequence[StoredRun]) -> str:
    """Returns the whole report. A part for which no run has the figures is left out."""
    series = gather(withholding.showable(runs))
    spreads, baselines = clients.spreads(series), standings.baselines(series)
    costs = list(verdict.costs(series))
    gains = (verdict.gain(joining) for spread in spreads for joining in spread.joinings)
    results = {each.name: each.result for each in series if each.result}
    results |= {each.name: each.result for each in baselines}
    return _template().render(
        series=series,
        is_private=any(run.is_private for run in runs),
        colours={each.name: each.colour for each in series} | {b.name: b.colour for b in baselines},
        title=verdict.title(costs),
        verdicts=[*costs, *itertools.islice(filter(None, gains), 1)],
        cautions=list(verdict.cautions(series)),
        standings=standings.standings(series),
        curves=charts.learning_curves(series),
        epsilon_charts=charts.epsilon_charts(series),
        spreads=spreads,
        summaries=list(clients.summaries(series)),
        tables=scores.score_tables(results),
        differing=configs.differing(series),
        datasets=grouped(series, lambda each: each.first.dataset),
    )


@functools.cache
def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("launch.report", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "commas": "{:,}".format,
        "compact": lambda count: show_count(float(f"{count:.2g}") if count >= 1000 else count),
        "cuts": cuts.sentences,
        "epsilon": privacy.show_epsilon,
        "meaning": privacy.meaning,
        "number": _number,
        "plural": plural,
        "yaml": lambda values: config_yaml.dump(dict(values)),
    }
    return environment.get_template("report.html.jinja")


def _number(value: float) -> str:
    return f"{value:,.0f}" if 1e3 <= abs(value) < 1e12 else f"{value:.4g}"
