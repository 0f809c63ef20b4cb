"""Holds what each trainer reaches from `init` with no edit against the best of a random sweep."""

import dataclasses
import logging
import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks import shell
from benchmarks.data import cost
from launch.experiment import run_experiment
from launch.init import guess_config
from launch.report import gaps, intervals, scores
from launch.report.folders import read_run
from launch.report.gaps import Source
from launch.report.runs import StoredRun
from launch.sweep.run import run_sweep
from pipeline.config import Config, load_config
from pipeline.runtime import command

log = logging.getLogger("fedbeam")

LEAST_CLOSED = 0.97
_RARE_ROWS, _RARE_SHARE = 40_000, 0.015
#: The sweep's trials get the same stopping rule and the same fall of the rate as a default run.
_PLATEAU = "plateau={patience: 3}"
_CLIENT_RATES = "federated.client_optimizer.learning_rate=log(0.001, 3)"


class Part(NamedTuple):
    """Describes a sweep that has this `share` of a trainer's trials."""

    share: float
    keys: list[str]
    random: list[str]


def workloads(datasets: Path, scratch: Path) -> Iterator[tuple[str, Config]]:
    def guess(*files: Path, **flags: str) -> Config:
        return load_config(guess_config(files, **flags).config)

    hospitals = guess(*sorted(datasets.glob("heart_disease/processed.*")), label="column_14")
    # Its grades of disease are usually read as yes or no. No key of training is touched.
    yield "Hospitals", load_config(hospitals, ["data.label.type=binary", "data.label.above=0"])
    yield "Criteo", guess(datasets / "criteo/train.tiny.csv", label="Label")
    yield "SMS", guess(datasets / "sms_spam/SMSSpamCollection", label="column_1")
    yield "A rare class", guess(_rare_class(scratch / "rare.csv"), label="y")
    adult = (datasets / "adult" / name for name in ("adult.data", "adult.test"))
    yield "Adult", guess(*adult, label="column_15")
    yield "MovieLens", guess(datasets / "movielens/ratings.csv", label="rating", client="userId")
    flights = datasets / "nycflights/nycflights.csv.gz"
    yield "Flights", guess(flights, label="arr_delay", client="tailnum")


def _rare_class(path: Path) -> Path:
    """Writes made-up rows whose positives follow a product of two features, and a third."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=(_RARE_ROWS, 6))
    score = x[:, 0] * x[:, 1] + x[:, 2] + rng.logistic(size=_RARE_ROWS)
    table = np.column_stack([x, score > np.quantile(score, 1 - _RARE_SHARE)])
    np.savetxt(path, table, ["%.3f"] * 6 + ["%d"], ",", header="a,b,c,d,e,f,y", comments="")
    return path


def parts(trainer: str, clients: int) -> list[Part]:
    """Each optimizer of the server has its own range of rates, and so a sweep of its own."""
    if trainer == "central":
        rates = "central.optimizer.learning_rate=log(1e-5, 0.3)"
        return [Part(1, [f"central.optimizer.{_PLATEAU}"], [rates])]
    cohorts = ",".join(map(str, sorted({min(size, clients) for size in (10, 30, 100)})))
    server = "federated.server_optimizer"
    return [
        Part(
            share,
            [f"{server}.name={name}", f"{server}.{_PLATEAU}"],
            [
                *(_CLIENT_RATES, f"{server}.learning_rate=log{rates}"),
                f"federated.clients_per_round={cohorts}",
            ],
        )
        for share, name, rates in (
            (0.2, "sgd", (0.3, 3)),
            (0.2, "momentum", (0.1, 3)),
            (0.6, "adam", (3e-4, 0.3)),
        )
    ]


def best_of_sweep(config: Config, trainer: str, clients: int, output: Path, trials: int) -> Path:
    """Returns the run with the best validation score, by the report's own metric."""
    values = {
        key: x for key, x in config.values.items() if key in ("seed", "data", "model", trainer)
    }
    winners = []
    for number, (share, keys, random) in enumerate(parts(trainer, clients)):
        own = load_config(dataclasses.replace(config, values=values), keys)
        sweep = run_sweep(own, output / str(number), random=random, draws=math.ceil(share * trials))
        best = sweep.best[trainer]
        score = best.mean(f"validation/{sweep.metric.key}") or 0
        winners.append((sweep.metric.sign * score, sweep.folder / best.runs[0]))
    return max(winners)[1]


def compare(ours: StoredRun, best: StoredRun) -> tuple[list[str], bool]:
    """Returns the cells of a row, and whether it meets the target."""
    headline = scores.headline(ours.result or {})
    assert headline
    split, metric = headline
    sources = [Source(run, metric.key) for run in (ours, best)]
    own, other = (source.score(split) for source in sources)
    trivial = Source(ours, metric.key, "trivial").score(split)
    alone = intervals.jackknife(next(sources[1].replicates(split))[1])
    paired = gaps.between(sources[:1], sources[1:], split)
    difference = paired.each[0].sampling if paired else None
    assert alone and difference
    closed, gain = (own - trivial) / (other - trivial), metric.sign * (own - other)
    cells = [
        *(metric.title, f"{trivial:.4g}", f"{own:#.4g}", f"{other:#.4g} ± {alone.margin:.2g}"),
        *(f"{closed:.1%}", f"{gain:+.2g} ± {difference.margin:.2g}"),
    ]
    return cells, closed >= LEAST_CLOSED or abs(gain) <= alone.margin


def measure(scratch: Path, trials: int) -> str:
    lines = [
        "| Data | Trainer | Test metric | Trivial | Default | Sweep's best | Closed | Paired gain |"
    ]
    lines, missed = [*lines, "|---" * 8 + "|"], []
    for number, (name, config) in enumerate(workloads(shell.datasets(), scratch)):
        folder = scratch / str(number)
        with command.unlogged():
            outcome = run_experiment(config, folder / "default")
        for trainer in outcome.results:
            clients = outcome.manifest.splits["train"].clients
            with command.unlogged():
                best = best_of_sweep(config, trainer, clients, folder / trainer, trials)
            runs = (read_run(str(path), trainer) for path in (folder / "default" / trainer, best))
            cells, is_met = compare(*runs)
            lines.append(f"| {' | '.join([name, trainer, *cells])} |")
            log.info("%s", lines[-1])
            missed += [] if is_met else [f"{name} ({trainer})"]
    finding = f"- {', '.join(missed)} fell short" if missed else "- No run fell short"
    target = f"{LEAST_CLOSED:.0%} closed, or a score within the best's interval,"
    return "\n".join([*lines, "", cost.verdict(finding, target, not missed)])


def main(argv: Sequence[str]) -> int:
    return shell.print_measured(
        measure, shell.parse_counts("defaults", __doc__, {"trials": 30}, argv)
    )


if __name__ == "__main__":
    shell.launch(main)
