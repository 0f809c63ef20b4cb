"""Measures the preparing and the reading of data against their targets."""

import argparse
import tempfile
from collections.abc import Sequence
from pathlib import Path

from benchmarks.data import jobs, libraries, reading
from benchmarks.shell import count, datasets, launch, machine
from pipeline.runtime import command

#: Each benchmark's function, and its flags with their defaults. All of them are counts.
BENCHMARKS = {
    "speed": (jobs.speed, {"copies": 64, "repeats": 3}),
    "growth": (jobs.growth, {"copies": 16, "repeats": 3}),
    "clients": (jobs.clients, {"clients": 1_000_000, "rows": 10_000_000}),
    "reader": (reading.compare, {"copies": 8, "repeats": 5}),
    "libraries": (libraries.compare, {"copies": 2, "repeats": 3}),
}
_HELP = {
    "copies": "how many times Adult's rows are repeated",
    "repeats": "runs of each side, of which the median counts",
    "clients": "clients of the dataset that has many",
    "rows": "rows of each dataset",
}


def main(argv: Sequence[str]) -> int:
    args = _parser().parse_args(argv)
    function, flags = BENCHMARKS[args.name]
    sizes = {flag: getattr(args, flag) for flag in flags}
    sources = {"datasets": args.datasets} if "copies" in flags else {}

    def run() -> None:
        where = machine()
        with tempfile.TemporaryDirectory(prefix="fedbeam-benchmark-") as scratch:
            lines = function(Path(scratch), **sources, **sizes)  # type: ignore[operator]
        print(
            f"{args.name} ({', '.join(f'{flag} {size:,}' for flag, size in sizes.items())}), on "
            f"{where}.\n"
        )
        print("\n".join(lines))

    return command.execute(run)


def _parser() -> argparse.ArgumentParser:
    parser = command.Parser(prog="python -m benchmarks.data", description=__doc__)
    names = parser.add_subparsers(dest="name", required=True, parser_class=argparse.ArgumentParser)
    for name, (function, flags) in BENCHMARKS.items():
        own = names.add_parser(name, help=function.__doc__)
        for flag, size in flags.items():
            own.add_argument(f"--{flag}", type=count, default=size, help=f"{_HELP[flag]} ({size})")
        if "copies" in flags:
            own.add_argument("--datasets", type=Path, default=datasets(), help="holds adult/")
    return parser


if __name__ == "__main__":
    launch(main)
