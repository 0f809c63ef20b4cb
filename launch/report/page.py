"""Lays runs out as an HTML page."""

import itertools
from collections.abc import Iterator, Sequence

import jinja2

from launch.report import privacy, scores
from launch.report.charts import learning_curves
from launch.report.runs import Run
from pipeline import config_yaml

#: From Okabe and Ito's palette, which colour-blind readers can tell apart.
_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000")


def render(runs: Sequence[Run]) -> str:
    """The whole report. Central runs come first, and private ones last."""
    runs = sorted(runs, key=lambda run: (run.mode != "central", run.is_private))
    colours = dict(zip((run.name for run in runs), itertools.cycle(_COLOURS)))
    datasets = _by_dataset(runs)
    gaps = [gap for group in datasets for gap in _gaps(group, named=len(runs) > 2)]
    template = _environment().get_template("report.html.jinja")
    return template.render(
        runs=runs,
        colours=colours,
        title=_title(gaps),
        gaps=[words for _, _, words in gaps],
        cautions=list(_cautions(runs, len(datasets))),
        tables=scores.score_tables({run.name: run.result for run in runs if run.result}),
        charts=learning_curves(runs, colours),
        datasets=datasets,
    )


def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("launch.report", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["commas"] = "{:,}".format
    environment.filters["number"] = _number
    environment.filters["epsilon"] = privacy.show_epsilon
    environment.filters["yaml"] = lambda values: config_yaml.dump(dict(values))
    return environment


def _number(value: float) -> str:
    return f"{value:,.0f}" if 1e3 <= abs(value) < 1e12 else f"{value:.4g}"


def _by_dataset(runs: Sequence[Run]) -> list[list[Run]]:
    groups: list[list[Run]] = []
    for run in runs:
        if group := next((group for group in groups if run.shares_data_with(group[0])), None):
            group.append(run)
        else:
            groups.append([run])
    return groups


def _gaps(runs: Sequence[Run], *, named: bool) -> Iterator[tuple[Run, Run, str]]:
    """A private run is held against a federated one without privacy, if there is one."""
    finished = [(run, run.result) for run in runs if run.result]
    plain = {run.mode: (run, result) for run, result in reversed(finished) if not run.is_private}
    for run, result in finished:
        found = (run.is_private and plain.get("federated")) or plain.get("central")
        if run.mode == "federated" and found and (gap := scores.describe_gap(found[1], result)):
            yield found[0], run, f"{run.name} beside {found[0].name}. {gap}" if named else gap


def _title(gaps: Sequence[tuple[Run, Run, str]]) -> str:
    federating = any(baseline.mode == "central" for baseline, _, _ in gaps)
    if any(run.is_private for _, run, _ in gaps):
        return "What federating and privacy cost" if federating else "What privacy costs"
    return "What federating costs" if federating else "Training results"


def _cautions(runs: Sequence[Run], datasets: int) -> Iterator[str]:
    if datasets > 1:
        yield "These runs used differently prepared data, so their scores may not be comparable."
    for run in runs:
        if run.result is None:
            yield f"{run.name} has not finished, so it has no final scores."
            if spent := run.curve("privacy/epsilon"):
                yield f"{run.name} has spent epsilon {privacy.show_epsilon(spent[-1][1])} or more."
        elif scores.diverged(run.result):
            yield f"{run.name} diverged: its loss is not finite. Try a lower learning rate."
        elif scores.headline(run.result) is None:
            yield f"{run.name} has no final scores, as its data has no validation or test split."
