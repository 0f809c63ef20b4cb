"""Times a round of FedProx and of SCAFFOLD beside one of FedAvg, all in native code."""

import logging
import statistics
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from benchmarks import rounds, shell
from benchmarks.data.cost import verdict
from benchmarks.measurement import Measurement
from benchmarks.peers import fedbeam
from benchmarks.prepared import Prepared
from benchmarks.workloads import WORKLOADS
from pipeline.runtime import command

log = logging.getLogger("fedbeam")

BASE, WORKLOAD = "fedavg", "mnist_mlp"
#: On `WORKLOAD`, a round may take at most so many times as long as one of `BASE`.
TARGETS = {"fedprox": 1.3, "scaffold": 1.6}


def summarize(runs: Mapping[str, Sequence[Measurement]], warm_up: int, has_targets: bool) -> str:
    """Compares each algorithm's rounds, after `warm_up` of each run, with those of `BASE`."""
    lines = [
        "| Algorithm | Median s a round | Mean s a round | Test accuracy |",
        "|---|---|---|---|",
    ]
    times = {}
    for name, repeats in runs.items():
        seconds = [each for run in repeats for each in run.seconds[warm_up:]]
        times[name] = median, mean = statistics.median(seconds), statistics.mean(seconds)
        lines.append(f"| {name} | {median:.4f} | {mean:.4f} | {repeats[0].accuracy:.2%} |")
    for name, target in TARGETS.items():
        by_median, by_mean = (a / b for a, b in zip(times[name], times[BASE], strict=True))
        finding = f"{name} takes {by_median:.2f} times as long by median, {by_mean:.2f} by mean"
        is_met = max(by_median, by_mean) <= target
        lines += [
            "",
            verdict(finding, f"at most {target}", is_met) if has_targets else f"{finding}.",
        ]
    return "\n".join(lines)


def main(argv: Sequence[str]) -> int:
    parser = command.Parser(prog="python -m benchmarks.algorithms", description=__doc__)
    parser.add_argument("--workload", choices=WORKLOADS, default=WORKLOAD)
    rounds.add_shared_flags(parser)
    shell.add_counts(parser, {"repeats": 3})
    args = parser.parse_args(argv)

    def run() -> None:
        command.start_tensorflow()
        from pipeline.run import prepare

        workload = WORKLOADS[args.workload]
        config = workload.config(args.datasets, args.warm_up + (args.rounds or workload.rounds))
        print(f"On {shell.machine()}.\n", flush=True)
        runs: dict[str, list[Measurement]] = {name: [] for name in (BASE, *TARGETS)}
        with tempfile.TemporaryDirectory(prefix="fedbeam-benchmark-") as scratch:
            prepared = Prepared(config, Path(scratch, "data"))
            prepare(config, prepared.data)
            # In turns, so that a change in the machine's speed meets all.
            for repeat in range(args.repeats):
                for name, done in runs.items():
                    log.info("Timing %s", name)
                    folder, flag = Path(scratch, f"{name}-{repeat}"), "--set=federated.algorithm"
                    rows = fedbeam.train(prepared, folder, f"{flag}={name}")
                    done.append(fedbeam.measurement(rows, "seconds"))
        print(summarize(runs, args.warm_up, has_targets=args.workload == WORKLOAD))

    return command.execute(run)


if __name__ == "__main__":
    shell.launch(main)
