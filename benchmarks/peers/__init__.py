"""Who is timed. A peer is a function of a workload, an empty folder and the cache folder."""

from collections.abc import Callable
from pathlib import Path

from benchmarks.measurement import OURS, Measurement
from benchmarks.peers import fedbeam, tff
from benchmarks.workloads import Workload

PEERS: dict[str, Callable[[Workload, Path, Path], Measurement]] = {
    OURS: fedbeam.measure,
    "tff": tff.measure,
}
