"""Lays a verdict and its runs out as an HTML page."""

import functools

import jinja2

from launch.report import charts, clients, configs, privacy, scores, standings, summary
from launch.report.plot import show_count
from launch.report.series import grouped
from launch.report.verdict import Verdict
from launch.terminal import plural
from pipeline import config_yaml
from pipeline.features import cuts


def render(verdict: Verdict) -> str:
    """Returns the whole report. A part for which no run has the figures is left out."""
    series, scored, comparisons = verdict.series, verdict.scored, verdict.comparisons
    baselines = standings.baselines(series)
    results = {each.name: each.result for each in scored if each.result}
    results |= {each.name: each.result for each in baselines}
    return _template().render(
        verdict=verdict,
        series=series,
        is_private=any(each.first.is_private for each in series),
        colours={each.name: each.colour for each in scored} | {b.name: b.colour for b in baselines},
        title=summary.title(comparisons),
        titles=summary.TITLES,
        subjects=[summary.subject(x[0].first) for x in grouped(series, lambda x: x.held_out)],
        leading=summary.leading(comparisons),
        standings=standings.standings(scored, comparisons),
        curves=charts.learning_curves(series),
        epsilon_charts=charts.epsilon_charts(series),
        spreads=clients.spreads(scored),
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
        "lost_lead": summary.lost_lead,
        "meaning": privacy.meaning,
        "measure": summary.measure,
        "number": _number,
        "of_repeats": privacy.of_repeats,
        "plural": plural,
        "yaml": lambda values: config_yaml.dump(dict(values)),
    }
    return environment.get_template("report.html.jinja")


def _number(value: float) -> str:
    return f"{value:,.0f}" if 1e3 <= abs(value) < 1e12 else f"{value:.4g}"
