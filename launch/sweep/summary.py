"""Sums a sweep up: each setting's means and deviations, and the best on validation."""

import csv
import dataclasses
import io
import logging
import math
import statistics
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from launch import terminal
from launch.report.metrics import Metric, metrics_among
from launch.report.privacy import show_epsilon
from launch.sweep.folder import SUMMARY, TRIALS, SweepFolder
from launch.sweep.space import Point
from launch.sweep.trials import Trial
from pipeline.errors import InputError, suggest
from pipeline.storage.spreadsheet import as_text

log = logging.getLogger("fedbeam")

_SPLITS = ("validation", "test")
_MOST_EPSILONS = 5


@dataclasses.dataclass(frozen=True)
class Setting:
    """Holds the results of one trainer on one point, with all its repeats.

    Attributes:
        scores: By run that has finished, its figures, as in `validation/loss`.
        failures: By run that has not, the cause.
    """

    trainer: str
    point: Point
    scores: dict[str, dict[str, float]]
    failures: dict[str, str]

    @property
    def runs(self) -> list[str]:
        return list(self.scores)

    def mean(self, column: str) -> float | None:
        return statistics.fmean(values) if (values := self._values(column)) else None

    def deviation(self, column: str) -> float | None:
        """Returns the sample standard deviation, which takes two repeats."""
        return statistics.stdev(values) if len(values := self._values(column)) > 1 else None

    def _values(self, column: str) -> list[float]:
        """Returns no values if a run lacks one, as a mean of the others would flatter."""
        values = [scores.get(column, math.nan) for scores in self.scores.values()]
        return values if all(map(math.isfinite, values)) else []


