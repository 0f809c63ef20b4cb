"""Times a federated round on fedbeam and on its peers, one after the other."""

import argparse
import dataclasses
import json
import logging
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from benchmarks import shell
from benchmarks.environments import default_cache
from benchmarks.measurement import OURS, Measurement, summarize
from benchmarks.peers import fedbeam
from benchmarks.peers.registry import PEERS
from benchmarks.prepared import Prepared
from benchmarks.workloads import WORKLOADS
from pipeline.config import Config
from pipeline.runtime import command

log = logging.getLogger("fedbeam")


def compare(
    configs: Mapping[str, Config], peers: Sequence[str], cache: Path
) -> Iterator[tuple[str, dict[str, Measurement]]]:
    """Yields each workload's name, with our measurement and those of `peers` that can run it."""
    command.start_tensorflow()
    from pipeline.run import prepare

    with tempfile.TemporaryDirectory(prefix="fedbeam-benchmark-") as scratch:
        datasets: dict[str, Path] = {}
        for workload, config in configs.items():
            section = json.dumps([config.seed, config.values["data"]], sort_keys=True)
            if section not in datasets:
                datasets[section] = Path(scratch, workload, "data")
                prepare(config, str(datasets[section]))
            prepared = Prepared(config, datasets[section])
            log.info("Timing %s on %s", OURS, workload)
            measurements = {OURS: fedbeam.measure(prepared, Path(scratch, workload, OURS))}
            for peer in (PEERS[name] for name in dict.fromkeys(peers)):
                if peer.workloads is None or workload in peer.workloads:
                    folder = Path(scratch, workload, peer.name)
                    measurements[peer.name] = peer.measure(prepared, folder, cache)
            yield workload, measurements


def main(argv: Sequence[str]) -> int:
    args = parser().parse_args(argv)
    rounds = {name: args.rounds or WORKLOADS[name].rounds for name in args.workloads}

    def run() -> None:
        configs = {
            name: WORKLOADS[name].config(args.datasets, args.warm_up + count)
            for name, count in rounds.items()
        }
        print(f"On {shell.machine()}.", flush=True)
        saved = {}
        for name, measurements in compare(configs, args.peers, args.cache):
            print(f"\n{name}: {rounds[name]} rounds after {args.warm_up} of warm-up.\n")
            print(summarize(measurements, args.warm_up, WORKLOADS[name].targets), flush=True)
            saved[name] = {peer: dataclasses.asdict(m) for peer, m in measurements.items()}
            if args.json:
                args.json.write_text(json.dumps(saved, indent=2) + "\n")

    return command.execute(run)


def parser() -> argparse.ArgumentParser:
    parser = command.Parser(prog="python -m benchmarks.rounds", description=__doc__)
    add = parser.add_argument
    add("--workloads", nargs="+", choices=WORKLOADS, default=list(WORKLOADS), help="(all)")
    add("--peers", nargs="*", choices=PEERS, default=list(PEERS), help="(all)")
    add_shared_flags(parser)
    add("--cache", type=Path, default=default_cache(), help="for peers' installs")
    add("--json", type=Path, metavar="FILE", help="save every round's time too")
    return parser


def add_shared_flags(parser: argparse.ArgumentParser) -> None:
    add, count = parser.add_argument, shell.count
    add("--rounds", type=count, help="timed rounds (each workload has its own number)")
    add("--warm_up", type=count, default=5, help="rounds before them (%(default)s)")
    add("--datasets", type=Path, default=shell.datasets(), help="holds mnist/ and nycflights/")


if __name__ == "__main__":
    shell.launch(main)
