"""Times `fedbeam init` and `fedbeam run` on tables with more and more columns."""

import logging
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv

from benchmarks import shell
from benchmarks.data import cost

log = logging.getLogger("fedbeam")

#: How many times the time that ten times the features may take, and in how much memory.
MORE_TIME, MOST_MEGABYTES = 3, 2500
FLAGS = {"rows": 2000, "features": 2000, "most_features": 10_000}


def table(rows: int, features: int) -> pa.Table:
    """Makes up plain numbers, numbers with gaps, heavy tails, counts and categories, in turn."""
    rng = np.random.default_rng(0)
    numbers = rng.normal(size=(features, rows)).round(3)
    kinds = (
        lambda x: x,
        lambda x: pa.array(x, mask=rng.random(rows) < 0.1),
        lambda x: np.exp(3 * x).round(3),
        lambda x: np.abs(100 * x).astype(int),
        lambda x: np.array(["low", "fair", "good", "high"])[np.digitize(x, [-1, 0, 1])],
    )
    columns = {f"x{n}": kinds[n % len(kinds)](x) for n, x in enumerate(numbers)}
    is_positive = numbers[0] + rng.normal(size=rows) > 0
    return pa.table(columns | {"label": np.where(is_positive, "yes", "no")})


def measure(scratch: Path, rows: int, features: int, most_features: int) -> str:
    lines = ["| Features | `init`, s | `run`, s | Both, s | Peak memory, MB |", "|---" * 5 + "|"]
    costs: list[cost.Cost] = []
    for count in (features // 10, features, most_features):
        log.info("Running on %s features", f"{count:,}")
        guess, run = _run(scratch / str(len(costs)), table(rows, count))
        costs.append(cost.Cost(guess.seconds + run.seconds, max(guess.megabytes, run.megabytes)))
        lines.append(costs[-1].row(f"{count:,} | {guess.seconds:.1f} | {run.seconds:.1f}"))
    growth, megabytes = costs[1].seconds / costs[0].seconds, costs[1].megabytes
    time = f"- Ten times the features take {growth:.2f} times as long"
    memory = f"- {features:,} features take {megabytes:,.0f} MB"
    return "\n".join(
        [
            *lines,
            "",
            cost.verdict(time, f"at most {MORE_TIME}", growth <= MORE_TIME),
            cost.verdict(memory, f"under {MOST_MEGABYTES:,}", megabytes < MOST_MEGABYTES),
        ]
    )


def _run(folder: Path, rows: pa.Table) -> tuple[cost.Cost, cost.Cost]:
    """Returns the costs of `init`, and of `run` with the config that it printed."""
    folder.mkdir()
    pyarrow.csv.write_csv(rows, path := folder / "rows.csv")
    guess = cost.of_module(
        config := folder / "config.yaml", "launch", "init", path, "--label=label"
    )
    flags = "--config", config, "--output", folder / "out"
    return guess, cost.of_module(folder / "log", "launch", "run", *flags)


def main(argv: Sequence[str]) -> int:
    sizes = shell.parse_counts("wide", __doc__, FLAGS, argv)
    return shell.print_measured(measure, sizes)


if __name__ == "__main__":
    shell.launch(main)