@dataclasses.dataclass(frozen=True)
class Sweep:
    """Holds a sweep's results.

    `best` has, for each trainer, the setting with the best mean `metric` on validation.
    """

    folder: Path
    settings: list[Setting]
    metric: Metric
    best: dict[str, Setting]

    def why_none_is_best(self) -> str:
        causes = (cause for setting in self.settings for cause in setting.failures.values())
        cause = next(causes, f"Their {self.metric.title} is not finite.")
        return f"no setting has a result for all its repeats. {cause}"

    def as_text(self) -> str:
        """Returns a table for each trainer."""
        parts = []
        for trainer in dict.fromkeys(setting.trainer for setting in self.settings):
            own = [setting for setting in self.settings if setting.trainer == trainer]
            private = ["epsilon"] * any(setting.mean("epsilon") for setting in own)
            scores = [f"{split} {self.metric.title}" for split in _SPLITS]
            head = [trainer, *own[0].point, "runs", *scores, *private]
            parts.append(terminal.table([head, *(self._line(s, bool(private)) for s in own)]))
        return "\n\n".join(parts)

    def write(self) -> None:
        keys = list(dict.fromkeys(key for setting in self.settings for key in setting.point))
        runs = [scores for setting in self.settings for scores in setting.scores.values()]
        columns = list(dict.fromkeys(column for scores in runs for column in scores))
        rows: list[dict[str, Any]] = []
        trials = []
        for setting in self.settings:
            start = {"trainer": setting.trainer} | {key: setting.point.get(key) for key in keys}
            counts = {"runs": len(setting.scores), "failed": len(setting.failures)}
            rows.append({**start, "best": self.best.get(setting.trainer) is setting, **counts})
            for column in columns:
                rows[-1][f"{column}/mean"] = setting.mean(column)
                rows[-1][f"{column}/std"] = setting.deviation(column)
            for run in (*setting.scores, *setting.failures):
                figures = {column: setting.scores.get(run, {}).get(column) for column in columns}
                trials.append({**start, "run": run, "error": setting.failures.get(run), **figures})
        (folder := SweepFolder(self.folder)).begin()
        folder.write(TRIALS, _csv(trials).encode())
        folder.write(SUMMARY, _csv(rows).encode())
        best = {name: {"set": each.point, "runs": each.runs} for name, each in self.best.items()}
        report = {name: each.runs for name, each in self.reported().items()}
        folder.write_result(metric=f"validation/{self.metric.key}", best=best, report=report)

    def reported(self) -> dict[str, Setting]:
        """Returns each trainer's best and the best at each epsilon, by the report's names.

        The best of all is likely the least private, and alone would not show what privacy costs.
        """
        column, sign = f"validation/{self.metric.key}", 1 if self.metric.higher_is_better else -1
        whole = [s for s in self.settings if not s.failures and s.mean(column) is not None]
        by_name: dict[str, Setting] = {}
        for each in sorted(whole, key=lambda s: -sign * (s.mean(column) or 0)):
            epsilon = each.mean("epsilon")
            by_name.setdefault(
                f"private ε={show_epsilon(epsilon)}" if epsilon else each.trainer, each
            )
        epsilons = {name: epsilon for name, s in by_name.items() if (epsilon := s.mean("epsilon"))}
        private = sorted(epsilons, key=epsilons.__getitem__)
        # A random search may give every setting its own, so a few stand for their range.
        count = min(len(private), _MOST_EPSILONS)
        kept = {private[n * (len(private) - 1) // max(count - 1, 1)] for n in range(count)}
        kept |= {name for name in private if by_name[name] is self.best.get("federated")}
        names = [
            *sorted(by_name.keys() - epsilons.keys()),
            *(n for n in private[::-1] if n in kept),
        ]
        return {name: by_name[name] for name in names}

    def _line(self, setting: Setting, private: bool) -> list[str]:
        def figure(column: str) -> str:
            mean, spread = setting.mean(column), setting.deviation(column)
            if mean is None:
                return "-"
            return self.metric.show(mean) + (f" ± {self.metric.show(spread)}" if spread else "")

        failed = f", {len(setting.failures)} failed" if setting.failures else ""
        return [
            "best" if self.best.get(setting.trainer) is setting else "",
            *(terminal.shorten(value, 40) for value in setting.point.values()),
            f"{len(setting.scores)}{failed}",
            *(figure(f"{split}/{self.metric.key}") for split in _SPLITS),
            *[show_epsilon(epsilon) if (epsilon := setting.mean("epsilon")) else "-"] * private,
        ]


def summarize(
    folder: Path,
    planned: Sequence[Trial],
    failures: Mapping[str, str],
    metric: str | None,
    mode: str | None,
) -> Sweep:
    settings: dict[str, Setting] = {}
    for trial in planned:
        setting = settings.setdefault(trial.setting, Setting(trial.trainer, trial.point, {}, {}))
        if trial.run in failures:
            setting.failures[trial.run] = failures[trial.run]
        else:
            setting.scores[trial.run] = figures(folder / trial.run)
    runs = [scores for setting in settings.values() for scores in setting.scores.values()]
    if len({scores["validation/examples"] for scores in runs}) > 1:
        log.warning("sweep: the settings' validation splits differ, so compare them with care.")
    chosen, best = choose_metric(names_in(runs), metric, mode), {}
    sign = 1 if chosen.higher_is_better else -1
    means: dict[str, float] = {}
    for setting in settings.values():
        mean = setting.mean(f"validation/{chosen.key}")
        if mean is None or setting.failures:
            continue
        if sign * mean > means.get(setting.trainer, -math.inf):
            best[setting.trainer], means[setting.trainer] = setting, sign * mean
    return Sweep(folder, list(settings.values()), chosen, best)


def figures(run: Path) -> dict[str, float]:
    from training.runs.run_folder import RunFolder

    result = RunFolder(run).read_result() or {}
    columns = {f"{split}/{k}": x for split in _SPLITS for k, x in result.get(split, {}).items()}
    columns |= {
        "epsilon": (result.get("privacy") or {}).get("epsilon"),
        "seconds": result["seconds"],
    }
    return {column: value for column, value in columns.items() if isinstance(value, int | float)}


def names_in(runs: Iterable[Iterable[str]]) -> set[str]:
    """Returns the metrics that these runs' figures have for validation."""
    columns = {column for own in runs for column in own}
    return {name for c in columns if (name := c.removeprefix("validation/")) != c}


def choose_metric(names: set[str], name: str | None, mode: str | None) -> Metric:
    """Returns the metric among `names` that picks the best. With no `names`, any passes."""
    name = name and name.removeprefix("validation/")
    known = {metric.key: metric for metric in metrics_among(names or {name or "loss"})}
    name = name or next(iter(known))
    if name not in known:
        raise InputError(f"--metric: the runs have no '{name}'. {suggest(name, known)}")
    if mode not in (None, "min", "max") or (known[name].higher_is_better is None and not mode):
        raise InputError(f"--mode: say which '{name}' is best, min or max.")
    return dataclasses.replace(known[name], higher_is_better=mode == "max") if mode else known[name]


def _csv(rows: Sequence[Mapping[str, Any]]) -> str:
    text = io.StringIO()
    lines = [rows[0], *(row.values() for row in rows)]
    cells = [[as_text(x) if isinstance(x, str) else x for x in line] for line in lines]
    csv.writer(text, lineterminator="\n").writerows(cells)
    return text.getvalue()
