"""Trains on ids that never repeat, and checks a dynamic table's rows and the trainer's memory."""

import json
import logging
import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv

from benchmarks import shell
from benchmarks.data import cost
from pipeline.runtime import command

log = logging.getLogger("fedbeam")

#: How many times the memory that ten times the ids may take.
MORE_MEMORY = 1.1
FLAGS = {"ids": 10_000_000, "capacity": 100_000, "batch_size": 2000}


def measure(scratch: Path, ids: int, capacity: int, batch_size: int) -> str:
    columns = {"item": np.arange(ids), "y": np.random.default_rng(0).integers(2, size=ids)}
    pyarrow.csv.write_csv(pa.table(columns), scratch / "clicks.csv")
    data = {
        "source": {"format": "csv", "files": "clicks.csv"},
        "features": {"item": {"type": "categorical", "dynamic": capacity}},
        "label": {"column": "y", "type": "class"},
        "split": {"validation": 0, "test": 0},
    }
    config = {"data": data, "model": {"name": "mlp", "hidden": [32]}}
    (scratch / "config.yaml").write_text(json.dumps(config))
    log.info("Preparing %s ids", f"{ids:,}")
    flags = "--config", scratch / "config.yaml"
    cost.of_module(scratch / "log", "pipeline.run", *flags, "--output", scratch / "data")
    lines = ["| Ids | Admitted | Rows held | Seconds | Peak memory, MB |", "|---|---|---|---|---|"]
    peaks, held = [], 0
    for count in (ids // 10, ids):
        log.info("Training on %s ids", f"{count:,}")
        steps, run = math.ceil(count / batch_size), scratch / f"run{count}"
        spent = cost.of_module(
            scratch / "log",
            "training.run",
            *(*flags, "--data", scratch / "data", "--output", run),
            *("--set", f"central={{steps: {steps}, batch_size: {batch_size}, search: false}}"),
        )
        admitted, held = _rows(run)
        peaks.append(spent.megabytes)
        lines.append(spent.row(f"{count:,} | {admitted:,} | {held:,}"))
    growth = peaks[1] / peaks[0]
    memory = f"- Ten times the ids take {growth:.2f} times the memory"
    return "\n".join(
        [
            *lines,
            "",
            cost.verdict(f"- It holds {held:,} ids", f"at most {capacity:,}", held <= capacity),
            cost.verdict(memory, f"at most {MORE_MEMORY:g}", growth <= MORE_MEMORY),
        ]
    )


def _rows(run: Path) -> tuple[int, int]:
    """Returns how many ids the run admitted, and how many its last checkpoint holds."""
    command.start_tensorflow()
    from training.runs import served
    from training.runs.run_folder import RunFolder

    keys = served.of_run(str(run))[1]["embedding_item/keys"]
    return int(RunFolder(run).read_metrics()[-1]["embedding_item/admitted"]), int((keys >= 0).sum())


def main(argv: Sequence[str]) -> int:
    sizes = shell.parse_counts("dynamic", __doc__, FLAGS, argv)
    return shell.print_measured(measure, sizes)


if __name__ == "__main__":
    shell.launch(main)
