"""Holds the flags and the start-up that the benchmarks' commands share."""

import argparse
import os
import platform
import signal
import tempfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NoReturn

from pipeline.job.runner.local import cores
from pipeline.runtime import command


def count(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be 1 or more")
    return int(text)


def add_counts(parser: argparse.ArgumentParser, defaults: Mapping[str, int]) -> None:
    """Adds a flag that takes a count for each of `defaults`."""
    for flag, size in defaults.items():
        parser.add_argument(f"--{flag}", type=count, default=size, help=f"({size:,})")


def parse_counts(
    name: str, description: str | None, defaults: Mapping[str, int], argv: Sequence[str]
) -> dict[str, int]:
    """Parses the command line of a benchmark whose flags are all counts."""
    parser = command.Parser(prog=f"python -m benchmarks.{name}", description=description)
    add_counts(parser, defaults)
    args = parser.parse_args(argv)
    return {flag: getattr(args, flag) for flag in defaults}


def machine() -> str:
    load = os.getloadavg()[0]
    return f"{cores()} {platform.machine()} cores with a load of {load:.2f} at the start"


def print_measured(measure: Callable[..., str], sizes: Mapping[str, int]) -> int:
    """Prints the machine and what `measure` makes of a scratch folder. Returns the exit status."""

    def run() -> None:
        at_start = machine()
        with tempfile.TemporaryDirectory(prefix="fedbeam-benchmark-") as scratch:
            results = measure(Path(scratch), **sizes)
        print(f"On {at_start}.\n\n{results}")

    return command.execute(run)


def launch(main: Callable[[Sequence[str]], int]) -> NoReturn:
    # A measured process group does not get our signals: it is ended as we unwind.
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    command.launch(main)


def datasets() -> Path:
    """Returns the default folder of the real datasets."""
    beside = Path(__file__).resolve().parents[2] / "shared" / "data"
    return Path(os.environ.get("FEDBEAM_DATA", beside))
