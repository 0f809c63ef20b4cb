"""Times central training beside keras.Model.fit, at its defaults and at its best."""

import argparse
import logging
import statistics
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from benchmarks import shell
from benchmarks.central.workloads import WORKLOADS, Lap, Workload
from benchmarks.data.cost import verdict
from benchmarks.measurement import OURS
from pipeline.runtime import command

log = logging.getLogger("fedbeam")


def compare(workload: Workload, data: Path, output: Path, laps: int) -> dict[str, list[Lap]]:
    """Returns the laps of our trainer, of the default `fit`, and then of each tuned one."""
    from benchmarks.central import keras_fit, ours

    timings = {OURS: ours.measure(workload, data, output, laps)}
    timings[str(keras_fit.DEFAULT)] = default = keras_fit.measure(
        workload, data, keras_fit.DEFAULT, laps
    )
    for setup in keras_fit.TUNED:
        log.info("Timing %s", setup)
        timings[str(setup)] = keras_fit.measure(workload, data, setup, laps, 2 * _median(default))
    return timings


def summarize(workload: Workload, timings: Mapping[str, Sequence[Lap]]) -> str:
    """Returns a Markdown table of the laps from `compare`, and the verdicts."""
    medians = {name: _median(laps) for name, laps in timings.items()}
    lines = [
        "| Trainer | Examples a second | ms a step | Loss in the last lap |",
        "|---|---|---|---|",
    ]
    for name, laps in timings.items():
        step = medians[name] / workload.lap
        rate = workload.batch_size / step
        lines.append(f"| {name} | {rate:,.0f} | {step * 1000:.3f} | {laps[-1].loss:.3f} |")
    ours = medians.pop(OURS)
    default, best = next(iter(medians)), min(medians, key=medians.__getitem__)
    lines.append("")
    for rival, target in ((default, workload.over_default), (best, 1)):
        ratio = medians[rival] / ours
        finding = f"- {ratio:.2f} times as fast as {rival}"
        lines.append(verdict(finding, f"{target:g}", ratio >= target) if target else f"{finding}.")
    return "\n".join(lines)


def _median(laps: Sequence[Lap]) -> float:
    return statistics.median(lap.seconds for lap in laps)


def main(argv: Sequence[str]) -> int:
    args = parser().parse_args(argv)

    def run() -> None:
        print(f"On {shell.machine()}.", flush=True)
        command.start_tensorflow()
        from pipeline.run import prepare

        with tempfile.TemporaryDirectory(prefix="fedbeam-benchmark-") as scratch:
            for name in dict.fromkeys(args.workloads):
                workload = WORKLOADS[name]
                data = Path(scratch, workload.data.__name__)  # Prepared once for all that share it.
                prepare({"data": workload.data(args.datasets.resolve())}, data)
                timings = compare(workload, data, Path(scratch, name), args.laps)
                print(f"\n{name}: the median of {args.laps} laps of {workload.lap} steps.\n")
                print(summarize(workload, timings), flush=True)

    return command.execute(run)


def parser() -> argparse.ArgumentParser:
    parser = command.Parser(prog="python -m benchmarks.central", description=__doc__)
    add = parser.add_argument
    add("--workloads", nargs="+", choices=WORKLOADS, default=list(WORKLOADS), help="(all)")
    add("--laps", type=shell.count, default=5, help="timed, after one that is not (%(default)s)")
    add("--datasets", type=Path, default=shell.datasets(), help="holds mnist/ and adult/")
    return parser


if __name__ == "__main__":
    shell.launch(main)
