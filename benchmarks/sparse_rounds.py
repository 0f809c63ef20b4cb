"""Measures how a federated round's time grows with the rows of a table."""

import json
import logging
import statistics
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv

from benchmarks import shell
from benchmarks.data import cost
from pipeline.errors import InputError
from pipeline.runtime import command

log = logging.getLogger("fedbeam")

#: How many times as long a round may take over the larger table.
SLOWER = 2.0
CLIENTS, EXAMPLES_A_CLIENT = 1000, 60
WARM_UP = 10
FLAGS = {"few": 10_000, "many": 1_000_000, "cohort": 50, "rounds": 100, "repeats": 2}

_Metrics = Sequence[Mapping[str, float]]


def measure(scratch: Path, few: int, many: int, cohort: int, rounds: int, repeats: int) -> str:
    if cohort > CLIENTS:
        raise InputError(f"--cohort: there are only {CLIENTS:,} clients. Make it smaller.")
    _write_clicks(scratch / "clicks.csv")
    sizes = {"few": few, "many": many}
    folders = [_prepare(scratch / name, rows, cohort, rounds) for name, rows in sizes.items()]
    metrics: list[list[Mapping[str, float]]] = [[], []]
    # In turns, so that a change in the machine's speed meets both.
    for _ in range(repeats):
        for folder, history in zip(folders, metrics, strict=True):
            history += _train(folder)[WARM_UP:]
    return compare((few, many), metrics)


def compare(sizes: Sequence[int], metrics: Sequence[_Metrics]) -> str:
    seconds = [[row["seconds"] for row in rows] for rows in metrics]
    medians, means = ([of(s) for s in seconds] for of in (statistics.median, statistics.mean))
    sent = [statistics.mean(row["bytes_down"] / row["clients"] for row in rows) for rows in metrics]
    by_median, by_mean = medians[1] / medians[0], means[1] / means[0]
    finding = (
        f"A round over {sizes[1]:,} rows takes {by_median:.2f} times as long as over "
        f"{sizes[0]:,} by median, {by_mean:.2f} by mean"
    )
    table = zip(sizes, medians, means, sent, strict=True)
    lines = [
        "| Rows | Median s a round | Mean s a round | Bytes down to a client |",
        "|---|---|---|---|",
        *(
            f"| {n:,} | {median:.4f} | {mean:.4f} | {down:,.0f} |"
            for n, median, mean, down in table
        ),
        "",
        cost.verdict(finding, f"at most {SLOWER:g}", max(by_median, by_mean) <= SLOWER),
    ]
    return "\n".join(lines)


def _write_clicks(path: Path) -> None:
    """Writes clicks on items that hardly repeat, so rounds reach all over the larger table."""
    rng, count = np.random.default_rng(0), CLIENTS * EXAMPLES_A_CLIENT
    columns = {
        "user": np.arange(count) % CLIENTS,
        "item": rng.integers(10**9, size=count),
        "clicked": rng.integers(2, size=count),
    }
    pyarrow.csv.write_csv(pa.table(columns), path)


def _prepare(folder: Path, rows: int, cohort: int, rounds: int) -> Path:
    log.info("Preparing the data for a table of %s rows", f"{rows:,}")
    data = {
        "source": {"format": "csv", "files": "../clicks.csv"},
        "features": {"item": {"type": "categorical", "hash_buckets": rows}},
        "label": {"column": "clicked", "type": "class"},
        "client": {"column": "user"},
        "split": {"validation": 0, "test": 0},
    }
    federated = {
        **dict.fromkeys(("rounds", "rounds_per_checkpoint"), WARM_UP + rounds),
        "clients_per_round": cohort,
        "search": False,
        "client_optimizer": "sgd",
        "server_optimizer": "fedadam",  # Its moments are two more tables.
    }
    model = {"name": "mlp", "hidden": [32], "embedding_size": 16}
    folder.mkdir()
    config = folder / "config.yaml"
    config.write_text(json.dumps({"data": data, "model": model, "federated": federated}))
    cost.of_module(folder / "log", "pipeline.run", "--config", config, "--output", folder / "data")
    return folder


def _train(folder: Path) -> _Metrics:
    log.info("Training on the table with %s rows", folder.name)
    cost.of_module(
        folder / "log",
        "federated.run",
        *("--config", folder / "config.yaml", "--data", folder / "data"),
        *("--output", folder / "run", "--overwrite"),
    )
    command.start_tensorflow()
    from training.runs.run_folder import RunFolder

    return RunFolder(folder / "run").read_metrics()


def main(argv: Sequence[str]) -> int:
    sizes = shell.parse_counts("sparse_rounds", __doc__, FLAGS, argv)

    def run() -> None:
        machine = shell.machine()
        with tempfile.TemporaryDirectory(prefix="fedbeam-benchmark-") as scratch:
            table = measure(Path(scratch), **sizes)
        print(f"{', '.join(f'{flag} {sizes[flag]:,}' for flag in FLAGS)}, on {machine}.\n\n{table}")

    return command.execute(run)


if __name__ == "__main__":
    shell.launch(main)
