"""Measures how a federated run's time and memory grow with its clients, rounds and cohort."""

import argparse
import json
import logging
import statistics
import tempfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import shell
from benchmarks.data import cost, tables
from benchmarks.data.cost import Cost, verdict
from pipeline.errors import InputError
from pipeline.runtime import command

log = logging.getLogger("fedbeam")

#: How many times as long a round may take in the larger population.
SLOWER = 1.2
#: Memory is flat if the larger run's peak is at most this many times the smaller's.
FLAT = 1.05
EXAMPLES_A_CLIENT = 4
WARM_UP = 20


def population(
    scratch: Path, few: int, many: int, cohort: int, rounds: int, repeats: int
) -> list[str]:
    """seconds a round among few clients and among many, at the same cohort"""
    if cohort > min(few, many):
        raise InputError(f"--cohort: {cohort:,} is more than --few or --many. Make it smaller.")
    configs = [_prepare(scratch / "few", few), _prepare(scratch / "many", many)]
    seconds: list[list[float]] = [[], []]
    # In turns, so that a change in the machine's speed meets both.
    for _ in range(repeats):
        for config, times in zip(configs, seconds, strict=True):
            _train(config, "linear", clients_per_round=cohort, rounds=WARM_UP + rounds)
            times += _seconds(config)[WARM_UP:]
    return compare_times((few, many), seconds)


def length(scratch: Path, few: int, many: int, clients: int) -> list[str]:
    """peak memory of a run of few rounds and of one of many"""
    config, model = _prepare(scratch, clients), {"name": "mlp", "hidden": [64]}
    cohort = min(10, clients)
    costs = [_train(config, model, clients_per_round=cohort, rounds=n) for n in (few, many)]
    return compare_memory("rounds", (few, many), costs)


def cohort(scratch: Path, few: int, many: int, rounds: int) -> list[str]:
    """peak memory with few clients a round and with many, under `mean`"""
    # An update is about 1 MB, so that to keep one for each client would show.
    config, model = _prepare(scratch, max(few, many)), {"name": "mlp", "hidden": [500, 500]}
    costs = [_train(config, model, clients_per_round=n, rounds=rounds) for n in (few, many)]
    return compare_memory("clients a round", (few, many), costs)


def compare_times(sizes: Sequence[int], seconds: Sequence[Sequence[float]]) -> list[str]:
    medians, means = ([of(s) for s in seconds] for of in (statistics.median, statistics.mean))
    by_median, by_mean = medians[1] / medians[0], means[1] / means[0]
    finding = (
        f"A round among {sizes[1]:,} clients takes {by_median:.2f} times as long as among "
        f"{sizes[0]:,} by median, {by_mean:.2f} by mean"
    )
    rows = zip(sizes, medians, means, strict=True)
    return [
        "| Clients | Median s a round | Mean s a round |",
        "|---|---|---|",
        *(f"| {size:,} | {median:.4f} | {mean:.4f} |" for size, median, mean in rows),
        "",
        verdict(finding, f"at most {SLOWER}", max(by_median, by_mean) <= SLOWER),
    ]


def compare_memory(unit: str, sizes: Sequence[int], costs: Sequence[Cost]) -> list[str]:
    small, large = (each.megabytes for each in costs)
    finding = (
        f"{sizes[1]:,} {unit} take {large / small:.3f} times the memory of {sizes[0]:,} "
        f"({large - small:+,.0f} MB)"
    )
    rows = [each.row(f"{size:,} {unit}") for size, each in zip(sizes, costs, strict=True)]
    return [*cost.HEAD, *rows, "", verdict(finding, f"at most {FLAT}", large / small <= FLAT)]


def _prepare(folder: Path, clients: int) -> Path:
    """Makes a dataset of `clients` of one size, and returns the config that lies beside it."""
    log.info("Preparing %s clients", f"{clients:,}")
    config = tables.events(folder, np.arange(clients, dtype=np.int32).repeat(EXAMPLES_A_CLIENT))
    cost.of_module(folder / "log", "pipeline.run", "--config", config, "--output", folder / "data")
    return config


def _train(config: Path, model: str | Mapping[str, Any], **settings: int) -> Cost:
    log.info("Training with %s", ", ".join(f"{key} {n:,}" for key, n in settings.items()))
    # A cache would hide the reading, and its growth up to its budget would pass for a leak.
    fixed = {"cache_mb": 0, "search": False, "aggregator": "mean", "batch_size": EXAMPLES_A_CLIENT}
    federated = fixed | settings
    return cost.of_module(
        config.with_name("log"),
        "federated.run",
        *("--config", config, "--data", config.with_name("data")),
        *("--output", config.with_name("run"), "--overwrite"),
        *("--set", f"model={json.dumps(model)}", "--set", f"federated={json.dumps(federated)}"),
    )


def _seconds(config: Path) -> list[float]:
    command.start_tensorflow()
    from training.runs.run_folder import RunFolder

    return [row["seconds"] for row in RunFolder(config.with_name("run")).read_metrics()]


#: Each benchmark's function, and its flags with their defaults. All of them are counts.
BENCHMARKS: dict[str, tuple[Callable[..., list[str]], dict[str, int]]] = {
    "population": (
        population,
        {"few": 1000, "many": 1_000_000, "cohort": 100, "rounds": 200, "repeats": 2},
    ),
    "length": (length, {"few": 500, "many": 5000, "clients": 10_000}),
    "cohort": (cohort, {"few": 10, "many": 1000, "rounds": 10}),
}


def main(argv: Sequence[str]) -> int:
    args = _parser().parse_args(argv)
    function, flags = BENCHMARKS[args.name]
    sizes = {flag: getattr(args, flag) for flag in flags}

    def run() -> None:
        machine = shell.machine()
        with tempfile.TemporaryDirectory(prefix="fedbeam-benchmark-") as scratch:
            lines = function(Path(scratch), **sizes)
        print(f"{args.name} ({', '.join(f'{k} {n:,}' for k, n in sizes.items())}), on {machine}.\n")
        print("\n".join(lines))

    return command.execute(run)


def _parser() -> argparse.ArgumentParser:
    parser = command.Parser(prog="python -m benchmarks.scale", description=__doc__)
    names = parser.add_subparsers(dest="name", required=True, parser_class=argparse.ArgumentParser)
    for name, (function, flags) in BENCHMARKS.items():
        own = names.add_parser(name, help=function.__doc__, description=function.__doc__)
        shell.add_counts(own, flags)
    return parser


if __name__ == "__main__":
    shell.launch(main)
