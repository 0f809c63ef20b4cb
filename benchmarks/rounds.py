"""Times a federated round on fedbeam and on its peers, one after the other."""

import dataclasses
import json
import logging
import os
import platform
import signal
import tempfile
from collections.abc import Sequence
from pathlib import Path

from benchmarks.environments import default_cache
from benchmarks.measurement import OURS, Measurement, summarize
from benchmarks.peers import PEERS
from benchmarks.workloads import EXAMPLES, WORKLOADS, Workload
from pipeline import command
from pipeline.config import Config

log = logging.getLogger("fedbeam")


def compare(config: Config, peers: Sequence[str], cache: Path) -> dict[str, Measurement]:
    """Prepares the data of `config` afresh, and measures us and each of `peers` on it."""
    command.start_tensorflow()
    from pipeline.run import prepare

    measurements = {}
    with tempfile.TemporaryDirectory(prefix="fedbeam-benchmark-") as scratch:
        workload = Workload(config, Path(scratch, "data"))
        prepare(config, str(workload.data))
        for name in dict.fromkeys((OURS, *peers)):
            log.info("Timing %s", name)
            (folder := Path(scratch, name)).mkdir()
            measurements[name] = PEERS[name](workload, folder, cache)
    return measurements


def main(argv: Sequence[str]) -> int:
    others = [name for name in PEERS if name != OURS]
    datasets = os.environ.get("FEDBEAM_DATA", EXAMPLES.parent.parent / "shared" / "data")
    parser = command.Parser(prog="python -m benchmarks.rounds", description=__doc__)
    parser.add_argument("--workload", choices=WORKLOADS, default="mnist_mlp")
    parser.add_argument("--peers", nargs="*", choices=others, default=others)
    parser.add_argument("--rounds", type=int, default=50, help="timed rounds (%(default)s)")
    parser.add_argument("--warm_up", type=int, default=5, help="rounds before them (%(default)s)")
    parser.add_argument("--datasets", type=Path, default=datasets, help="the folder above mnist/")
    parser.add_argument("--cache", type=Path, default=default_cache(), help="for peers' installs")
    parser.add_argument("--json", type=Path, metavar="FILE", help="save every round's time too")
    args = parser.parse_args(argv)
    if min(args.rounds, args.warm_up) < 1:
        parser.error("--rounds and --warm_up must each be 1 or more")

    def run() -> None:
        config = WORKLOADS[args.workload](args.datasets, args.warm_up + args.rounds)
        load = os.getloadavg()[0]
        measurements = compare(config, args.peers, args.cache)
        print(
            f"{args.workload}: {args.rounds} rounds after {args.warm_up} of warm-up, on "
            f"{os.cpu_count()} {platform.machine()} cores with a load of {load:.2f} at the start.\n"
        )
        print(summarize(measurements, args.warm_up))
        if args.json:
            values = {name: dataclasses.asdict(m) for name, m in measurements.items()}
            args.json.write_text(json.dumps(values, indent=2) + "\n")

    return command.execute(run)


if __name__ == "__main__":
    # A peer's process group does not get our signals: it is ended as we unwind.
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    command.launch(main)
