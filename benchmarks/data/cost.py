"""Measures the time and the memory that a command takes, and words the verdict on a figure."""

import contextlib
import dataclasses
import statistics
import sys
import threading
import time
from collections.abc import Sequence
from pathlib import Path

import psutil  # type: ignore[import-untyped]

from benchmarks.environments import run_group

_SECONDS_BETWEEN_SAMPLES = 0.05

HEAD = ("| Run | Seconds | Peak memory, MB |", "|---|---|---|")


@dataclasses.dataclass(frozen=True)
class Cost:
    """Holds a command's time, and the peak resident memory of all its processes together."""

    seconds: float
    megabytes: float

    def row(self, name: str) -> str:
        return f"| {name} | {self.seconds:.1f} | {self.megabytes:,.0f} |"


def of_module(log: Path, module: str, *arguments: object) -> Cost:
    """Runs `python -m module` from its start to its exit, with its output in `log`."""
    ended, samples = threading.Event(), [0]

    def sample() -> None:
        while not ended.wait(_SECONDS_BETWEEN_SAMPLES):
            samples.append(sum(map(_resident, psutil.Process().children(recursive=True))))

    threading.Thread(target=sample, daemon=True).start()
    started = time.perf_counter()
    try:
        run_group([sys.executable, "-m", module, *map(str, arguments)], log)
    finally:
        ended.set()
    return Cost(time.perf_counter() - started, max(samples) / 1e6)


def _resident(process: psutil.Process) -> int:
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.memory_info().rss
    return 0


def median(costs: Sequence[Cost]) -> Cost:
    return Cost(*map(statistics.median, zip(*map(dataclasses.astuple, costs), strict=True)))


def verdict(finding: str, target: str, met: bool) -> str:
    return f"{finding}. The target of {target} is {'met' if met else 'missed'}."
