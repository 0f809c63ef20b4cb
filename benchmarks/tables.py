"""Measures how a central step's time grows with the rows of a table, beside keras.Model.fit."""

import dataclasses
import logging
import statistics
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv

from benchmarks import shell
from benchmarks.central.workloads import Lap, Workload
from benchmarks.data.cost import verdict
from pipeline.runtime import command

log = logging.getLogger("fedbeam")

#: How many times as long a step may take over `most` rows as over `few`.
SLOWER = 1.5
#: How many times as fast as `fit` it should be over `many`.
FASTER = 10
FLAGS = {"few": 10_000, "many": 1_000_000, "most": 10_000_000, "examples": 500_000, "laps": 7}
WORKLOAD = Workload(
    lambda _: {}, {"name": "mlp", "hidden": [64, 32], "embedding_size": 16}, 256, lap=1000
)
BY_ROWS, WHOLE = "fedbeam, by rows", "fedbeam, whole"

#: Seconds a step, by trainer and number of rows.
Times = Mapping[tuple[str, int], float]


def measure(scratch: Path, few: int, many: int, most: int, examples: int, laps: int) -> Times:
    from benchmarks.central import keras_fit, ours
    from pipeline.run import prepare

    rng, times = np.random.default_rng(0), {}
    # Items hardly ever repeat, so steps reach all over even the largest table.
    columns = {"item": rng.integers(10**9, size=examples), "y": rng.integers(2, size=examples)}
    pyarrow.csv.write_csv(pa.table(columns), scratch / "clicks.csv")
    for rows in (few, many, most):
        data = {
            "source": {"format": "csv", "files": str(scratch / "clicks.csv")},
            "features": {"item": {"type": "categorical", "hash_buckets": rows}},
            "label": {"column": "y", "type": "class"},
            "split": {"validation": 0, "test": 0.001},
        }
        prepare({"data": data}, scratch / str(rows))
    for name, rows in ((WHOLE, few), (BY_ROWS, few), (BY_ROWS, most), (BY_ROWS, many)):
        workload = dataclasses.replace(WORKLOAD, central={"tables": name.split()[-1]})
        with tempfile.TemporaryDirectory(dir=scratch) as run:
            timed = ours.measure(workload, scratch / str(rows), Path(run), laps)
        times[name, rows] = _step(workload, timed)
    short = dataclasses.replace(WORKLOAD, lap=20, per_call=20)
    for setup in (keras_fit.DEFAULT, *(each for each in keras_fit.TUNED if each.cached)):
        log.info("Timing %s", setup)
        times[str(setup), many] = _step(
            short, keras_fit.measure(short, scratch / str(many), setup, laps)
        )
    return times


def _step(workload: Workload, laps: Sequence[Lap]) -> float:
    return statistics.median(lap.seconds for lap in laps) / workload.lap


def summarize(times: Times, few: int, many: int, most: int) -> str:
    fits = {name: seconds for (name, _), seconds in times.items() if name not in (BY_ROWS, WHOLE)}
    best = min(fits, key=fits.__getitem__)
    slower, faster = times[BY_ROWS, most] / times[BY_ROWS, few], fits[best] / times[BY_ROWS, many]
    growth = f"- A step over {most:,} rows takes {slower:.2f} times as long as over {few:,}"
    lead = f"- Over {many:,} rows it is {faster:.1f} times as fast as {best}"
    return "\n".join(
        [
            *("| Trainer | Rows | ms a step |", "|---|---|---|"),
            *(f"| {name} | {rows:,} | {x * 1000:.3f} |" for (name, rows), x in times.items()),
            "",
            verdict(growth, f"at most {SLOWER:g}", slower <= SLOWER),
            verdict(lead, f"{FASTER}", faster >= FASTER),
        ]
    )


def main(argv: Sequence[str]) -> int:
    sizes = shell.parse_counts("tables", __doc__, FLAGS, argv)

    def run() -> None:
        machine = shell.machine()
        command.start_tensorflow()
        with tempfile.TemporaryDirectory(prefix="fedbeam-benchmark-") as scratch:
            times = measure(Path(scratch), **sizes)
        table = summarize(times, sizes["few"], sizes["many"], sizes["most"])
        print(f"On {machine}.\n\n{table}")

    return command.execute(run)


if __name__ == "__main__":
    shell.launch(main)
