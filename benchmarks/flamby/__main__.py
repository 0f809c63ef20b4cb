"""Prints the test accuracies of FLamby's Fed-Heart-Disease beside the published ones."""

import logging
import statistics
from collections.abc import Sequence
from pathlib import Path

from benchmarks import shell
from benchmarks.flamby import rows
from benchmarks.flamby.methods import METHODS, POOLED
from pipeline.config import load_config
from pipeline.run import prepare
from pipeline.runtime import command

log = logging.getLogger("fedbeam")

CONFIG = Path(__file__).resolve().parents[2] / "examples" / "flamby_heart_disease.yaml"
MODEL = f"{Path(__file__).with_name('model.py')}:build"
AS_PUBLISHED, FROM_ZERO, FRESH_SPLITS = (
    "fedbeam",
    "From zero weights",
    "The example, on fresh splits",
)


def accuracies(scratch: Path, source: Path, method: str, column: str, seeds: int) -> list[float]:
    """Returns a method's test accuracy for each seed, on the data of one of the table's columns."""
    import federated.run
    import training.run

    files = f"data.source.files={[str(source / 'processed.*.data')]}"
    config = load_config(CONFIG, [files, *METHODS[method].keys])
    if column != FRESH_SPLITS:
        by_hospital = method != POOLED
        folder = scratch / ("by-hospital" if by_hospital else "one-scale")
        data = rows.write(source, folder, scale_by_hospital=by_hospital) | {"seed": config.seed}
        config = load_config({**config.values, "data": data})
    train, scores = (training.run if method == POOLED else federated.run).train, []
    for seed in range(config.seed, config.seed + seeds):
        seeded = load_config(config, [f"seed={seed}"])
        if column == AS_PUBLISHED:
            seeded = load_config({**seeded.values, "model": {"name": MODEL, "torch_seed": seed}})
        dataset = scratch / str(seed) if column == FRESH_SPLITS else folder.with_suffix(".data")
        prepare(seeded, dataset)
        scores.append(train(seeded, dataset, scratch / "run", overwrite=True)["test"]["accuracy"])
    return scores


def measure(scratch: Path, seeds: int) -> str:
    command.start_tensorflow()
    source, columns = shell.datasets() / "heart_disease", (AS_PUBLISHED, FROM_ZERO, FRESH_SPLITS)
    lines = [f"| Method | Published | {' | '.join(columns)} |", "|---" * 5 + "|"]
    for name, method in METHODS.items():
        log.info("Training %s", name)
        cells = [f"{method.mean:.3f} ± {method.deviation:.3f}"]
        for column in columns:
            with command.unlogged():
                scores = accuracies(scratch, source, name, column, seeds)
            spread = f" ± {statistics.stdev(scores):.3f}" if seeds > 1 else ""
            cells.append(f"{statistics.mean(scores):.3f}{spread}")
        lines.append(f"| {name} | {' | '.join(cells)} |")
    return "\n".join(lines)


def main(argv: Sequence[str]) -> int:
    sizes = shell.parse_counts("flamby", __doc__, {"seeds": 5}, argv)
    return shell.print_measured(measure, sizes)


if __name__ == "__main__":
    shell.launch(main)
